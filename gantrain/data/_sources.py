"""Batches from a *source*, an object with `__len__` and `__getitem__`, prefetched on threads."""

import math
import numbers
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.graphs import eagerly
from gantrain.data._image_set import Rows

_CHUNK = 8  # Examples per thread-pool task. Smaller tasks add scheduling overhead.


def is_source(value: Any) -> bool:
    """Whether `value` is read one example at a time. A data frame is not: `[]` picks a column."""
    whole = isinstance(value, np.ndarray | np.generic | Rows | str | bytes) or tf.is_tensor(value)
    indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return indexed and not whole and not hasattr(value, "iloc")


def map_parts(fn: Callable[[Any], Any], value: Any) -> Any:
    """Applies `fn` to the leaves of nested tuples and dicts. Lists are leaves."""
    if isinstance(value, dict):
        return {key: map_parts(fn, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_parts(fn, item) for item in value)
    return fn(value)


class Reader:
    """Prefetches batches. `places(n)` returns batch n's rows and their positions in the stream."""

    def __init__(
        self,
        sources: Any,
        fn: Callable[[Any, int], Any] | None,
        seed: int,
        threads: int,
        places: Callable[[int], tuple[NDArray[np.int64], range]],
    ) -> None:
        self._sources, self._fn, self._seed, self._places = sources, fn, seed, places
        rows, positions = places(0)
        with eagerly():
            self.first = self._example(int(rows[0]), positions[0])
        self.layout = [(x.shape, x.dtype) for x in tf.nest.flatten(self.first)]
        self._pool = ThreadPoolExecutor(threads, "gantrain-data")
        self._ahead = math.ceil(threads / math.ceil(len(rows) / _CHUNK)) + 1
        self._batches: dict[int, list[Future[list[NDArray[Any]]]]] = {}

    def batch(self, count: int) -> list[NDArray[Any]]:
        wanted = range(count, count + self._ahead + 1)
        for stale in self._batches.keys() - set(wanted):
            for task in self._batches.pop(stale):
                task.cancel()
        for number in wanted:
            if number not in self._batches:
                rows, positions = self._places(number)
                self._batches[number] = [
                    self._pool.submit(self._read, rows[i : i + _CHUNK], positions[i : i + _CHUNK])
                    for i in range(0, len(rows), _CHUNK)
                ]
        try:
            chunks = [task.result() for task in self._batches[count]]
        except Exception:
            del self._batches[count]  # So that another attempt reads it again.
            raise
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def _read(self, rows: NDArray[np.int64], positions: range) -> list[NDArray[Any]]:
        examples = []
        for row, position in zip(rows.tolist(), positions, strict=True):
            parts = tf.nest.flatten(self._example(row, position))
            if (layout := [(x.shape, x.dtype) for x in parts]) != self.layout:
                raise ValueError(
                    f"Example {row} has the shapes and dtypes {layout}, but an earlier one "
                    f"has {self.layout}. Give `data.batches` an `fn` that makes them alike."
                )
            examples.append(parts)
        return [np.stack(parts) for parts in zip(*examples, strict=True)]

    def _example(self, row: int, position: int) -> Any:
        try:
            example = map_parts(lambda source: source[row], self._sources)
            if self._fn is not None:
                # The multiplier is odd, so each of 2³² positions gets a different seed.
                example = self._fn(example, (self._seed + position * 0x9E3779B1) % 2**32)
            return map_parts(_as_array, example)
        except Exception as error:
            error.add_note(f"This was example {row} of `data.batches`.")
            raise


def _as_array(part: Any) -> Any:
    if isinstance(part, list) and any(np.ndim(item) for item in part if not isinstance(item, list)):
        return tuple(map(_as_array, part))  # As in PyTorch, an example may be a list of arrays.
    array = plain_array(part)
    return array.astype(object) if array.dtype.kind in "SU" else array


def plain_array(values: Any) -> NDArray[Any]:
    """Returns `values` as a NumPy array of numbers or text, in a dtype that TensorFlow supports."""
    if np.ma.is_masked(values):
        raise ValueError("The data has masked values. Fill them first, with `array.filled(value)`.")
    array = np.asarray(values)
    if array.dtype.kind in "OT":  # Such as a table with columns of several types.
        kinds = set(map(type, array.flat))
        if all(issubclass(kind, str | bytes) for kind in kinds):
            return array.astype(object)
        if not all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds):
            names = ", ".join(sorted(f"a {kind.__name__}" for kind in kinds))
            raise TypeError(
                f"An example holds {names}, where only numbers, or only text, can form an array. "
                "Convert the data, or give `data.batches` an `fn` that reads or converts it."
            )
        array = np.array(array.tolist())
        array = array.astype(float) if array.dtype == object else array  # Decimals, huge integers.
    if array.dtype.names or array.dtype.kind in "mM" or array.dtype.char in "gG":
        raise TypeError(
            f"TensorFlow has no type for data of dtype {array.dtype}. Convert it with `astype`, or "
            "give each field of a structured array as an entry of a dict."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)
