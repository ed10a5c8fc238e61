"""One image file, decoded in bounded memory.

Pillow holds a picture whole, at up to 4 bytes a pixel. A second copy of a large one would pass
the limit, so all that follows is done to a strip of rows at a time.
"""

import math
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif  # type: ignore[import-untyped]
import PIL
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gantrain._base.images import to_uint8
from gantrain.data._footprint import decoder_bytes
from gantrain.data._image_set import MAX_DECODER_BYTES, MAX_PIXELS, Options, Pixels, Size
from gantrain.data._pixels import black_and_white, fit, is_grey, on_white
from gantrain.data._profiles import Convert, to_srgb

# Not all that Pillow knows: it would hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "TGA")
# A picture of up to this many pixels is converted whole, and a larger one in strips.
_WHOLE_PIXELS = 2**24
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
    profile_fault: str | None  # Why its colour profile was not applied.


class _SharedSettings:
    """Sets Pillow up for `decode`. The settings are the process's, so this encloses all threads.

    Loads may overlap: the first to begin changes the settings, and the last to end restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(_settings())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


pillow_settings = _SharedSettings()


@contextmanager
def _settings() -> Iterator[None]:
    Image.init()
    core = Image.core  # type: ignore[attr-defined]
    limit, block = Image.MAX_IMAGE_PIXELS, core.get_block_size()
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses from twice this, at the header.
    # In one block, a large picture goes back to the system when it is freed. In many small ones,
    # the allocator would keep it for the thread that decoded it.
    core.set_block_size(2**30)
    try:
        with warnings.catch_warnings():
            # Hides the decoders' warnings about metadata. gantrain's warnings name the user's
            # module, and so still show.
            warnings.filterwarnings("ignore", module=r"(PIL|pi_heif|numpy|zipfile|gantrain)\b")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit
        core.set_block_size(block)


def bytes_to_decode(file: IO[bytes], length: int, options: Options) -> int:
    """Returns about the most memory that `decode` takes, judged from the header."""
    size = options.size
    with _opened(file, options) as image:
        decoder = _plan(image, length, size)
        pixels = image.width * image.height
        copies = 20 * (pixels if pixels <= _WHOLE_PIXELS else _STRIP_PIXELS)
        scaling = 4 * max(size) * max(image.size) + 10 * math.prod(size) if size else 0
        return decoder + copies + scaling


def decode(file: IO[bytes], length: int, options: Options) -> Picture:
    """Returns the upright picture in `file`, which is `length` bytes long."""
    size = options.size
    with _opened(file, options) as image:
        deep = _is_deep(image)
        _load(image, _plan(image, length, size), options)
        try:
            convert, fault = None if options.first_rules else to_srgb(image), None
        except ValueError as error:
            convert, fault = None, str(error)
        upright = _Upright(image, convert)
        if image.width * image.height <= _WHOLE_PIXELS:
            pixels = fit(upright.rows(0, upright.height), size)
        elif size:
            pixels = upright.fitted(size)
        else:
            return Picture(*_trimmed(upright.height, upright.width, upright.strips), deep, fault)
    height, width, _ = pixels.shape
    return Picture(*_trimmed(height, width, partial(iter, [pixels])), deep, fault)


def _trimmed(
    height: int, width: int, strips: Callable[[], Any]
) -> tuple[tuple[int, int, int], Callable[[], Iterable[Pixels]]]:
    """Returns the shape and the strips, with one channel if all three are alike."""
    channels = 1 if all(map(is_grey, strips())) else 3
    return (height, width, channels), lambda: (x[..., :channels] for x in strips())


def _plan(image: Image.Image, length: int, size: Size | None) -> int:
    """Tells the decoder how much detail is needed, and returns the bytes that it will take."""
    stored = image.size
    if size and image.format != "HEIF":  # Its draft is a thumbnail, of whatever quality.
        # JPEG can skip detail as it decodes. Four times the size leaves plenty to filter.
        image.draft(None, (4 * max(size),) * 2)
    return decoder_bytes(image, stored, length)


def _load(image: Image.Image, needed: int, options: Options) -> None:
    if needed > MAX_DECODER_BYTES and not options.first_rules:
        raise ValueError(
            f"this kind of {image.format} file would take {needed / 1e9:.2f} GB of memory to "
            f"decode, over the limit of {MAX_DECODER_BYTES / 1e9} GB; save it as PNG, or smaller"
        )
    try:
        image.load()
    except Exception:
        # Some decoders report a lack of memory as a damaged file. Allocating as many bytes here
        # raises `MemoryError` if memory was the cause.
        image.close()
        np.empty(needed, np.uint8)
        raise
    if options.first_rules:
        ImageOps.exif_transpose(image, in_place=True)  # This raises if the EXIF data is damaged.
        image.getexif().pop(ExifTags.Base.Orientation, None)


class _Upright:
    """A decoded image, of which any rows can be had the right way up, in 8-bit sRGB."""

    def __init__(self, image: Image.Image, convert: Convert | None) -> None:
        self._image, self._convert, self._orientation = image, convert, 1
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
def _opened(file: IO[bytes], options: Options) -> Iterator[Image.Image]:
    formats = [name for name in _FORMATS if name in Image.OPEN]  # Not every build has AVIF.
    try:
        is_heif = not options.first_rules and _is_heif(file)
        with _open_heif(file) if is_heif else Image.open(file, formats=formats) as image:
            yield image
    except UnidentifiedImageError:
        known = ", ".join(formats if options.first_rules else [*formats, "HEIC"])
        raise ValueError(
            f"not an image in a known format ({known}), or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels an image") from None


def _is_heif(file: IO[bytes]) -> bool:
    """AVIF has the same container, and may name itself only among the file's later brands."""
    start = file.read(64)
    file.seek(0)
    brands = start[8 : int.from_bytes(start[:4])]
    return pi_heif.is_supported(start) and not re.search(b"avi[fs]", brands)


def _open_heif(file: IO[bytes]) -> Image.Image:
    """Opens it without registering the format, which would change the program's own Pillow.

    The decoder turns the picture as the container says, and resets the EXIF tag that repeats it.
    """
    try:
        image: Image.Image = pi_heif.HeifImageFile(file)
    except SyntaxError:
        raise UnidentifiedImageError from None
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image
