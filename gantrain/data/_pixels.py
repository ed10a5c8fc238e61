"""A decoded picture as 8-bit sRGB, upright, on white and at the size asked for."""

import functools
import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from gantrain.data._image_set import Options, Pixels
from gantrain.data._scale import BYTES, Range, picked_bands, to_8_bits

STRIP_PIXELS = 2**21  # A picture is converted in strips, since that takes several copies.


class Decoded(NamedTuple):
    """A picture as its file stores it."""

    values: Any  # An 8-bit Pillow image, or an array `[height, width, bands]`.
    profile: bytes | None = None
    orientation: Any = None  # As in EXIF.
    may_have_alpha: bool = True  # Whether a second or fourth band can be transparency.
    premultiplied: bool = False
    white_is_zero: bool = False


def render(
    decode: Callable[[], Decoded], scale: Range, options: Options
) -> tuple[Pixels, str | None]:
    """Returns the pixels, with one channel if they are grey, and any doubt for `check_alpha`.

    It calls `decode` itself, so that it can free the stored values, which may take gigabytes.
    """
    image, doubt = _on_white(decode(), scale, options)
    ImageOps.exif_transpose(image, in_place=True)
    if options.size:
        image = ImageOps.fit(image, options.size[::-1], Image.Resampling.LANCZOS)
    pixels = np.atleast_3d(np.asarray(image))
    return pixels[..., :1] if _is_grey(pixels) else pixels, doubt


def _on_white(decoded: Decoded, scale: Range, options: Options) -> tuple[Image.Image, str | None]:
    values = decoded.values
    width, height = values.size if isinstance(values, Image.Image) else values.shape[1::-1]
    rows = max(STRIP_PIXELS // width, 1)
    canvas, alphas, varies = None, np.zeros(256, int), False
    for top in range(0, height, rows):
        strip = _strip(decoded, top, min(top + rows, height), scale, options)
        mode, alpha = "L" if strip.mode in ("1", "L", "LA") else "RGB", None
        if strip.has_transparency_data:
            strip = strip.convert("RGBA")
            alpha = strip.getchannel("A")
            alphas += alpha.histogram()
            varies = varies or strip.getcolors(1) is None
        if decoded.profile and (not options.bands or list(options.bands[:3]) == [0, 1, 2]):
            strip = _to_srgb(strip, decoded.profile)
        canvas = canvas or Image.new(mode, (width, height), "white")
        canvas.paste(strip.convert(mode), (0, top), alpha)
    assert canvas
    if decoded.orientation:
        canvas.getexif()[ExifTags.Base.Orientation] = decoded.orientation
    if varies and alphas[:255].any() and np.min(canvas.getextrema()) >= 250:
        return canvas, "blank"
    is_band = np.count_nonzero(alphas) > 1 and 2 * (alphas[0] + alphas[255]) < alphas.sum()
    return canvas, "band" if is_band and getattr(values, "mode", "") != "P" else None


def _strip(decoded: Decoded, top: int, bottom: int, scale: Range, options: Options) -> Image.Image:
    """Returns some rows, with the chosen bands in 8 bits."""
    if isinstance(image := decoded.values, Image.Image):
        strip = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        if scale == BYTES and not options.bands:
            return strip
        values = np.asarray(strip.convert("RGBA"))
    else:
        values = image[top:bottom]
    bands = picked_bands(values.shape[2], options, decoded.may_have_alpha)
    pixels = to_8_bits(values[..., bands], scale)
    if decoded.white_is_zero:
        pixels[..., 0] = 255 - pixels[..., 0]
    mode = ("L", "LA", "RGB", "RGBA")[len(bands) - 1]
    stored = mode.replace("A", "a") if decoded.premultiplied else mode
    return Image.frombytes(stored, pixels.shape[1::-1], pixels.tobytes()).convert(mode)


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Viewers, too, show the stored colours if the profile is damaged or is for other pixels."""
    transform = _transform(profile, image.mode == "CMYK")
    if not transform or image.mode in ("1", "LAB"):  # Pillow converts Lab itself.
        return image
    stored = np.atleast_3d(np.asarray(image.convert("RGB")))
    if transform.input_mode == "L" and not _is_grey(stored):
        return image
    result = transform.apply(image.convert(transform.input_mode))
    return result.getchannel("G") if _is_grey(stored) else result  # Rounding would tint grey.


@functools.lru_cache(maxsize=8)
def _transform(content: bytes, is_cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, UnicodeError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = "CMYK" if is_cmyk else "L" if profile.profile.xcolor_space == "GRAY" else "RGB"
        # Threads share it, so it keeps no cache. The optimized form for grey loses dark shades.
        flags = ImageCms.Flags.NOCACHE | (ImageCms.Flags.NOOPTIMIZE if mode == "L" else 0)
        srgb = ImageCms.createProfile("sRGB")
        found = ImageCms.buildTransform(profile, srgb, mode, "RGB", flags=ImageCms.Flags(flags))
        # The many profiles of sRGB itself differ by rounding, which is not worth the time.
        colours = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T.astype(np.uint8)
        probe = Image.fromarray(colours).convert(mode)
        if is_cmyk or np.abs(np.asarray(found.apply(probe), int) - probe.convert("RGB")).max() > 1:
            return found
    return None


def _is_grey(pixels: Pixels) -> bool:
    """Whether all channels are alike. The first row settles it for most pictures."""
    return all((part[..., 1:] == part[..., :1]).all() for part in (pixels[:1], pixels))


def check_alpha(source: str, doubts: dict[str, str], count: int, options: Options) -> None:
    """Refuses a source of `count` pictures whose last channel is not just a cut-out."""
    if options.bands or options.lenient:
        return
    if blank := [name for name, doubt in doubts.items() if doubt == "blank"]:
        cause = f"makes {blank[0]} blank on a white background"
    elif 2 * len(doubts) > count:
        cause = "is mostly neither clear nor opaque, so it may be a band such as infrared"
    else:
        return
    raise ValueError(
        f"{source}: the last channel, read as transparency (alpha), {cause}; set `bands` to 3 to "
        "load that channel alone, to 0,1,2 to drop it, or to 0,1,2,3 to put the pictures on white "
        "(in a TIFF or an array of two channels: 1, 0, or 0,1)"
    )
