"""A decoded picture, turned and converted a strip of rows at a time.

Pillow holds a picture whole, at up to 4 bytes a pixel. A second copy of a large one would pass
the limit on memory.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import PIL
from PIL import ExifTags, Image

from gantrain._base.images import to_uint8
from gantrain.data._image_set import Pixels, Size
from gantrain.data._pixels import black_and_white, fit, on_white
from gantrain.data._profiles import Convert

STRIP_PIXELS = 2**20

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


class Upright:
    """A decoded image, of which any rows can be had the right way up, in 8-bit sRGB."""

    def __init__(self, image: Image.Image, convert: Convert | None, deep: bool) -> None:
        self._image, self._convert, self._orientation = image, convert, 1
        with suppress(Exception):  # Viewers, too, show a picture with damaged EXIF as it is stored.
            if (found := image.getexif().get(ExifTags.Base.Orientation)) in _TURNS:
                self._orientation = int(found)
        self.width, self.height = image.size[:: -1 if self._orientation > 4 else 1]
        # Pillow's own conversion would clip deep grey images to white.
        self._scale = (0, 65535) if image.mode[0] == "I" and deep else None
        if image.mode[0] in "IF" and not self._scale:
            parts = (np.asarray(self._stored(*span)) for span in self._spans(0, self.height))
            ends = np.array([(part.min(), part.max()) for part in parts])
            self._scale = black_and_white(ends.dtype, ends.min(), ends.max())

    def rows(self, top: int, bottom: int) -> Image.Image:
        part = self._stored(top, bottom)
        if self._orientation in _TURNS:
            part = part.transpose(_TURNS[self._orientation])
        if self._scale:
            values = np.asarray(part)
            pixels = to_uint8(values, self._scale)
            if "transparency" in part.info:
                pixels[values == part.info["transparency"]] = 255
            part = Image.fromarray(pixels)
        return self._convert(part) if self._convert else part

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
        Image.Image.close(self._image)  # This frees the pixels, and leaves the file open.
        window = (0, top - first, width, bottom - first)
        return fit(narrow.resize((width, height), Image.Resampling.LANCZOS, window), None)

    def _spans(self, top: int, bottom: int) -> Iterator[tuple[int, int]]:
        step = max(STRIP_PIXELS // self.width, 1)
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
