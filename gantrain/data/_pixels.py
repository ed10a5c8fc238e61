"""One image: from a file, or from numbers of any type, to 8 bits at the size asked for."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gantrain._base.images import to_uint8
from gantrain.data._image_set import MAX_PIXELS, Pixels, Size

# Not all that Pillow knows: it would hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "TGA")


def decode(file: IO[bytes], size: Size | None) -> Pixels:
    """Returns the upright image in `file`, `[height, width, 1]` if it is grey, else `[..., 3]`."""
    with _opened(file) as image:
        if size:
            # JPEG can skip detail as it decodes. Four times the size leaves plenty to filter.
            image.draft(None, (4 * max(size),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        pixels = fit(_eight_bits(image), size)
    grey = pixels[..., :1]
    return grey if (pixels == grey).all() else pixels


def fit(image: Image.Image, size: Size | None) -> Pixels:
    """Puts `image` on white, scales it to cover `size` and keeps the centre."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert(mode)
    if size:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))


def black_and_white(dtype: np.dtype[Any], low: float, high: float) -> tuple[int, int]:
    """Returns the values of black and white in data that runs from `low` to `high`.

    Floats must fill a good part of a scale to be taken for it. Otherwise standardised data, or
    [0, 1] with some overshoot, would turn grey or black in silence.
    """
    slack = 1e-3
    if dtype.kind == "f":
        if -slack <= low and high <= 1 + slack:
            return 0, 1
        if -1 - slack <= low < -0.5 and high <= 1 + slack:
            return -1, 1
        if -slack <= low and 32 <= high <= 255 + slack:
            return 0, 255
    elif low >= 0 and high <= 1:
        return 0, 1
    elif low >= 0 and high <= 255:
        return 0, 255
    elif dtype.kind == "u" and dtype.itemsize == 2:
        return 0, 65535
    raise ValueError(
        f"{dtype.name} values run from {low:g} to {high:g}, but pixels must be integers in "
        "[0, 255], or floats that span [0, 1], [-1, 1] or [0, 255]"
    )


def _eight_bits(image: Image.Image) -> Image.Image:
    """Rescales deep grey images, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        pixels = to_uint8(values, (0, 65535))
    else:
        pixels = to_uint8(values, black_and_white(values.dtype, values.min(), values.max()))
    if "transparency" in image.info:
        pixels[values == image.info["transparency"]] = 255
    return Image.fromarray(pixels)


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
        raise ValueError(f"not an image in a known format ({', '.join(formats)})") from None
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels an image") from None
    finally:
        Image.MAX_IMAGE_PIXELS = setting
