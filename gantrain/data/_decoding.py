"""One image file, decoded in bounded memory."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif  # type: ignore[import-untyped]
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gantrain.data._footprint import decoder_bytes
from gantrain.data._image_set import MAX_DECODER_BYTES, MAX_PIXELS, Options, Pixels, Size
from gantrain.data._pixels import fit, is_grey
from gantrain.data._profiles import to_srgb
from gantrain.data._upright import STRIP_PIXELS, Upright

# Not all that Pillow knows: it would hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "TGA")
# A picture of up to this many pixels is converted whole, and a larger one in strips.
_WHOLE_PIXELS = 2**24


class Picture(NamedTuple):
    shape: tuple[int, int, int]  # With 1 channel if it is grey, else 3.
    strips: Callable[[], Iterable[Pixels]]  # Its rows, from the top.
    deep: bool  # Whether the file has 16 bits a channel.
    profile_fault: str | None  # Why its colour profile was not applied.


def bytes_to_decode(file: IO[bytes], length: int, options: Options) -> int:
    """Returns about the most memory that `decode` takes, judged from the header."""
    size = options.size
    with _opened(file, options) as image:
        decoder = _plan(image, length, size)
        pixels = image.width * image.height
        copies = 20 * (pixels if pixels <= _WHOLE_PIXELS else STRIP_PIXELS)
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
        upright = Upright(image, convert, deep)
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
