"""What the metrics need to know about one set of data, each part computed at most once."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gantrain._base.files import digest
from gantrain.eval._extraction import Features, apply, extract
from gantrain.eval._extraction.sources import Source
from gantrain.eval._extractor import Extractor
from gantrain.eval._numerics.cache import cached
from gantrain.eval._numerics.checks import Array
from gantrain.eval._numerics.progress import batches


class Statistics:
    """A set's features, and what follows from them. With a `folder`, it is all kept on disk."""

    def __init__(self, extracted: Features, progress: bool, folder: Path | None = None) -> None:
        self.features, self.logits = extracted
        self.progress = progress
        self._folder = folder
        self._known: dict[str, list[Array]] = {}

    @staticmethod
    def of(
        source: Source, extractor: Extractor, batch_size: int, progress: bool, cache: Path | None
    ) -> "Statistics":
        folder = cache / _key(source, extractor) if cache and extractor.version else None

        def compute() -> list[Array]:
            parts = extract(extractor, source, batch_size, progress)
            return [part for part in parts if part is not None]

        extracted = Features(*cached(folder and folder / "features.npz", compute))
        return Statistics(extracted, progress, folder)

    def __len__(self) -> int:
        return len(self.features)

    def subset(self, rows: Array) -> "Statistics":
        logits = None if self.logits is None else self.logits[rows]
        return Statistics(Features(self.features[rows], logits), self.progress)

    def once(self, name: str, compute: Callable[[], Iterable[Any]]) -> list[Array]:
        """The arrays that `compute` gives for this set, which are kept under `name`."""
        if name not in self._known:
            self._known[name] = cached(self._folder and self._folder / f"{name}.npz", compute)
        return self._known[name]


class Sets(NamedTuple):
    """What `score` hands to the function `measure` in each metric's file."""

    samples: Statistics
    real: Statistics
    held_out: Statistics | None
    k: int
    seed: int


def _key(source: Source, extractor: Extractor) -> str:
    content = [digest(np.asarray(source.rows(rows))) for rows in batches(source.size, 256)]
    # The features of a few rows tell apart networks that have the same weights, such as two
    # activations of one layer.
    probe = apply(extractor, source, source.read(slice(0, 4)))
    preparation = source.pixel_range, extractor.pixel_range, extractor.image_size
    return digest(content, preparation, extractor.version, *probe)
