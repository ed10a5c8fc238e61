"""Converts stored values to 8-bit sRGB: selects bands, rescales, removes alpha and resizes."""

import functools
import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps

from gantrain.data._image_set import Options, Pixels, RefusalError

Range = tuple[float, float]  # The values of black and white.
BYTES: Range = (0, 255)
Measured = tuple[np.dtype[Any], NDArray[np.float64]]  # What `measure` returns.
_SLACK = 1e-3  # Tolerance for floating-point rounding.
_PIECE_BYTES = 2**22


class Decoded(NamedTuple):
    """A picture as its file stores it."""

    values: Any  # An 8-bit Pillow image, or an array `[height, width, bands]`.
    profile: bytes | None = None
    orientation: Any = None  # As in EXIF.
    may_have_alpha: bool = True  # Whether a second or fourth band can be transparency.
    premultiplied: bool = False
    white_is_zero: bool = False


def pieces(array: NDArray[Any]) -> list[slice]:
    """Returns slices of the first axis of a few megabytes each, to keep temporary copies small."""
    step = max(1, _PIECE_BYTES // array[:1].nbytes)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def picked_bands(count: int, options: Options, may_have_alpha: bool = True) -> list[int]:
    """Returns which of `count` stored channels to load."""
    if options.bands and max(options.bands) >= count:
        raise RefusalError(f"it has {count} bands, so `bands` must be from 0 to {count - 1}")
    if not options.bands and count not in ((1, 2, 3, 4) if may_have_alpha else (1, 3)):
        raise RefusalError(
            f"it has {count} bands, but an image has 1 or 3 channels; set `bands` to those to "
            f"load, such as {'0,1,2' if count > 3 else '0'}"
        )
    return list(options.bands or range(count))


def measure(images: NDArray[Any], bands: list[int]) -> Measured:
    """Returns the dtype, and a row for each image: minimum, maximum, and maximum without alpha."""
    lows = np.array([images[..., band].min(axis=(1, 2)) for band in bands], float)
    highs = np.array([images[..., band].max(axis=(1, 2)) for band in bands], float)
    colours = highs[: 1 if len(bands) < 3 else 3]
    return images.dtype, np.column_stack([lows.min(0), highs.max(0), colours.max(0)])


def find_scale(measured: list[Measured], options: Options) -> Range:
    """Returns the values of black and white, given the extremes of all a source's images.

    A standard range is chosen only if the values span enough of it, or the images would load dark.
    """
    types, rows = zip(*measured, strict=True)
    lows, highs, peaks = np.concatenate(rows).T
    low, high, dtype, strict = lows.min(), highs.max(), types[0], not options.lenient
    if np.isnan(high):
        raise ValueError("it has NaN values; replace them, as `np.nan_to_num` does")
    if options.value_range:
        return options.value_range
    is_float = dtype.kind == "f"
    problem = f"its {dtype.name} values run from {low:g} to {high:g}, which is no standard range"
    if len({(x.kind == "f", x.kind == "b", x.name == "uint16") for x in types}) > 1:
        problem = (
            f"it mixes the types {sorted({x.name for x in types})}, which have different scales"
        )
    elif low >= -_SLACK and high <= 1 + _SLACK:
        if not (strict and 0 < high < 1 / 32):
            return 0, 1
    elif is_float and -1 - _SLACK <= low < -0.5 and high <= 1 + _SLACK:
        return -1, 1
    elif is_float and strict and high >= 32 and ((lows < highs) & (highs <= 1 + _SLACK)).any():
        problem = f"some images stay under 1 and others reach {high:g}"
    elif low >= -_SLACK and high <= 255 + _SLACK:
        if high >= 32 or dtype == np.uint8 or not (strict or is_float):
            return BYTES
    elif dtype.name == "uint16":
        # Use the median of the images' maxima, since one hot pixel says nothing of the bit depth.
        if not (strict and peaks.any()) or (peak := np.median(peaks[peaks > 0])) >= 2**14:
            return 0, 65535
        problem = f"half of its 16-bit images stay under {peak + 1:.0f}, so they would load dark"
    raise ValueError(
        f"{problem}; set `value_range` to the values of black and white, such as 0,4095 for 12 bits"
    )


def to_8_bits(values: NDArray[Any], scale: Range) -> Pixels:
    """Maps `[..., channels]` from `scale` to uint8. A uint8 alpha above 1 is left unscaled."""
    if values.dtype == np.uint8 and scale == BYTES:
        return values
    black, white = scale
    scaled = (values.astype(np.float64).clip(black, white) - black) * (255 / (white - black))
    pixels: Pixels = scaled.round().astype(np.uint8)
    if values.dtype == np.uint8 and values.shape[-1] in (2, 4) and values[..., -1].max() > 1:
        pixels[..., -1] = values[..., -1]
    return pixels


def render(decode: Callable[[], Decoded], scale: Range, options: Options) -> Pixels:
    """Returns a picture upright, composited on white and resized, with one channel if it is grey.

    It calls `decode` itself so that it can free each copy early: one may take a gigabyte.
    """
    decoded = decode()
    image, orientation = _as_8_bit_image(decoded, scale, options), decoded.orientation
    has_own_colours = not options.bands or list(options.bands[:3]) == [0, 1, 2]
    profile = decoded.profile if has_own_colours else None
    del decoded
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    is_plain = image.getcolors(1) is not None
    image = _in_srgb(image, profile)
    if alpha:
        image.paste("white", mask=ImageOps.invert(alpha))
        if not (is_plain or options.bands or options.lenient):
            _check_alpha(image, np.array(alpha.histogram()))
        del alpha
    image.info = {}  # The file's own EXIF data may be damaged, or have been applied already.
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    if options.half is not None:
        left = options.half * (image.width - image.width // 2)
        image = image.crop((left, 0, left + image.width // 2, image.height))
    if options.size:
        image = ImageOps.fit(image, options.size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image.getchannel(0) if _is_grey(image) else image))


def _as_8_bit_image(decoded: Decoded, scale: Range, options: Options) -> Image.Image:
    """Returns the chosen bands, scaled to 8 bits."""
    if isinstance(values := decoded.values, Image.Image):
        if scale == BYTES and not options.bands:
            return values
        values = np.dstack([np.asarray(band) for band in values.convert("RGBA").split()])
    bands = picked_bands(values.shape[2], options, decoded.may_have_alpha)
    pixels = np.empty((*values.shape[:2], len(bands)), np.uint8)
    for rows in pieces(values):
        pixels[rows] = to_8_bits(values[rows][..., bands], scale)
    del values
    if decoded.white_is_zero:
        pixels[..., 0] = 255 - pixels[..., 0]
    mode = ("L", "LA", "RGB", "RGBA")[len(bands) - 1]
    stored = mode.replace("A", "a") if decoded.premultiplied else mode
    image = Image.frombytes(stored, pixels.shape[1::-1], pixels.data)
    del pixels
    return image.convert(mode)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Returns a grey or sRGB copy. An unusable ICC profile is ignored, as image viewers do."""
    stored = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    transform = _transform(profile, image.mode == "CMYK") if profile else None
    if not transform or image.mode in ("1", "LAB"):  # Pillow converts Lab itself.
        return stored
    is_grey = _is_grey(stored)
    if transform.input_mode == "L" and not is_grey:
        return stored
    del stored
    result = transform.apply(image.convert(transform.input_mode))
    return result.getchannel("G") if is_grey else result  # Rounding would tint grey.


@functools.lru_cache(maxsize=8)
def _transform(content: bytes, is_cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, UnicodeError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = "CMYK" if is_cmyk else "L" if profile.profile.xcolor_space == "GRAY" else "RGB"
        # NOCACHE lets threads share the transform. Optimizing a grey transform loses dark shades.
        flags = ImageCms.Flags.NOCACHE | (ImageCms.Flags.NOOPTIMIZE if mode == "L" else 0)
        srgb = ImageCms.createProfile("sRGB")
        found = ImageCms.buildTransform(profile, srgb, mode, "RGB", flags=ImageCms.Flags(flags))
        # sRGB profiles differ only by rounding, so skip a transform that moves no value by over 1.
        colours = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T.astype(np.uint8)
        probe = Image.fromarray(colours).convert(mode)
        if is_cmyk or np.abs(np.asarray(found.apply(probe), int) - probe.convert("RGB")).max() > 1:
            return found
    return None


def _is_grey(image: Image.Image) -> bool:
    first, others = image.getchannel(0), map(image.getchannel, image.getbands()[1:])
    return not any(ImageChops.difference(first, other).getbbox() for other in others)


def _check_alpha(on_white: Image.Image, histogram: NDArray[Any]) -> None:
    """Raises if the last channel, whose `histogram` is given, does not look like an alpha mask."""
    if histogram[:255].any() and np.min(on_white.getextrema()) >= 250:
        cause = "makes it blank on a white background"
    elif np.count_nonzero(histogram) > 1 and histogram[1:255].sum() > 0.9 * histogram.sum():
        cause = "is hardly anywhere clear or opaque, so it may be a band such as infrared"
    else:
        return
    raise RefusalError(
        f"its last channel, read as transparency (alpha), {cause}; set `bands` to 3 to load that "
        "channel alone, to 0,1,2 to drop it, or to 0,1,2,3 to put the pictures on white (in a TIFF "
        "or an array of two channels: 1, 0, or 0,1)"
    )
