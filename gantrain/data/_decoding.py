"""Reads the frames of an image file with Pillow, tifffile or pillow-heif."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gantrain.data._image_set import MAX_PIXELS, Options, RefusalError, check_image_size
from gantrain.data._pixels import Decoded

# Only these of Pillow's formats are allowed: it would run a PostScript file through Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "PPM", "JPEG2000", "TGA")
_ANIMATED = ("PNG", "WEBP", "AVIF", "GIF")  # Extra pictures in JPEG and HEIC are not frames.
# A lower pixel limit, as these formats, animations, `bands` and `value_range` need extra copies.
_COSTLY, _MAX_COSTLY_PIXELS = ("WEBP", "AVIF", "HEIF", "JPEG2000"), 120_000_000
_settings_lock = threading.Lock()


class Frame(NamedTuple):
    """One picture of a file, of which only the header has been read."""

    pixels: int  # How many pixels decoding produces.
    is_8_bit: bool
    decode: Callable[[], Decoded]
    sides: tuple[int, int]  # The height and width of the whole picture, once it is upright.


@contextmanager
def pillow_settings() -> Iterator[None]:
    """Configures Pillow for `frames`. The settings are process-wide, so a lock serializes loads."""
    with _settings_lock, warnings.catch_warnings():
        Image.init()
        warnings.filterwarnings("ignore", module=r"(PIL|pillow_heif|numpy|zipfile|gantrain)\b")
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow raises above twice this, on opening.
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def frames(file: IO[bytes], options: Options) -> Iterator[Frame]:
    """Yields the frames of a file, detecting its format from its content."""
    start = file.read(64)
    file.seek(0)
    formats = [name for name in _FORMATS if name in Image.OPEN]  # Not every build has AVIF.
    # AVIF uses the same container as HEIC, and may be named only among the compatible brands.
    is_avif = b"avi" in start[8 : int.from_bytes(start[:4])]
    try:
        if re.match(rb"II[*+]\0|MM\0[*+]", start):
            yield from _tiff_frames(file, options)
        elif re.match(b"ftyp(he[iv][cxms]|mif1|msf1)", start[4:]) and not is_avif:
            from pillow_heif import HeifImageFile  # Registering it would alter Pillow globally.

            yield from _pillow_frames(HeifImageFile(file), file, options)  # type: ignore[no-untyped-call]
        else:
            yield from _pillow_frames(Image.open(file, formats=formats), file, options)
    except UnidentifiedImageError:
        raise ValueError("not an image in a known format, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels an image") from None


def _pillow_frames(image: Any, file: IO[bytes], options: Options) -> Iterator[Frame]:
    count = image.n_frames if image.format in _ANIMATED else 1
    is_deep_png = image.format == "PNG" and count == 1 and ";16" in str(image.tile)
    stored_bytes = image.height * image.width * len(image.getbands()) * (1 + is_deep_png)
    is_costly = image.format in _COSTLY or count > 1 or options.bands or options.value_range
    most = _MAX_COSTLY_PIXELS if is_costly else MAX_PIXELS
    check_image_size(image.height, image.width, stored_bytes, most)
    if _would_lose_depth(image, file) and not options.lenient:
        raise RefusalError(
            "its colour has over 8 bits, which load only from TIFF or PNG; convert it"
        )
    sides = _upright(image.height, image.width, _orientation(image))
    if options.size and image.format in ("JPEG", "MPO"):
        # JPEG can downscale while decoding. Four times the size leaves enough for antialiasing.
        image.draft(None, (4 * max(options.size),) * 2)
    decode = partial(_decode_16_bit_png, image, file) if is_deep_png else None
    is_8_bit = not is_deep_png and image.mode[0] not in "IF"
    for index in range(count):
        read = decode or partial(_decode, image, index)
        yield Frame(image.height * image.width, is_8_bit, read, sides)


def _upright(height: int, width: int, orientation: Any) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def _would_lose_depth(image: Any, file: IO[bytes]) -> bool:
    """Whether Pillow would cut a PPM or JPEG 2000 file to 8 bits, which it does unless grey."""
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        return bool(image.tile[0].args[-1] > 255)  # The value of white.
    if image.format == "JPEG2000" and image.mode[0] != "I":
        file.seek(0)  # The SIZ marker gives the bits, less one, 42 bytes into the code stream.
        found = re.search(rb"\xff\x4f\xff\x51.{38}(.)", file.read(2**20), re.DOTALL)
        return bool(found and found[1][0] & 0x7F > 7)
    return False


def _decode(image: Any, index: int) -> Decoded:
    if index:
        image.seek(index)
    image.load()
    values = image
    if image.mode[0] in "IF":  # Pillow keeps a 16-bit PGM in 32 bits.
        values = np.atleast_3d(image.convert("I;16") if image.mode == "I" else image)
    return Decoded(values, image.info.get("icc_profile"), _orientation(image))


def _decode_16_bit_png(image: Image.Image, file: IO[bytes]) -> Decoded:
    """Decodes with imagecodecs. Pillow would keep colour's top 8 bits, ruining 12-bit data."""
    import imagecodecs

    file.seek(0)
    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    return Decoded(values, image.info.get("icc_profile"), _orientation(image))


def _orientation(image: Image.Image) -> Any:
    with suppress(Exception):  # Viewers, too, show a picture with damaged EXIF as it is stored.
        # PNG's own `getexif` would decode the picture.
        return int(Image.Image.getexif(image)[ExifTags.Base.Orientation])
    return None


def _tiff_frames(file: IO[bytes], options: Options) -> Iterator[Frame]:
    import tifffile

    tiff: Any = tifffile.TiffFile(file, name="picture")  # Closing `file` is enough.
    if (tiff.imagej_metadata or {}).get("images", 0) > len(tiff.pages):
        raise ValueError("an ImageJ stack that lists only some of its pages; save it as a sequence")
    if not options.lenient and (frame := _pages_as_bands(tiff, options)):
        yield frame
        return
    for page in (page.aspage() for page in tiff.pages):
        if page.is_reduced or page.is_mask:
            continue
        _, depth, height, width, _ = page.shaped
        if page.dtype is None or page.dtype.kind not in "buif" or depth > 1:
            raise ValueError("its pages are volumes, or their samples are not real numbers")
        check_image_size(height, width, page.nbytes)
        sides = _upright(height, width, page.tags.valueof("Orientation"))
        # tifffile returns raw values, so Pillow decodes palette, CMYK, YCbCr and Lab to colours.
        if page.photometric > tifffile.PHOTOMETRIC.RGB or np.max(page.bitspersample) < 8:
            yield Frame(
                height * width, True, partial(_decode_tiff_colours, file, page.index), sides
            )
        else:
            yield Frame(
                page.size, page.dtype == np.uint8, partial(_decode_tiff_values, page), sides
            )


def _pages_as_bands(tiff: Any, options: Options) -> Frame | None:
    """Returns one frame whose bands are the TIFF's pages, or `None` if each page is a picture.

    By default, tifffile writes any 3-D array other than RGB as grey pages. Such a file is read as
    one picture if its pages are too narrow to be pictures, or if `bands` has an index above 0.
    """
    if not tiff.is_shaped or len(tiff.series) > 1 or tiff.pages.first.ndim != 2:
        return None
    if len(shape := (array := tiff.series[0]).shape) != 3 or len(tiff.pages) == 1:
        return None
    is_narrow = shape[2] < min(16, *shape[:2])
    if array.dtype.kind not in "buif" or not (is_narrow or any(options.bands or ())):
        return None
    axis = 0 if shape[0] < shape[2] else 2
    height, width = shape[:2] if axis else shape[1:]
    check_image_size(height, width, array.nbytes)

    def decode() -> Decoded:
        return Decoded(np.moveaxis(array.asarray(maxworkers=1), axis, 2), may_have_alpha=False)

    return Frame(array.size, array.dtype == np.uint8, decode, (height, width))


def _decode_tiff_colours(file: IO[bytes], index: int) -> Decoded:
    return _decode(Image.open(file, formats=["TIFF"]), index)  # Pillow applies the orientation.


def _decode_tiff_values(page: Any) -> Decoded:
    planes = page.asarray(squeeze=False, maxworkers=1, buffersize=2**24)[:, 0]
    extra = page.extrasamples[:1]  # 0 is a band, 1 premultiplied alpha, and 2 plain alpha.
    return Decoded(
        planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0),
        page.iccprofile,
        page.tags.valueof("Orientation"),
        may_have_alpha=extra != (0,),
        premultiplied=extra == (1,),
        white_is_zero=page.tags.valueof("PhotometricInterpretation") == 0,
    )
