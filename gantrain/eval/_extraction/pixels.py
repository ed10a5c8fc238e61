"""Bringing images from their declared pixel range to what an extractor takes."""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.images import to_uint8
from gantrain.eval._numerics.checks import Array

PixelRange = tuple[float, float]


def as_range(name: str, value: Any) -> PixelRange | None:
    if value is None:
        return None
    if np.shape(value) != (2,) or not -np.inf < value[0] < value[1] < np.inf:
        raise ValueError(f"`{name}` must be (black, white), such as (-1, 1); got {value!r}.")
    return float(value[0]), float(value[1])


def to_levels(images: Array, declared: PixelRange, name: str, option: str) -> Array:
    """Whole numbers from 0 to 255, as in an image file, whatever range the images came in."""
    black, white = declared
    low, high = float(images.min()), float(images.max())
    found = f"`{name}` has values from {low:.4g} to {high:.4g}, and `{option}` is {declared}."
    # Resizing and half precision overshoot a little.
    slack = 0.01 * (white - black)
    if low < black - slack or high > white + slack:
        raise ValueError(
            f"Pixels must lie in their declared range; {found} Declare the true range, or clip "
            "the output of a generator that has no bound."
        )
    return to_uint8(images, declared).astype(np.float32)


def fit(levels: Array, size: tuple[int, int] | None, channels: int | None, name: str) -> Array:
    """The images at `size`, uncropped, with grey repeated to `channels`."""
    if size is None and channels is None:
        return levels
    images = levels[..., np.newaxis] if levels.ndim == 3 else levels
    if images.ndim != 4 or (channels and images.shape[-1] not in (1, channels)):
        allowed = " or ".join(map(str, sorted({1, channels}))) if channels else "channels"
        raise ValueError(
            f"`{name}` must be images [n, height, width, {allowed}] for this extractor; got a "
            f"batch of shape {list(levels.shape)}. Convert them, or choose another extractor."
        )
    if size and images.shape[1:3] != size:
        images = tf.image.resize(images, size, "bicubic", antialias=True).numpy().clip(0, 255)
    return images.repeat(channels // images.shape[-1], axis=-1) if channels else images
