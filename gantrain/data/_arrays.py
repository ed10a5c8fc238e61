"""Stored arrays of any usual type and layout, as uint8 images and integer labels."""

import io
import math
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.files import digest
from gantrain.data._array_files import Layout, Stored
from gantrain.data._cache import Notes, cached, check_room
from gantrain.data._image_set import (
    MAX_BYTES,
    MAX_FILE_BYTES,
    MAX_PIXELS,
    ImageSet,
    Loaded,
    Options,
    RefusalError,
    hashes,
    identified,
)
from gantrain.data._pixels import STRIP_PIXELS, Decoded, check_alpha, render
from gantrain.data._scale import Range, find_ranges, kind, measure, picked_bands, to_8_bits

_IN_MEMORY_BYTES = 256 * 10**6  # Past this, as stored or as loaded, the images are cached.
_MAX_IMAGE_BYTES = 10**9  # As stored. Two may be in memory, beside the copies of one.


def from_arrays(layout: Layout, options: Options) -> Loaded:
    """Returns the data set in `layout`. All that headers can show is checked first."""
    train, test = layout.images, layout.held_out
    parts = [train, test] if test else [train]
    count, *shape = _loaded_shape(train, options)
    options.check_sides(train.name, *shape[:2])
    if test and list(_loaded_shape(test, options)[1:]) != shape:
        raise ValueError(
            f"{test.name} has shape {test.shape}, which does not go with {train.shape} "
            f"in {train.name}"
        )
    whole = (sum(part.shape[0] for part in parts), *shape)
    check_room(train.name, math.prod(whole))
    has_labels = layout.labels and options.labels_from != "none"
    labels, classes = _labels(layout, count) if has_labels else (None, ())
    ids = _ids(parts)

    def write(out: IO[bytes]) -> Notes:
        check_room(train.name, math.prod(whole), options.cache_dir)
        _convert(parts, options, out)
        if not np.array_equal(_ids(parts), ids):
            raise ValueError(f"{train.name} changed while it was being read; try again")
        return {"shape": whole}

    if max(sum(part.nbytes for part in parts), math.prod(whole)) <= _IN_MEMORY_BYTES:
        _convert(parts, options, buffer := io.BytesIO())
        images: Any = np.frombuffer(buffer.getbuffer(), np.uint8).reshape(whole)
    else:
        content = digest(ids, [(part.shape, part.dtype.str) for part in parts])
        images, _ = cached(train.key, content, options, write)
    held_out = images[count:] if test else None
    return identified(ImageSet(images[:count], labels, classes, layout.skipped, held_out), ids)


def _ids(parts: list[Stored]) -> NDArray[np.uint64]:
    return hashes(image for part in parts for piece in part.pieces() for image in piece)


def _ranges(parts: list[Stored], options: Options) -> dict[str, Range]:
    pieces = (_channels_last(piece) for part in parts for piece in part.pieces())
    return find_ranges(parts[0].name, (measure(piece, options) for piece in pieces), options)


def _convert(parts: list[Stored], options: Options, out: IO[bytes]) -> None:
    ranges = {} if options.lenient else _ranges(parts, options)
    done, doubts = 0, {}
    with options.bar(sum(part.shape[0] for part in parts)) as bar:
        for part in parts:
            # The releases scaled each part by itself.
            scale = (ranges or _ranges([part], options))[kind(part.dtype)]
            _, height, width, channels = _loaded_shape(part, options)
            for piece in map(_channels_last, part.pieces()):
                bands = picked_bands(piece.shape[3], options)
                is_plain = (*piece.shape[1:3], len(bands)) == (height, width, channels)
                if is_plain and height * width <= STRIP_PIXELS:
                    out.write(to_8_bits(piece[..., bands], scale).tobytes())
                else:
                    for row, values in enumerate(piece, done):
                        pixels, doubt = render(partial(Decoded, values), scale, options)
                        out.write(np.broadcast_to(pixels, (height, width, channels)).tobytes())
                        del pixels  # It may take most of a gigabyte.
                        if doubt:
                            doubts[f"image {row}"] = doubt
                done += len(piece)
                bar.update(len(piece))
    check_alpha(parts[0].name, doubts, done, options)


def _channels_last(images: NDArray[Any]) -> NDArray[Any]:
    """The channels are last if they can be, and otherwise on the shorter of two axes."""
    if images.ndim == 3:
        return images[..., np.newaxis]
    return images if images.shape[3] <= max(4, images.shape[1]) else images.transpose(0, 2, 3, 1)


def _loaded_shape(array: Stored, options: Options) -> tuple[int, int, int, int]:
    _check(array)
    described = f"{array.name} has shape {array.shape}"
    if array.dtype.kind not in "buif":
        raise ValueError(f"{array.name} holds {array.dtype}, but pixels must be real numbers")
    if len(array.shape) not in (3, 4):
        raise ValueError(
            f"{described}, but images need [n, height, width] or [n, height, width, channels]"
        )
    if len(array.shape) == 3 and array.shape[1] > 4 and array.shape[2] in (1, 3, 4):
        raise ValueError(
            f"{described}, which looks like one image; it needs [n, height, width, channels]"
        )
    count, height, width, stored = _channels_last(np.broadcast_to(0, array.shape)).shape
    if height * width > MAX_PIXELS:
        raise ValueError(f"{described}, over the limit of {MAX_PIXELS:,} pixels an image")
    if array.nbytes // count > _MAX_IMAGE_BYTES:
        raise ValueError(f"{described}, over the limit of {_MAX_IMAGE_BYTES / 1e9:.0f} GB an image")
    try:
        bands = picked_bands(stored, options)
    except RefusalError as error:
        raise ValueError(f"{described}: {error}") from None
    height, width = options.size or (height, width)
    return count, height, width, 1 if len(bands) < 3 else 3


def _check(array: Stored) -> None:
    """Refuses what is not to be read at all."""
    if array.dtype.hasobject:
        raise ValueError(
            f"{array.name} holds pickled objects, which are never loaded; "
            "save one regular array of numbers"
        )
    if min((*array.shape, array.dtype.itemsize)) < 1:
        raise ValueError(f"{array.name} is empty: its shape is {array.shape}")
    if array.nbytes > MAX_BYTES:
        raise ValueError(
            f"{array.name} has shape {array.shape}, over the limit of {MAX_BYTES / 1e9:,.0f} GB"
        )


def _labels(layout: Layout, count: int) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    array, way_on = layout.labels, "; set `labels_from` to none to load the images alone"
    assert array
    _check(array)
    described = f"{array.name} has shape {array.shape}"
    if array.shape[:1] != (count,) or len(array.shape) > 2:
        raise ValueError(f"{described}, but {count} labels are needed{way_on}")
    if array.nbytes > MAX_FILE_BYTES:
        raise ValueError(f"{described}, over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB{way_on}")
    rows = np.concatenate(list(array.pieces())).reshape(count, -1)
    code = rows.dtype.kind
    if rows.shape[1] > 1:
        if code not in "buif" or not (np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()):
            raise ValueError(f"{described}, but its rows are not one-hot{way_on}")
        rows = rows.argmax(axis=1)
    elif code not in "buifSU" or (code == "f" and not all(x.is_integer() for x in rows.flat)):
        raise ValueError(f"{array.name} holds neither whole numbers nor text{way_on}")
    values, labels = np.unique(rows.ravel(), return_inverse=True)
    name = layout.class_names.__getitem__ if layout.class_names else _class_name
    return labels.astype(np.int64), tuple(map(name, values.tolist()))


def _class_name(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else str(int(value))
