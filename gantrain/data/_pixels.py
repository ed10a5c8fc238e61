"""Pixels of any type and size, as 8 bits at the size asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from gantrain._base.checks import warn
from gantrain.data._image_set import Pixels, Size


def fit(image: Image.Image, size: Size | None) -> Pixels:
    """Puts `image` on white, scales it to cover `size` and keeps the centre."""
    image = on_white(image)
    if size:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image))


def on_white(image: Image.Image) -> Image.Image:
    """Returns `image` as grey or RGB, with white where it was transparent."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def is_grey(pixels: Pixels) -> bool:
    """Whether all channels are alike. The first row settles it for most pictures."""
    return all((part == part[..., :1]).all() for part in (pixels[:1], pixels))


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


def are_dark(peaks: Sequence[int]) -> bool:
    """Whether most 16-bit images, given each one's brightest loaded pixel, use 14 bits or fewer."""
    return 2 * sum(int(peak) <= 64 for peak in peaks) > len(peaks)


def warn_of_dark(name: str) -> None:
    # They are not rescaled: nothing tells a 12-bit scan from a dark 16-bit one.
    warn(
        f"the 16-bit images in {name} load nearly black, since white is 65,535 and most stay "
        "under a quarter of that; if they have 10, 12 or 14 bits, multiply them by 64, 16 or 4"
    )
