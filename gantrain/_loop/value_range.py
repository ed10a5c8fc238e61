"""Infers the values of black and white from a run's real data, and stores them in its folder."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.files import read_versioned, write_versioned
from gantrain._base.graphs import at_root
from gantrain._base.images import is_images
from gantrain._loop.hook import Watch
from gantrain._loop.run import Run

Range = tuple[float, float]
_FILE = "value_range.json"
_USUAL: list[Range] = [(0, 1), (-1, 1), (0, 255)]


class ValueRange:
    """Tracks the minimum and maximum of the real data, in the rounds for which a hook asks."""

    def __init__(self, run: Run) -> None:
        players = [player for player in run.players.values() if player.role == "discriminator"]
        parts = tf.nest.flatten([model.real_data for player in players for model in player.models])
        parts = [x for x in parts if tf.is_symbolic_tensor(x) and x.dtype.is_numeric]
        images = [x for x in parts if x.shape.rank and is_images(x.shape)]
        with at_root("value_range"):
            values = [tf.cast(x, tf.float32) for x in images or parts[:1]]
            self._watch = Watch(run, [[tf.reduce_min(x), tf.reduce_max(x)] for x in values])
        self._path = run.logdir / _FILE if run.logdir and run.mode == "train" and images else None
        self._fields = read_versioned(self._path) if self._path else {}
        self._seen: list[float] = []  # Min and max in this session only: the data may be new.
        self.given: Range | None = None  # The `value_range` that the user gave a `SampleGrid`.

    def ask(self) -> None:
        """Requests the next round's minimum and maximum. Call `update` after the round."""
        self._watch.ask()

    def update(self) -> None:
        found = tf.nest.flatten(self._watch.take())
        if values := [float(x) for x in found if x is not None and np.isfinite(x)]:
            self._seen = [min(values + self._seen), max(values + self._seen)]
            fields = {"real": self._seen, "given": self.given}
            if self._path and fields != self._fields:
                write_versioned(self._path, fields)
            self._fields = fields

    def get(self) -> Range | None:
        return _range_of(self._fields)


def stored_range(logdir: Path) -> Range | None:
    """Returns the value range that a run recorded, or None."""
    return _range_of(read_versioned(logdir / _FILE))


def _range_of(fields: dict[str, Any]) -> Range | None:
    """Returns the given range or a usual one, if it fits the real data, else their min and max."""
    low, high = fields.get("real") or (0, 0)
    for black, white in filter(None, [fields.get("given"), *_USUAL]):
        span = abs(white - black)
        # Noise and resizing take data a little past black and white. Standardized data lies within
        # such a margin of [0, 255] too, but covers next to nothing of it.
        inside = min(black, white) - span / 20 <= low and high <= max(black, white) + span / 20
        if inside and high - low >= span / 32:
            return black, white
    return (low, high) if low < high else None


def range_of_samples(samples: Any) -> Range | None:
    """Returns the usual range whose two ends are near the samples' min and max, or None."""
    low, high = np.min(samples), np.max(samples)
    near = ((b, w) for b, w in _USUAL if max(abs(low - b), abs(high - w)) < (w - b) / 4)
    return next(near, None)
