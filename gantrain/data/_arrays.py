"""Stored arrays of any usual type and layout, as uint8 images and integer labels."""

import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gantrain._base.images import to_uint8
from gantrain.data._cache import Notes, cached, check_limit, check_room
from gantrain.data._image_set import MAX_FILE_BYTES, MAX_PIXELS, ImageSet, Options, Pixels
from gantrain.data._layouts import Layout
from gantrain.data._pixels import are_dark, black_and_white, fit, warn_of_dark
from gantrain.data._stored import Stored

_IN_MEMORY_BYTES = 256 * 10**6  # Past this, as stored or as loaded, an array is cached.


def from_arrays(layout: Layout, options: Options) -> ImageSet:
    """Returns the data set in `layout`. All that headers can show is checked first."""
    train, test = layout.images, layout.held_out
    count, *shape = _loaded_shape(train, options)
    options.check_sides(train.name, *shape[:2])
    if test and list(_loaded_shape(test, options)[1:]) != shape:
        raise ValueError(
            f"{test.name} has shape {test.shape}, which does not go with {train.shape} "
            f"in {train.name}"
        )
    labels, classes = _labels(layout.labels, count) if layout.labels else (None, ())
    images = _images(train, options)
    return ImageSet(images, labels, classes, (), _images(test, options) if test else None)


def _images(array: Stored, options: Options) -> Pixels:
    shape = _loaded_shape(array, options)

    def convert(keep: Callable[[int, Pixels], Any]) -> Notes:
        ready = array.dtype == np.uint8 and any(piece.max() > 1 for piece in array.pieces())
        scale, peaks = None if ready else _scale(array), []
        for index, pixels in enumerate(_converted(array, scale, options)):
            keep(index, pixels)
            if scale == (0, 65535):
                peaks.append(pixels.max())
        return {"shape": shape, "dark": are_dark(peaks)}

    def write(out: IO[bytes]) -> Notes:
        check_room(array.name, math.prod(shape), options)
        return convert(lambda _, pixels: out.write(pixels.tobytes()))

    if max(array.nbytes, math.prod(shape)) <= _IN_MEMORY_BYTES:
        images = np.empty(shape, np.uint8)
        notes = convert(images.__setitem__)
    else:
        check_limit(array.name, math.prod(shape))  # Before the whole array is read for its stamp.
        images, notes = cached(array.key, [array.stamp()], lambda: [array.stamp()], options, write)
    if notes["dark"]:
        warn_of_dark(array.name)
    return images


def _converted(array: Stored, scale: tuple[int, int] | None, options: Options) -> Iterator[Pixels]:
    """Yields the images one by one, as they are to be loaded."""
    count, *shape = _loaded_shape(array, options)
    with options.bar(count) as bar:
        for piece in array.pieces():
            images = _channels_last(to_uint8(piece, scale) if scale else piece)
            if list(images.shape[1:]) == shape:
                yield from images
            else:
                for pixels in images[..., 0] if images.shape[3] == 1 else images:
                    yield fit(Image.fromarray(pixels), options.size)
            bar.update(len(piece))


def _channels_last(images: Pixels) -> Pixels:
    if images.ndim == 3:
        return images[..., np.newaxis]
    return images if images.shape[3] <= 4 else images.transpose(0, 2, 3, 1)


def _loaded_shape(array: Stored, options: Options) -> tuple[int, int, int, int]:
    array.check()
    if array.dtype.kind not in "buif":
        raise ValueError(f"{array.name} holds {array.dtype}, but pixels must be real numbers")
    match array.shape:
        case (_, width, 1 | 3 | 4) if width > 4:
            raise ValueError(
                f"{array.name} has shape {array.shape}, which looks like one image; "
                "it needs [n, height, width, channels]"
            )
        case (count, height, width):
            channels = 1
        case (count, height, width, 1 | 2 | 3 | 4 as channels):
            pass
        case (count, 1 | 3 | 4 as channels, height, width):
            pass
        case _:
            raise ValueError(
                f"{array.name} has shape {array.shape}, but images need [n, height, width] "
                "or [n, height, width, channels] with 1 to 4 channels"
            )
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"{array.name} has shape {array.shape}, "
            f"over the limit of {MAX_PIXELS:,} pixels an image"
        )
    return count, *(options.size or (height, width)), 1 if channels < 3 else 3


def _scale(array: Stored) -> tuple[int, int]:
    """Finds black and white from the whole array: one dark piece says nothing of the scale."""
    extremes = np.array([(piece.min(), piece.max()) for piece in array.pieces()], float)
    try:
        return black_and_white(array.dtype, extremes.min(), extremes.max())
    except ValueError as error:
        raise ValueError(f"{array.name}: {error}") from None


def _labels(array: Stored, count: int) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    array.check()
    if array.shape[:1] != (count,) or len(array.shape) > 2:
        raise ValueError(f"{array.name} has shape {array.shape}, but {count} labels are needed")
    if array.nbytes > MAX_FILE_BYTES:
        raise ValueError(f"{array.name} is over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB")
    rows = np.concatenate(list(array.pieces())).reshape(count, -1)
    kind = rows.dtype.kind
    if rows.shape[1] > 1:
        if kind not in "buif" or not (np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()):
            raise ValueError(f"{array.name} has shape {array.shape}, but its rows are not one-hot")
        rows = rows.argmax(axis=1)
    elif kind not in "buifSU" or (kind == "f" and not all(x.is_integer() for x in rows.flat)):
        raise ValueError(f"{array.name} holds labels that are neither whole numbers nor text")
    values, labels = np.unique(rows.ravel(), return_inverse=True)
    return labels.astype(np.int64), tuple(map(_class_name, values.tolist()))


def _class_name(value: bytes | str | float) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else str(int(value))
