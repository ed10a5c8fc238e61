"""The features of a data set, and the statistics derived from them, each computed at most once."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.cache import cached
from gantrain._base.checks import warn
from gantrain._base.files import digest
from gantrain.eval._extraction import Features, Source, apply, extract, from_array
from gantrain.eval._extractor import Extractor
from gantrain.eval._features import Array, slices

_FORMAT = 3  # Increment this whenever the same data would give different cache files.
_PART_ROWS, _PART_VALUES = 2048, 2**24  # The most rows and input values in a chunk of data.


class Statistics:
    """A data set's features and derived statistics. With a `folder`, both are cached on disk."""

    def __init__(self, extracted: Features, progress: bool, folder: Path | None = None) -> None:
        self.features, self.logits = extracted
        self.progress = progress
        self._folder = folder
        self._known: dict[str, list[Array]] = {}

    @staticmethod
    def of(
        source: Source, extractor: Extractor, batch_size: int, progress: bool, cache: Path | None
    ) -> "Statistics":
        folder = None
        if cache and extractor.version:
            folder = cache / _key(source, extractor, batch_size)

        def compute() -> list[Array]:
            parts = extract(extractor, source, batch_size, progress)
            return [part for part in parts if part is not None]

        extracted = Features(*_cached(folder and folder / "features.npz", compute))
        return Statistics(extracted, progress, folder)

    def __len__(self) -> int:
        return len(self.features)

    def subset(self, rows: Array) -> "Statistics":
        logits = None if self.logits is None else self.logits[rows]
        return Statistics(Features(self.features[rows], logits), self.progress)

    def once(self, name: str, compute: Callable[[], Iterable[Any]]) -> list[Array]:
        """Returns the arrays from `compute()`, which are cached under `name` for this data set."""
        if name not in self._known:
            self._known[name] = _cached(self._folder and self._folder / f"{name}.npz", compute)
        return self._known[name]


class Sets(NamedTuple):
    """The data sets and options that `score` passes to each metric's `measure` function."""

    samples: Statistics
    real: Statistics
    held_out: Statistics | None
    k: int
    seed: int
    subsets: int | None = None
    subset_size: int = 1000
    splits: int = 1
    more_real: Iterable[Array] = ()  # Features of the other training data, to be read once.


def features_in_parts(
    source: Source, extractor: Extractor, batch_size: int, progress: bool, cache: Path | None
) -> Iterator[Array]:
    """Yields a set's features part by part, so that memory does not grow with the set.

    Each part is cached by itself, so an interrupted pass goes on where it stopped.
    """
    size = min(_PART_ROWS, max(_PART_VALUES // source.read(slice(0, 1)).size, 1))
    for rows in slices(source.size, size, f"Features ({source.name})" if progress else None):
        part = from_array(source.read(rows), source.pixel_range, source.name, source.option)
        yield Statistics.of(part, extractor, batch_size, False, cache).features


def _cached(path: Path | None, compute: Callable[[], Iterable[Any]]) -> list[Array]:
    """Returns the arrays cached at `path`, or computes them. An unwritable cache only warns."""
    arrays = functools.cache(lambda: list(map(np.asarray, compute())))

    def read(path: Path) -> list[Array]:
        with path.open("rb") as file, np.load(file) as npz:
            *found, checksum = npz.values()
        if checksum != digest(*found):  # NumPy reads some damaged files without an error.
            raise ValueError(f"{path} is damaged.")
        return list(found)

    def write(file: Any) -> None:
        np.savez(file, *arrays(), digest(*arrays()))

    try:
        return cached(path, read, write) if path else arrays()
    except OSError as error:
        found = arrays()
        warn(f"The statistics were not cached ({error}). Set `cache` to another folder or False.")
        return list(found)


def _key(source: Source, extractor: Extractor, batch_size: int) -> str:
    content = [digest(source.read(rows)) for rows in slices(source.size, 256)]
    # The features of a few rows tell apart networks that have the same weights, such as two
    # activations of one layer.
    probe = apply(extractor, source, source.read(slice(0, 4)))
    preparation = source.pixel_range, extractor.pixel_range, extractor.image_size
    network = extractor.version, extractor.channels, _structure(extractor.network)
    # The batch size and the library versions affect floating-point rounding.
    arithmetic = int(batch_size), tf.__version__, keras.__version__
    return digest(_FORMAT, content, preparation, network, arithmetic, *probe)


def _structure(network: Any) -> str:
    """Returns a Keras model's config as text, since a few rows' features may not reflect it all."""
    with suppress(Exception):  # Other callables have no config, and a subclass's may fail.
        config = str(network.get_config())
        return re.sub(r"'shared_object_id': \d+| at 0x\w+", "", config)  # These are addresses.
    return ""
