"""Embedded colour profiles, applied to give sRGB."""

import functools
import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageCms

from gantrain.data._pixels import is_grey

Convert = Callable[[Image.Image], Image.Image]

_SPACES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}


def to_srgb(image: Image.Image) -> Convert | None:
    """Returns what converts any 8-bit part of `image`, or `None` if its colours stay.

    Raises:
        ValueError: If its profile cannot be used.
    """
    profile = image.info.get("icc_profile", b"")
    # Pillow converts Lab itself, and black and white have nothing to correct.
    if profile == b"" or image.mode in ("1", "LAB"):
        return None
    if not isinstance(profile, bytes):  # Pillow gives None for one that it could not unpack.
        raise ValueError("it is damaged")
    grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    try:
        return _converter(profile, "L" if grey else "CMYK" if image.mode == "CMYK" else "RGB")
    except (OSError, UnicodeError, ImageCms.PyCMSError):
        raise ValueError("it is damaged") from None


@functools.lru_cache(maxsize=8)
def _converter(content: bytes, mode: str) -> Convert | None:
    profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
    name = profile.profile.xcolor_space
    space = _SPACES.get(name)
    if space is None or (space == "CMYK") != (mode == "CMYK"):
        raise ValueError(f"it is for {name.strip()} pixels, and the picture's are {mode}")

    def transform(flags: ImageCms.Flags) -> Convert:
        return ImageCms.buildTransform(
            profile, ImageCms.createProfile("sRGB"), space, "RGB", flags=flags
        ).apply

    convert: Convert
    if "L" in (mode, space):
        # One curve serves all channels.
        ramp = Image.frombytes("L", (256, 1), bytes(range(256))).convert(space)
        curve = list(transform(ImageCms.Flags.NOOPTIMIZE)(ramp).getchannel("G").tobytes())
        convert = functools.partial(Image.Image.point, lut=curve * len(mode))
    else:
        convert = transform(ImageCms.Flags.NOCACHE)  # Threads share it, so it keeps no state.
    return None if _changes_nothing(convert, mode) else functools.partial(_apply, convert, mode)


def _changes_nothing(convert: Convert, mode: str) -> bool:
    """The many profiles of sRGB itself differ by rounding, which is not worth the time."""
    colours = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T.astype(np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    return mode != "CMYK" and np.abs(np.asarray(convert(probe), int) - probe).max() <= 1


def _apply(convert: Convert, mode: str, image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
    stored = image if image.mode == mode else image.convert(mode)
    result = convert(stored)
    if mode == "RGB" and is_grey(np.asarray(stored)):  # Rounding would tint it.
        result = result.getchannel("G").convert("RGB")  # Other parts may be in colour.
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result
