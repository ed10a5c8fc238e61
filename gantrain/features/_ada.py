"""The geometric and colour transforms of StyleGAN2-ADA. Karras et al. 2020.

The random transforms of each kind are composed into one matrix per image. The output is linear in
the images, so it has derivatives of any order.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gantrain.features._checks import known_size

_LUMA = np.full([3, 3], 1 / 3, np.float32)  # Projects a colour on the grey axis.
_CROSS = np.cross(np.eye(3), np.ones(3) / math.sqrt(3)).astype(np.float32)
_EYE = np.eye(3, dtype=np.float32)


class Ada(NamedTuple):
    """Applies each transform of the chosen kinds to each image with the chance `probability`."""

    geometry: bool = True
    color: bool = True

    def __call__(self, images: tf.Tensor, seed: tf.Tensor, probability: Any = 1.0) -> tf.Tensor:
        if images.shape[3] not in (1, 3):
            raise ValueError(
                f'"ada" needs images with 1 or 3 channels, not the shape {images.shape}.'
            )
        size = [known_size("images", images.shape, axis) for axis in (1, 2)]
        draws = _Draws(seed, tf.shape(images)[0], tf.cast(probability, tf.float32))
        x = tf.cast(images, tf.float32)
        x = warp(x, _geometry(draws, *size)) if self.geometry else x
        return tf.cast(_recoloured(x, draws) if self.color else x, images.dtype)


class _Draws:
    """Draws `[batch]` random parameters, which are 0 for the images that skip a transform."""

    def __init__(self, seed: tf.Tensor, batch: tf.Tensor, probability: tf.Tensor) -> None:
        first, second = tf.unstack(tf.random.split(seed))
        self._uniform = tf.unstack(tf.random.stateless_uniform([21, batch], first))
        self._normal = tf.unstack(tf.random.stateless_normal([7, batch], second))
        self.probability = probability

    def chosen(self, probability: Any = None) -> tf.Tensor:
        limit = self.probability if probability is None else probability
        return tf.cast(self._uniform.pop() < limit, tf.float32)

    def uniform(self, low: float, high: float, chosen: Any = None) -> tf.Tensor:
        chosen = self.chosen() if chosen is None else chosen
        return chosen * (low + (high - low) * self._uniform.pop())

    def normal(self, deviation: float, chosen: Any = None) -> tf.Tensor:
        return (self.chosen() if chosen is None else chosen) * deviation * self._normal.pop()


def _geometry(draws: _Draws, height: int, width: int) -> tf.Tensor:
    """Returns `[batch, 3, 3]` matrices from output to input pixels (y, x, 1), about the centre."""

    def matrix(yy: Any = 1, yx: Any = 0, y: Any = 0, xy: Any = 0, xx: Any = 1, x: Any = 0) -> Any:
        entries = [entry + zeros for entry in (yy, yx, y, xy, xx, x, 0, 0, 1)]
        return tf.reshape(tf.stack(entries, 1), [-1, 3, 3])

    def turn(cosine: tf.Tensor, sine: tf.Tensor) -> Any:
        return matrix(yy=cosine, yx=-sine, xy=sine, xx=cosine)

    def rotation() -> Any:
        # There is one rotation before the anisotropic scaling and one after. Each has the chance 1
        # - √(1 - p), so that at least one is applied with the chance p.
        angle = draws.uniform(-math.pi, math.pi, draws.chosen(1 - tf.sqrt(1 - draws.probability)))
        return turn(tf.cos(angle), tf.sin(angle))

    flip = 1 - 2 * tf.floor(draws.uniform(0, 2))
    zeros = tf.zeros_like(flip)
    quarters = tf.floor(draws.uniform(0, 4)) * (math.pi / 2)
    chosen = draws.chosen()
    y, x = (tf.round(draws.uniform(-side / 8, side / 8, chosen)) for side in (height, width))
    scale, stretch = 2 ** draws.normal(0.2), 2 ** draws.normal(0.2)
    chosen = draws.chosen()
    fine_y, fine_x = (draws.normal(side / 8, chosen) for side in (height, width))
    return (
        matrix(xx=flip)
        @ turn(tf.round(tf.cos(quarters)), tf.round(tf.sin(quarters)))
        @ matrix(yy=scale, xx=scale, y=y, x=x)
        @ rotation()
        @ matrix(yy=stretch, xx=1 / stretch)
        @ rotation()
        @ matrix(y=fine_y, x=fine_x)
    )


def warp(images: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    """Warps each image by its affine matrix, which maps output pixels to input pixels."""
    height, width = images.shape[1:3]
    centre = np.array([height - 1, width - 1], np.float32)[:, None] / 2
    pixels = np.vstack(
        [np.indices([height, width]).reshape(2, -1) - centre, np.ones(height * width)]
    )
    return resample(images, matrices[:, :2] @ pixels.astype(np.float32) + centre)


def resample(images: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Samples images at the (row, column) `places`, `[batch, 2, pixels]`, with reflected edges.

    Bilinear interpolation alone would blur, and a generator could learn that blur. So the images
    are first upsampled 2x with a Lanczos filter. A shift by whole pixels stays exact.
    """
    height, width, channels = images.shape[1:]
    fine = tf.einsum("yh,bhwc->bywc", _halfway(height), images)
    fine = tf.einsum("xw,bywc->byxc", _halfway(width), fine)

    last = 2 * np.array([height - 1, width - 1], np.float32)[:, None]
    places = _mirrored(2 * places, last)
    before = tf.floor(places)
    corners = tf.cast([before, tf.minimum(before + 1, last)], tf.int32)
    shares = tf.stack([1 - (places - before), places - before])

    # The four corners are [2, 2, batch, pixels].
    rows = tf.range(tf.shape(images)[0])[:, None] * fine.shape[1] + corners[:, None, :, 0]
    values = tf.gather(tf.reshape(fine, [-1, channels]), rows * fine.shape[2] + corners[:, :, 1])
    weights = shares[:, None, :, 0] * shares[:, :, 1]
    return tf.reshape(tf.reduce_sum(values * weights[..., None], [0, 1]), [-1, *images.shape[1:]])


def _mirrored(places: Any, last: Any) -> Any:
    return last - abs(places % np.maximum(2 * last, 1) - last)


def _halfway(side: int) -> tf.Tensor:
    """Returns a `[2 * side - 1, side]` matrix that upsamples one axis by Lanczos interpolation."""
    offsets = np.arange(-2, 4)
    taps = np.sinc(offsets - 0.5) * np.sinc((offsets - 0.5) / 3)
    matrix = np.zeros([2 * side - 1, side], np.float32)
    matrix[::2] = np.eye(side)
    before = np.arange(side - 1)[:, None]
    np.add.at(matrix, (2 * before + 1, _mirrored(before + offsets, side - 1)), taps / taps.sum())
    return tf.constant(matrix)


def _recoloured(images: tf.Tensor, draws: _Draws) -> tf.Tensor:
    brightness, contrast = draws.normal(0.2), 2 ** draws.normal(0.5)
    flip = 1 - 2 * tf.floor(draws.uniform(0, 2))
    hue, saturation = draws.uniform(-math.pi, math.pi), 2 ** draws.normal(1)
    # The luma flip acts along the grey axis, and hue and saturation in the plane normal to it.
    along, cosine, sine = (
        (contrast * factor)[:, None, None]
        for factor in (flip, saturation * tf.cos(hue), saturation * tf.sin(hue))
    )
    matrices = along
    if images.shape[3] == 3:
        matrices = along * _LUMA + cosine * (_EYE - _LUMA) + sine * _CROSS
    return tf.einsum("bhwc,bcd->bhwd", images + brightness[:, None, None, None], matrices)
