"""The frames of an image file, by way of Pillow, tifffile and pillow-heif."""

import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gantrain.data._image_set import MAX_PIXELS, Size
from gantrain.data._pixels import Decoded

MAX_DECODER_BYTES = 3_600_000_000  # For one picture, which keeps all of loading under 4 GB.

# Not all that Pillow knows: it would hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "PPM", "JPEG2000", "TGA")
_ANIMATED = ("PNG", "WEBP", "AVIF", "GIF")  # Further pictures in JPEG and HEIC are no frames.
# The memory that a pixel takes at the worst moment, where that is more than in a plain picture.
_BYTES_A_PIXEL = {"WEBP": 24, "AVIF": 28, "HEIF": 25, "JPEG2000": 30, "animation": 24}
_settings_lock = threading.Lock()


class Frame(NamedTuple):
    """One picture of a file, of which only the header has been read."""

    memory: float  # About what decoding it takes, in bytes.
    dtype: Any
    decode: Callable[[], Decoded]

    @property
    def is_8_bit(self) -> bool:
        return bool(self.dtype == np.uint8)


@contextmanager
def pillow_settings() -> Iterator[None]:
    """Sets Pillow up for `frames`. Its settings are the process's, so loads take turns."""
    with _settings_lock, warnings.catch_warnings():
        Image.init()
        warnings.filterwarnings("ignore", module=r"(PIL|pillow_heif|numpy|zipfile|gantrain)\b")
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses from twice this, at the header.
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def frames(file: IO[bytes], size: Size | None) -> Iterator[Frame]:
    """Yields the frames of a file, which is known by its content. `size` is the detail needed."""
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    formats = [name for name in _FORMATS if name in Image.OPEN]  # Not every build has AVIF.
    try:
        if re.match(rb"II[*+]\0|MM\0[*+]", start):
            yield from _tiff_frames(file, length)
        elif _is_heif(start):
            from pillow_heif import HeifImageFile  # Not registered: that would change Pillow.

            image = HeifImageFile(file)  # type: ignore[no-untyped-call]
            yield from _pillow_frames(image, file, length, None)  # Its draft is a thumbnail.
        else:
            yield from _pillow_frames(Image.open(file, formats=formats), file, length, size)
    except UnidentifiedImageError:
        known = ", ".join([*formats, "TIFF", "HEIC"])
        raise ValueError(
            f"not an image in a known format ({known}), or its header is damaged"
        ) from None
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels an image") from None


def _is_heif(start: bytes) -> bool:
    """AVIF has the same container, and may name itself only among the file's later brands."""
    brands = start[8 : int.from_bytes(start[:4])]
    return bool(re.match(b"ftyp(he[iv][cxms]|mif1|msf1)", start[4:])) and b"avi" not in brands


def _checked_memory(height: int, width: int, needed: float) -> float:
    """Returns all the bytes needed for a picture, unless it is past a limit."""
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    needed += 128 * (height + width)  # Each row has a pointer, and is converted whole.
    if needed > MAX_DECODER_BYTES:
        raise ValueError(
            f"this kind of file would take {needed / 1e9:.1f} GB of memory to decode, over the "
            f"limit of {MAX_DECODER_BYTES / 1e9} GB; save it as an 8-bit PNG, or smaller"
        )
    return needed


def _pillow_frames(image: Any, file: IO[bytes], length: int, size: Size | None) -> Iterator[Frame]:
    count = image.n_frames if image.format in _ANIMATED else 1
    pixels = image.width * image.height
    each = _BYTES_A_PIXEL.get(image.format, _BYTES_A_PIXEL["animation"] if count > 1 else 8)
    memory = _checked_memory(image.height, image.width, each * pixels + length)
    if image.format == "PNG" and count == 1 and ";16" in str(image.tile):
        yield Frame(memory, np.uint16, partial(_decode_16_bit_png, image, file))
        return
    if size:  # JPEG can skip detail as it decodes. Four times the size leaves plenty to filter.
        image.draft(None, (4 * max(size),) * 2)
    dtype = {"I": np.uint16, "F": np.float32}.get(image.mode[0], np.uint8)
    for index in range(count):
        yield Frame(memory, dtype, partial(_decode, image, index))


def _decode(image: Any, index: int) -> Decoded:
    if index:
        image.seek(index)
    image.load()
    values = image
    if image.mode[0] in "IF":  # Pillow keeps a 16-bit PGM in 32 bits.
        values = np.atleast_3d(image.convert("I;16") if image.mode == "I" else image)
    return Decoded(values, image.info.get("icc_profile"), _orientation(image))


def _decode_16_bit_png(image: Image.Image, file: IO[bytes]) -> Decoded:
    """Pillow would cut colour to its upper 8 bits, and so lose most of a 12-bit picture."""
    import imagecodecs

    file.seek(0)
    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    return Decoded(values, image.info.get("icc_profile"), _orientation(image))


def _orientation(image: Image.Image) -> Any:
    with suppress(Exception):  # Viewers, too, show a picture with damaged EXIF as it is stored.
        # PNG's own `getexif` would decode the picture.
        return int(Image.Image.getexif(image)[ExifTags.Base.Orientation])
    return None


def _tiff_frames(file: IO[bytes], length: int) -> Iterator[Frame]:
    import tifffile

    tiff: Any = tifffile.TiffFile(file, name="picture")  # Closing `file` is enough.
    if (tiff.imagej_metadata or {}).get("images", 0) > len(tiff.pages):
        raise ValueError("an ImageJ stack that lists only some of its pages; save it as a sequence")
    pages = (page.aspage() for page in tiff.pages)
    found = False
    for page in (page for page in pages if not page.is_reduced and not page.is_mask):
        found, (_, depth, height, width, _) = True, page.shaped
        if page.dtype is None or page.dtype.kind not in "buif":
            raise ValueError("its samples are not real numbers of a type that can be read")
        # tifffile gives stored values, and Pillow the colours of a palette, CMYK, YCbCr or Lab.
        if page.photometric > tifffile.PHOTOMETRIC.RGB or np.max(page.bitspersample) < 8:
            memory = _checked_memory(height, width, 12 * height * width + length)
            yield Frame(memory, np.uint8, partial(_decode_tiff_colours, file, page.index))
            continue
        # A strip or tile is held packed, unpacked and reordered. Then comes the 8-bit picture.
        segment = 0 if page.is_contiguous else math.prod(page.chunks) * page.dtype.itemsize
        memory = _checked_memory(height, width, page.nbytes + max(3 * segment, 4 * height * width))
        if depth > 1:
            raise ValueError(f"a volume of {depth} slices in one page; save it as a stack of pages")
        yield Frame(memory, page.dtype, partial(_decode_tiff_values, page))
    if not found:
        raise ValueError("a TIFF that is damaged, or has only thumbnails, as a camera's raw file")


def _decode_tiff_colours(file: IO[bytes], index: int) -> Decoded:
    return _decode(Image.open(file, formats=["TIFF"]), index)  # Pillow turns it as it loads.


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
