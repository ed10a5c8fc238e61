"""Arrays in `.npy`, `.npz` and IDX files, read a piece at a time and never unpickled."""

import gzip
import io
import math
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gantrain.data._cache import checksum
from gantrain.data._image_set import MAX_BYTES, reason

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PIECE_BYTES = 2**22

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    name: str  # For messages.
    key: str  # The same from any working directory, for the cache.
    open: Opener
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def stamp(self) -> str:
        """Returns a digest of the header and the values."""
        with _reading(self.name, self.open) as file:
            return checksum(file)

    def pieces(self) -> Iterator[NDArray[Any]]:
        """Yields the array in slices of a few megabytes along its first axis."""
        count, *rest = self.shape
        row_bytes = self.nbytes // count
        rows = max(1, _PIECE_BYTES // row_bytes)
        with _reading(self.name, self.open) as file:
            _header(file)
            if self.fortran:
                whole = self._mapped(file)
                yield from (whole[start : start + rows] for start in range(0, count, rows))
                return
            for start in range(0, count, rows):
                data = _exactly(file, min(rows, count - start) * row_bytes)
                yield np.frombuffer(data, self.dtype).reshape(-1, *rest)
            if file.read(1):  # Reaching the end also has gzip compare its checksum.
                raise ValueError(f"it holds more than the shape {self.shape} in its header")

    def _mapped(self, file: IO[bytes]) -> NDArray[Any]:
        """In Fortran order each row is spread over the whole file, so it takes a plain copy."""
        with tempfile.TemporaryFile() as copy:
            try:
                for start in range(0, self.nbytes, _PIECE_BYTES):
                    copy.write(_exactly(file, min(_PIECE_BYTES, self.nbytes - start)))
                copy.flush()
            except OSError as error:
                raise OSError(f"{reason(error)}, copying it to {tempfile.gettempdir()}") from error
            return np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")

    def check(self) -> None:
        """Refuses what is not to be read at all."""
        if self.dtype.hasobject:
            raise ValueError(
                f"{self.name} holds pickled objects, which are never loaded; "
                "save one regular array of numbers"
            )
        if min((*self.shape, self.dtype.itemsize)) < 1:
            raise ValueError(f"{self.name} is empty: its shape is {self.shape}")
        if self.nbytes > MAX_BYTES:
            raise ValueError(
                f"{self.name} has shape {self.shape}, over the limit of {MAX_BYTES / 1e9:,.0f} GB"
            )


def in_file(path: Path) -> Stored:
    """Returns the array in a `.npy` or IDX file, gzipped or not, whatever its extension."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    return _stored(str(path), str(path.resolve()), partial(opener, path, "rb"))


def in_npz(path: Path, archive: ZipFile, member: str) -> Stored:
    """Returns one array of the open `.npz` file at `path`."""
    index = f"[{member.removesuffix('.npy')!r}]"
    opener = partial(archive.open, member)
    return _stored(f"{path}{index}", f"{path.resolve()}{index}", opener)


def in_memory(name: str, array: NDArray[Any]) -> Stored:
    """Returns an array that is loaded already, so that it takes the same way as the others."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    data = buffer.getvalue()
    return _stored(name, name, partial(io.BytesIO, data))


def _stored(name: str, key: str, opener: Opener) -> Stored:
    with _reading(name, opener) as file:
        return Stored(name, key, opener, *_header(file))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    start = _exactly(file, 4)
    if start == b"\x93NUM":
        version = _exactly(file, 4)[2]
        return (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(file)
    if start[:2] == b"\0\0" and start[2] in _IDX_TYPES:
        shape = struct.unpack(f">{start[3]}I", _exactly(file, 4 * start[3]))
        return shape, False, np.dtype(_IDX_TYPES[start[2]])
    if start[0] == 0x80:
        raise ValueError("it is a pickle, and pickles are never loaded; save it as .npy")
    raise ValueError("it is not a zip, .npy, .npz or IDX file; for images, give their folder")


def _exactly(file: IO[bytes], length: int) -> bytes:
    data = file.read(length)
    if len(data) < length:
        raise EOFError
    return data


@contextmanager
def _reading(name: str, opener: Opener) -> Iterator[IO[bytes]]:
    """Opens a file, and puts its name to whatever goes wrong in reading it."""
    try:
        with opener() as file:
            yield file
    except EOFError as error:
        raise ValueError(f"cannot read {name}: it is empty or truncated") from error
    except MemoryError:
        raise
    except Exception as error:  # Decompressors and the header's parser raise all kinds.
        raise ValueError(f"cannot read {name}: {reason(error)}") from error
