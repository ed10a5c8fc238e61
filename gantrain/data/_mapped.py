"""A file of pixels as an array, of which little stays in the process's memory.

Each page that is read through a map counts as the process's own until it is given back, so an
epoch would make the whole file resident. A page that is given back stays in the system's file
cache, and reading it again needs no disk.
"""

import mmap
from typing import IO, Any, cast

import numpy as np

from gantrain.data._image_set import Pixels

_RESIDENT_BYTES = 2**28
_AROUND_BYTES = 2**21  # Linux may map this much around the page that is asked for.


class _Pages:
    """Counts what is read from one map, through any of its views, and gives it back in time."""

    def __init__(self, mapping: mmap.mmap) -> None:
        self._mapping, self._read = mapping, 0

    def count(self, length: int) -> None:
        self._read += length + _AROUND_BYTES
        if self._read > _RESIDENT_BYTES:
            self._read = length
            self._mapping.madvise(mmap.MADV_DONTNEED)


class _Mapped(np.memmap[Any, np.dtype[np.uint8]]):
    pages: _Pages | None  # A copy has none.

    def __array_finalize__(self, source: Any) -> None:
        super().__array_finalize__(source)
        self.pages = getattr(source, "pages", None) if np.may_share_memory(self, source) else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # NumPy gives the results of arithmetic as plain arrays for its own class alone.
        return array[()] if return_scalar else array

    def __getitem__(self, index: Any) -> Any:
        if self.pages and isinstance(index, np.ndarray) and index.dtype.kind in "iu":
            # Scattered rows, copied in one go, could map the whole file.
            plain, result = np.asarray(self), np.empty(index.shape + self.shape[1:], self.dtype)
            for place, row in np.ndenumerate(index):
                result[place] = plain[row]
                self.pages.count(plain[row].nbytes)
            return result
        result = super().__getitem__(index)
        if self.pages:
            self.pages.count(result.nbytes)
        return result


def mapped(file: IO[bytes], shape: tuple[int, ...]) -> Pixels:
    """Returns the pixels in `file` as a read-only `np.memmap`."""
    array = np.memmap(file, np.uint8, "r", shape=shape)
    if array.nbytes <= _RESIDENT_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return array
    view: _Mapped = array.view(_Mapped)
    view.pages = _Pages(cast(mmap.mmap, array.base))
    return view
