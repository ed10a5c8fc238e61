"""Arrays in `.npy`, `.npz` and IDX files, read a piece at a time and never unpickled."""

import gzip
import math
import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gantrain.data._image_set import Skipped, reason
from gantrain.data._labels import LABEL_NAMES
from gantrain.data._listing import Opener, is_hidden

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PIECE_BYTES = 2**22

# The names of images in a .npz file, in order of preference, and of their labels and test split.
_NPZ_LAYOUTS = {
    "x_train": ("y_train", "x_test"),
    "train_images": ("train_labels", "test_images"),
    "images": ("labels", "test_images"),
    "x": ("y", "x_test"),
    "arr_0": ("arr_1", ""),
}


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    name: str  # For messages.
    key: str  # The same from any working directory, for the cache.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterator[NDArray[Any]]]  # Slices of a few megabytes along the first axis.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Layout(NamedTuple):
    """Which arrays of a source are its images, its labels and its test images."""

    images: Stored
    labels: Stored | None = None
    held_out: Stored | None = None
    class_names: Sequence[str] = ()  # By label.
    skipped: Skipped = ()


def npz_layout(path: Path, archive: ZipFile, labels_from: str | None) -> Layout | None:
    """Goes by the usual names, or else takes the only array that could be images.

    It returns `None` for a zip of anything but arrays.
    """
    members = archive.namelist()
    if not members or not all(member.endswith(".npy") for member in members):
        return None
    arrays = {}
    for member in members:
        index, opener = f"[{member[:-4]!r}]", partial(archive.open, member)
        arrays[member[:-4].lower()] = _stored(f"{path}{index}", f"{path.resolve()}{index}", opener)
    contents = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    candidates = [name for name in _NPZ_LAYOUTS if name in arrays][:1] or [
        name for name, array in arrays.items() if len(array.shape) > 2 or len(arrays) == 1
    ]
    if len(candidates) != 1:
        raise ValueError(f"{path} holds {contents}; name the array of images x_train or images")
    images = arrays.pop(candidates[0])
    labels_name, test_name = _NPZ_LAYOUTS.get(candidates[0], ("", ""))
    held_out = arrays.pop(test_name, None)
    if labels_from not in (None, "none") and str(labels_from).lower() not in arrays:
        raise ValueError(f"`labels_from` is {labels_from!r}, but {path} holds {contents}")
    usual = [labels_name, "labels", "y", "y_train", "train_labels", *LABEL_NAMES]
    # An array under a less usual name may just list the classes.
    fitting = [name for name, array in arrays.items() if array.shape[:1] == images.shape[:1]]
    wanted = (
        [labels_from.lower()] if labels_from else usual[:3] + [x for x in usual if x in fitting]
    )
    labels = next((arrays[name] for name in wanted if name in arrays), None)
    why = "it has a row for each image; if those are labels, set `labels_from` to its name"
    skipped = () if labels or labels_from else tuple((name, why) for name in fitting)
    return Layout(images, labels, held_out, skipped=skipped)


def file_layout(path: Path) -> Layout:
    """Takes a `.npy` or IDX file, and the labels beside it if it is named as MNIST's are."""
    images, name = _in_file(path), _plain_name(path)
    wanted = re.sub(r"idx\d", "idx1", "labels".join(name.rsplit("images", 1)))
    labels = _idx_files(path.parent).get(wanted) if "images" in name else None
    return Layout(images, _in_file(labels) if labels else None)


def idx_folder_layout(folder: Path) -> Layout | None:
    """Returns `None` if no file directly in `folder` is named like IDX images."""
    found = {
        name: path
        for name, path in _idx_files(folder).items()
        if re.search(r"images-idx\d?(-ubyte)?$", name)
    }
    test = [path for name, path in found.items() if re.search(r"\b(t10k|test)\b", name)]
    train = [path for path in found.values() if path not in test]
    if not train:
        train, test = test, []
    if len(train) > 1 or len(test) > 1:
        names = ", ".join(path.name for path in found.values())
        raise ValueError(f"{folder} holds several sets of IDX images ({names}); give one file")
    if not train:
        return None
    return file_layout(train[0])._replace(held_out=_in_file(test[0]) if test else None)


def _idx_files(folder: Path) -> dict[str, Path]:
    """Returns the files that may be images or labels. An unpacked copy beats its `.gz`."""
    paths = (path for path in folder.iterdir() if re.search("images|labels", path.name.lower()))
    return {
        _plain_name(path): path
        for path in sorted(paths, reverse=True)
        if path.is_file() and not is_hidden(path.name)
    }


def _plain_name(path: Path) -> str:
    """Copies of MNIST differ in letter case, in separators and in being gzipped."""
    return re.sub(r"[._ ]", "-", path.name.lower().removesuffix(".gz"))


def as_stored(name: str, array: NDArray[Any]) -> Stored:
    """Returns an array that is loaded already, so that it takes the same way as the others."""
    return Stored(name, name, array.shape, array.dtype, partial(_slices, array))


def _in_file(path: Path) -> Stored:
    """Returns the array in a `.npy` or IDX file, gzipped or not, whatever its extension."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    return _stored(str(path), str(path.resolve()), partial(opener, path, "rb"))


def _stored(name: str, key: str, opener: Opener) -> Stored:
    with _reading(name, opener) as file:
        shape, _, dtype = _header(file)
    return Stored(name, key, shape, dtype, partial(_pieces, name, opener))


def _pieces(name: str, opener: Opener) -> Iterator[NDArray[Any]]:
    """A packed array cannot be mapped, so it is streamed, and a plain one takes the same way."""
    with _reading(name, opener) as file:
        (count, *rest), is_fortran, dtype = _header(file)
        if is_fortran:  # Each image is spread over the whole file.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                yield from _slices(np.memmap(copy, dtype, "r", shape=(count, *rest), order="F"))
            return
        rows = max(1, _PIECE_BYTES // (math.prod(rest) * dtype.itemsize))
        for start in range(0, count, rows):
            piece = np.empty((min(rows, count - start), *rest), dtype)
            buffer = piece.reshape(-1).view(np.uint8)
            for part in _slices(buffer):
                part[:] = np.frombuffer(_exactly(file, len(part)), np.uint8)
            yield piece
        if file.read(1):  # Reaching the end also has gzip compare its checksum.
            raise ValueError(f"it holds more than the shape {(count, *rest)} in its header")


def _slices(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    rows = max(1, _PIECE_BYTES // array[:1].nbytes)
    return (array[start : start + rows] for start in range(0, len(array), rows))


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
