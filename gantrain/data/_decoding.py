"""One image file, decoded in bounded memory.

Pillow holds a picture whole, at up to 4 bytes a pixel. A second copy of a large one would pass
the limit, so all that follows is done to a strip of rows at a time.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gantrain._base.images import to_uint8
from gantrain.data._footprint import decoder_bytes
from gantrain.data._image_set import MAX_DECODER_BYTES, MAX_PIXELS, Options, Pixels, Size
from gantrain.data._pixels import black_and_white, fit, on_white

# Not all that Pillow knows: it would hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "TGA")
_WHOLE_PIXELS = 2**24  # Up to here, copies are cheap.
_STRIP_PIXELS = 2**20

# What undoes each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The orientation that gives the same picture with its rows as columns.
_TRANSPOSED = {1: 5, 2: 8, 3: 7, 4: 6, 5: 1, 6: 4, 7: 3, 8: 2}


class Picture(NamedTuple):
    shape: tuple[int, int, int]  # With 1 channel if it is grey, else 3.
    strips: Callable[[], Iterable[Pixels]]  # Its rows, from the top.
    deep: bool  # Whether the file has 16 bits a channel.


def decode(file: IO[bytes], length: int, options: Options) -> Picture:
    """Returns the upright picture in `file`, which is `length` bytes long."""
    size = options.size
    with _opened(file) as image:
        deep, stored = _is_deep(image), image.size
        if size:
            # JPEG can skip detail as it decodes. Four times the size leaves plenty to filter.
            image.draft(None, (4 * max(size),) * 2)
        _load(image, decoder_bytes(image, stored, length), options)
        upright = _Upright(image)
        if image.width * image.height <= _WHOLE_PIXELS:
            pixels = fit(upright.rows(0, upright.height), size)
        elif size:
            pixels = upright.fitted(size)
        else:
            return _picture(upright.height, upright.width, upright.strips, deep)
    return _picture(pixels.shape[0], pixels.shape[1], partial(iter, [pixels]), deep)


def _picture(height: int, width: int, strips: Callable[[], Any], deep: bool) -> Picture:
    channels = 1 if all((strip == strip[..., :1]).all() for strip in strips()) else 3
    return Picture((height, width, channels), lambda: (x[..., :channels] for x in strips()), deep)


def _load(image: Image.Image, needed: int, options: Options) -> None:
    if needed > MAX_DECODER_BYTES and not options.first_rules:
        raise ValueError(
            f"this kind of {image.format} file would take {needed / 1e9:.2f} GB of memory to "
            f"decode, over the limit of {MAX_DECODER_BYTES / 1e9} GB; save it as PNG, or smaller"
        )
    try:
        image.load()
    except Exception:
        # Some decoders report a lack of memory as damage. Asking for as much tells which it was.
        image.close()
        np.empty(needed, np.uint8)
        raise
    if options.first_rules:
        ImageOps.exif_transpose(image, in_place=True)  # This raises if the EXIF data is damaged.
        image.getexif().pop(ExifTags.Base.Orientation, None)


class _Upright:
    """A decoded image, of which any rows can be had the right way up and in 8 bits."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._orientation = image, 1
        with suppress(Exception):  # Viewers, too, show a picture with damaged EXIF as it is stored.
            if (found := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
                self._orientation = int(found)
        self.width, self.height = image.size[:: -1 if self._orientation > 4 else 1]
        # Pillow's own conversion would clip deep grey images to white.
        self._scale = (0, 65535) if image.mode[0] == "I" and _is_deep(image) else None
        if image.mode[0] in "IF" and not self._scale:
            parts = (np.asarray(self._stored(*span)) for span in self._spans(0, self.height))
            ends = np.array([(part.min(), part.max()) for part in parts])
            self._scale = black_and_white(ends.dtype, ends.min(), ends.max())

    def rows(self, top: int, bottom: int) -> Image.Image:
        part = self._stored(top, bottom)
        if self._orientation in _TURNS:
            part = part.transpose(_TURNS[self._orientation])
        if not self._scale:
            return part
        values = np.asarray(part)
        pixels = to_uint8(values, self._scale)
        if "transparency" in part.info:
            pixels[values == part.info["transparency"]] = 255
        return Image.fromarray(pixels)

    def strips(self) -> Iterator[Pixels]:
        return (fit(self.rows(*span), None) for span in self._spans(0, self.height))

    def fitted(self, size: Size) -> Pixels:
        """As `fit`. Pillow scales along one axis and then the other, so strips change nothing."""
        height, width = size
        # The order decides the rounding. From version 13, a tall image has its columns go first.
        tall = self.height - height > max(2 * (self.width - width), 0)
        if not tall or int(PIL.__version__.split(".")[0]) < 13:
            return self._rows_first(size)
        self._orientation = _TRANSPOSED[self._orientation]
        self.width, self.height = self.height, self.width
        return self._rows_first((width, height)).swapaxes(0, 1)

    def _rows_first(self, size: Size) -> Pixels:
        height, width = size
        scale = min(self.width / width, self.height / height)
        left = max(self.width - width * scale, 0) / 2
        top = max(self.height - height * scale, 0) / 2
        # Pillow rounds the edges to float32, which must come before they are shifted.
        top, bottom = float(np.float32(top)), float(np.float32(self.height - top))
        reach = math.ceil(3 * max(scale, 1)) + 1  # Of the Lanczos filter.
        first, last = max(int(top) - reach, 0), min(int(bottom) + reach, self.height)
        narrow = Image.new(on_white(self.rows(0, 1)).mode, (width, last - first))
        for start, stop in self._spans(first, last):
            part, box = on_white(self.rows(start, stop)), (left, 0, self.width - left, stop - start)
            part = part.resize((width, stop - start), Image.Resampling.LANCZOS, box)
            narrow.paste(part, (0, start - first))
        self._image.close()
        window = (0, top - first, width, bottom - first)
        return fit(narrow.resize((width, height), Image.Resampling.LANCZOS, window), None)

    def _spans(self, top: int, bottom: int) -> Iterator[tuple[int, int]]:
        step = max(_STRIP_PIXELS // self.width, 1)
        return ((start, min(start + step, bottom)) for start in range(top, bottom, step))

    def _stored(self, top: int, bottom: int) -> Image.Image:
        """The part of the file's image that becomes these rows."""
        if bottom - top == self.height:
            return self._image
        if self._orientation in (3, 4, 7, 8):
            top, bottom = self.height - bottom, self.height - top
        if self._orientation > 4:
            return self._image.crop((top, 0, bottom, self.width))
        return self._image.crop((0, top, self.width, bottom))


def _is_deep(image: Any) -> bool:
    """Pillow cuts colour to 8 bits, so its depth shows only in the plan for reading the file."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return True
    return image.mode[0] not in "IF" and bool(re.search(";16[BLN]", str(image.tile[:1])))


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    """Opens an image under our limit on pixels, and without warnings about its metadata."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]  # AVIF came in Pillow 11.2.
    # Pillow refuses from twice its setting, on reading the header.
    setting, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=formats) as image:
            yield image
    except UnidentifiedImageError:
        raise ValueError(
            f"not an image in a known format ({', '.join(formats)}), or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels an image") from None
    finally:
        Image.MAX_IMAGE_PIXELS = setting
