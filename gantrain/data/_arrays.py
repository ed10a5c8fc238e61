"""Data sets in `.npy`, `.npz` and IDX files, which are memory-mapped and never unpickled."""

import gzip
import io
import math
import re
import shutil
import struct
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gantrain._base.files import digest
from gantrain.data import _image_set, _pixels
from gantrain.data._cache import Notes, cached
from gantrain.data._image_set import ImageSet, Loaded, Options, Skipped
from gantrain.data._labels import LABEL_NAMES, Labels
from gantrain.data._listing import HELD_OUT, Opener, is_split, mark, names_a_split

_IN_MEMORY_BYTES = 256 * 10**6  # Data larger than this, as stored or as loaded, is cached on disk.
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# Names for a .npz file's images, in order of preference, each with its labels' and test set's.
_NPZ_LAYOUTS = {
    "x_train": ("y_train", "x_test"),
    "train_images": ("train_labels", "test_images"),
    "images": ("labels", "test_images"),
    "x": ("y", "x_test"),
    "arr_0": ("arr_1", ""),
}


class Arrays(NamedTuple):
    """The arrays of a source, in the types and layouts in which it stores them."""

    images: NDArray[Any]
    labels: NDArray[Any] | None = None
    held_out: NDArray[Any] | None = None
    class_names: Sequence[str] = ()  # Indexed by label.
    skipped: Skipped = ()


def from_arrays(source: str, arrays: Arrays, options: Options) -> Loaded:
    """Returns the arrays as uint8 images and integer labels. `source` is the cache's key."""
    stored = [part for part in (arrays.images, arrays.held_out) if part is not None]
    parts = [_channels_last(part) for part in stored]
    shapes = [_loaded_shape(part, options) for part in parts]
    if shapes[0] != shapes[-1] or parts[0].shape[3] != parts[-1].shape[3]:
        raise ValueError(f"its test images, {stored[1].shape}, differ from {stored[0].shape}")
    options.check_sides("each image", *shapes[0][:2])
    labels, classes = (None, ()) if options.labels_from == "none" else _labels(arrays)
    count, shape = len(parts[0]), (sum(map(len, parts)), *shapes[0])
    ids = _image_set.hashes(image for part in stored for image in part)
    write = partial(_write, parts, shape, options)
    if max(sum(part.nbytes for part in parts), math.prod(shape)) <= _IN_MEMORY_BYTES:
        notes = write(buffer := io.BytesIO())
        images: Any = np.frombuffer(buffer.getbuffer(), np.uint8).reshape(shape)
    else:
        content = digest(ids, [(part.shape, part.dtype.str) for part in stored])
        images, notes = cached(source, content, options, write)
    held_out = images[count:] if len(parts) > 1 else None
    data = ImageSet(images[:count], labels, classes, arrays.skipped, held_out)
    is_deep = any(part.dtype != np.uint8 for part in parts)
    return _image_set.identified(data, ids)._replace(deep_scale=notes["scale"] if is_deep else None)


def _channels_last(images: NDArray[Any]) -> NDArray[Any]:
    """Returns NHWC. A 4-D array is read as NCHW if its last axis exceeds both 4 and axis 1."""
    if images.dtype.kind not in "buif":
        raise ValueError(f"it holds {images.dtype}, but pixels must be real numbers")
    is_one_image = images.ndim == 3 and images.shape[1] > 4 and images.shape[2] in (1, 3, 4)
    if images.ndim not in (3, 4) or is_one_image:
        raise ValueError(
            f"it has shape {images.shape}, but a set of images needs [n, height, width] or "
            "[n, height, width, channels]"
        )
    if images.ndim == 3:
        return images[..., np.newaxis]
    return images if images.shape[3] <= max(4, images.shape[1]) else images.transpose(0, 2, 3, 1)


def _loaded_shape(images: NDArray[Any], options: Options) -> tuple[int, ...]:
    _, height, width, bands = images.shape
    _image_set.check_image_size(height, width, images[0].nbytes)
    is_grey = len(_pixels.picked_bands(bands, options)) < 3
    return *(options.size or (height, width)), 1 if is_grey else 3


def _write(
    parts: list[NDArray[Any]], shape: tuple[int, ...], options: Options, out: IO[bytes]
) -> Notes:
    """Writes the `parts` as uint8 images of one `shape`."""
    bands = _pixels.picked_bands(parts[0].shape[3], options)
    measured = [[_pixels.measure(x[rows], bands) for rows in _pixels.pieces(x)] for x in parts]
    with options.bar(shape[0]) as bar:
        for part, own in zip(parts, measured, strict=True):
            # Training and held-out images share a scale. Earlier releases (`lenient`) used two.
            scale = _pixels.find_scale(own if options.lenient else [*chain(*measured)], options)
            needs_rendering = (*part.shape[1:3], len(bands)) != shape[1:]  # For alpha or size.
            for piece in (part[rows] for rows in _pixels.pieces(part)):
                if needs_rendering or len(piece) == 1:  # One image may be huge; `render` chunks it.
                    for image in piece:
                        pixels = _pixels.render(partial(_pixels.Decoded, image), scale, options)
                        out.write(np.broadcast_to(pixels, shape[1:]).tobytes())
                        del pixels  # It may take most of a gigabyte.
                else:
                    out.write(_pixels.to_8_bits(piece[..., bands], scale).tobytes())
                bar.update(len(piece))
    return {"shape": shape, "scale": scale}


def _labels(arrays: Arrays) -> Labels:
    if (rows := arrays.labels) is None:
        return None, ()
    if rows.ndim == 2 and rows.shape[1] > 1 and np.isin(rows, (0, 1)).all():
        rows = rows.argmax(axis=1) if (rows.sum(axis=1) == 1).all() else rows
    count, code = len(arrays.images), rows.dtype.kind
    is_column = rows.shape in ((count,), (count, 1))
    if not (is_column and (code in "buiSU" or (code == "f" and (rows % 1 == 0).all()))):
        raise ValueError(
            f"its labels, {rows.dtype} {rows.shape}, are not {count} whole numbers, texts or "
            "one-hot rows; set `labels_from` to none to load the images alone"
        )
    values, labels = np.unique(rows.ravel(), return_inverse=True)
    if code == "S":
        values = np.char.decode(values, errors="backslashreplace")
    names = values.tolist() if code in "SU" else map(int, values)
    classes = [arrays.class_names[x] if arrays.class_names else str(x) for x in names]
    return labels.astype(np.int64), tuple(classes)


def npz_arrays(archive: ZipFile, options: Options) -> Arrays | None:
    """Returns the arrays of a `.npz` file, or `None` if the zip holds anything but arrays.

    The images are the array with a name in `_NPZ_LAYOUTS`, or else the only possible candidate.
    """
    labels_from = options.labels_from
    members = {name[:-4].lower(): name for name in archive.namelist()}
    if not members or not all(member.endswith(".npy") for member in members.values()):
        return None

    def read(name: str | None, header_only: bool = False) -> Any:
        if name not in members:
            return None
        return _read(members[name], partial(archive.open, members[name]), header_only)

    shapes = {name: read(name, header_only=True).shape for name in members}
    contents = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    candidates = [name for name in _NPZ_LAYOUTS if name in shapes][:1] or [
        name for name, shape in shapes.items() if len(shape) > 2 or len(shapes) == 1
    ]
    if len(candidates) != 1:
        raise ValueError(f"it holds {contents}; name the array of images x_train or images")
    if labels_from and labels_from.lower() not in ("none", *shapes):
        raise ValueError(f"`labels_from` is {labels_from!r}, but it holds {contents}")
    (images,) = candidates
    partner, test = _NPZ_LAYOUTS.get(images, ("", ""))
    # An array under a less usual name may just list the classes, so it needs a row for each image.
    fitting = [x for x in shapes if shapes[x][:1] == shapes[images][:1] and x not in (images, test)]
    less_usual = [name for name in ("y_train", "train_labels", *LABEL_NAMES) if name in fitting]
    wanted = [labels_from.lower()] if labels_from else [partner, "labels", "y", *less_usual]
    labels = next((name for name in wanted if name in shapes), None)
    others = [x for x in shapes if len(shapes[x]) > 2 and x not in (images, test)]
    if images == "arr_0" and "arr_1" in others and not options.lenient:
        raise ValueError(
            f"it holds {contents}; join the images into one array, or name them x_train and x_test"
        )
    for name in () if options.ignore_splits or options.lenient else shapes:
        is_index = mark(name) in HELD_OUT and re.search("idx|index|indices", name)
        is_column = name in fitting and math.prod(shapes[name][1:]) == 1
        if (is_index and test not in shapes) or (is_column and _is_split(name, read)):
            raise ValueError(
                f"its array {name} marks some of the images as test or validation data; save them "
                "as x_test beside x_train, or set `ignore_splits` to train on all"
            )
    why = "it has a row for each image; if those are labels, set `labels_from` to its name"
    skipped = {} if labels or labels_from else dict.fromkeys(fitting, why)
    skipped |= dict.fromkeys(others, f"unused, as only {images} is trained on")
    return Arrays(read(images), read(labels), read(test), skipped=tuple(skipped.items()))


def _is_split(name: str, read: Callable[[str], NDArray[Any]]) -> bool:
    try:
        return is_split(name, set(np.unique(read(name)).astype(str).tolist()))
    except (ValueError, TypeError):  # pandas pickles text arrays, so judge by the name alone.
        return names_a_split(name)


def file_arrays(path: Path) -> Arrays:
    """Reads a `.npy` or IDX file, and the labels file beside it if both are named as in MNIST."""
    wanted = re.sub(r"idx\d", "idx1", "labels".join(_plain_name(path).rsplit("images", 1)))
    labels = _by_plain_name(path.parent).get(wanted) if "images" in _plain_name(path) else None
    return Arrays(_in_file(path), _in_file(labels) if labels else None)


def idx_folder_arrays(folder: Path) -> Arrays | None:
    """Reads the IDX files directly in `folder`. Returns `None` if none is named like IDX images."""
    train, test = list[Path](), list[Path]()
    for name, path in _by_plain_name(folder).items():
        if re.search(r"images-idx\d?(-ubyte)?$", name) and path.is_file():
            (test if re.search(r"\b(t10k|test)\b", name) else train).append(path)
    if len(train) > 1 or len(test) > 1:
        names = ", ".join(path.name for path in train + test)
        raise ValueError(f"it holds several sets of IDX images ({names}); give one file")
    if train and test:
        return file_arrays(train[0])._replace(held_out=_in_file(test[0]))
    return file_arrays((train or test)[0]) if train or test else None


def _by_plain_name(folder: Path) -> dict[str, Path]:
    """Returns the folder's files by `_plain_name`, preferring an unpacked copy to its `.gz`."""
    return {_plain_name(path): path for path in sorted(folder.glob("[!.]*"), reverse=True)}


def _plain_name(path: Path) -> str:
    """Normalizes a file name, since copies of MNIST differ in case, separators and `.gz`."""
    return re.sub(r"[._ ]", "-", path.name.lower().removesuffix(".gz"))


def _in_file(path: Path) -> NDArray[Any]:
    """Returns the array in a `.npy` or IDX file, gzipped or not, whatever its extension."""
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    return _read(path.name, partial(opener, path, "rb"))


def _read(name: str, opener: Opener, header_only: bool = False) -> NDArray[Any]:
    """Memory-maps an array. A compressed one is first unpacked into a temporary file."""
    try:
        with opener() as file, tempfile.TemporaryFile() as copy:
            shape, is_fortran, dtype = _header(file)
            if header_only:
                return np.broadcast_to(0, shape)
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            if not 0 < (length := math.prod(shape) * dtype.itemsize) <= _image_set.MAX_BYTES:
                raise ValueError(f"its shape, {shape}, is empty or over the limit of 1,000 GB")
            if not isinstance(plain := file, io.BufferedReader):
                shutil.copyfileobj(file, plain := copy)
                copy.seek(0)
            start = plain.tell()
            if plain.seek(0, io.SEEK_END) != start + length:
                raise ValueError(f"it is truncated, or holds more than its shape, {shape}")
            return np.asarray(
                np.memmap(plain, dtype, "r", start, shape, "F" if is_fortran else "C")
            )
    except Exception as error:  # Decompressors and the header parser raise many exception types.
        raise ValueError(f"cannot read {name}: {_image_set.reason(error)}") from error


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns an array's shape, whether it is in Fortran order, and its type."""
    start = file.read(4)
    if start == b"\x93NUM":
        version = file.read(4)[2]
        return (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(file)
    if len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES:
        shape = struct.unpack(f">{start[3]}I", file.read(4 * start[3]))
        return shape, False, np.dtype(_IDX_TYPES[start[2]])
    raise ValueError(
        "it is not a zip, .npy, .npz or IDX file; give the folder of images, and note that "
        "pickles are never loaded"
    )
