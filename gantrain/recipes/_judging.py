"""The hook that scores a run on photographs during training, and keeps its best generator."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gantrain import eval, hooks
from gantrain._base import hub
from gantrain._keras.mirrors import outside_graph, sync
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._scoring import fixed_samples

NAME = "dinov2_112"  # Not comparable with `evaluate`'s scores, which use 224 pixels.
_SHARE = 0.04  # The fraction of the run's time that scoring may take.
_REAL, _SAMPLES, _BATCH = 256, 128, 32
_FIRST_SECONDS = 2.0  # An estimate of the time to load DINOv2. All later work is timed.


class ScoreWithDINOv2(hooks.KeepBest):
    """Scores a run with DINOv2 in a fixed share of its time, and keeps the best generator.

    The work is split into pieces, and each waits until it fits in that share of the elapsed time.
    The last step is always scored.
    """

    watches = ("train",)

    def __init__(self, generator: Any, dataset: Dataset) -> None:
        super().__init__(generator, f"{NAME}/kernel_distance")
        self._dataset = dataset
        try:  # Download before training, so that a run never goes without its scores by accident.
            hub.fetch(hub.DINOV2)
        except ConnectionError as error:
            raise ConnectionError(
                f"{error}; or train without scores and best.keras, by --no-keeps-best (in Python, "
                "keeps_best=False)"
            ) from error

    def on_start(self) -> None:
        if self.step:
            self.run.rewind(self.step)
        self._work, self._next_cost = self._pieces(), _FIRST_SECONDS
        self._scored: int | None = None
        self._started, self._spent = time.monotonic(), 0.0

    def on_round(self) -> None:
        now = time.monotonic()
        if self._spent + self._next_cost <= _SHARE * (now - self._started):
            with outside_graph():
                pieces = next(self._work)
            self._spent += (cost := time.monotonic() - now)
            self._next_cost = cost * pieces

    def end(self, session: Any) -> None:
        if self.run.is_chief and self.ends_with_new_weights():
            with outside_graph():
                while self._scored != self.step:
                    next(self._work)

    def _pieces(self) -> Iterator[float]:
        """Does one piece of work per iteration, and yields the next piece's relative cost."""
        extractor = eval.Extractor.dinov2(image_size=112)
        extract = functools.partial(extractor.extract, pixel_range=(0, 255), progress=False)
        features, rows = [], self._dataset.some(_REAL)
        for start in range(0, len(rows), _BATCH):
            yield 1
            batch = self._dataset.images[rows[start : start + _BATCH]]
            features.append(extract(batch).features)
        yield 1.5 * _SAMPLES / len(batch)
        while True:
            sync(self.session)
            samples = fixed_samples(self._generator, _SAMPLES, self._dataset.labels)
            found = extract(samples).features
            self.run.log(self.step, _scores(found, np.concatenate(features)))
            self._scored = self.step
            yield 1


def _scores(samples: Any, real: Any) -> dict[str, float]:
    metrics = ["kernel", "precision_recall"] if len(real) > 5 else ["kernel"]
    found = eval.score(
        samples, real=real, extractor="raw", metrics=metrics, cache=False, progress=False
    )
    wanted = "raw/kernel_distance", "raw/recall", "raw/coverage"
    return {name.replace("raw", NAME): found[name] for name in wanted if name in found}
