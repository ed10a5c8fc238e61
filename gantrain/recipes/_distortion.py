"""Elastic distortion of training images, which keeps a generator from copying a small data set.

Augmentation in front of the discriminator leaves the training images as the generator's target.
This changes the real images alone, so the target becomes their neighbourhood. Simard et al. 2003.
"""

from typing import Any

import numpy as np
import tensorflow as tf

import gantrain
from gantrain._base.graphs import eagerly
from gantrain.features._ada import resample

_GRID = 3  # Offsets along each side. With so few, strokes bend and do not tear.


def distorted(images: tf.Tensor, strength: float | None, seed: int) -> tf.Tensor:
    """Bends each image anew on each step, along a smooth field of normal offsets.

    Args:
        images: float32 `[batch, height, width, channels]` in [-1, 1].
        strength: The offsets' standard deviation, as a share of each side. 0 or None is none.
        seed: As for `data.noise`.
    """
    if not strength:
        return images
    batch, height, width, _ = images.shape
    offsets = strength * gantrain.data.noise([batch, _GRID, _GRID, 2], seed=seed)
    rows, columns = _enlarging(height), _enlarging(width)
    field = tf.einsum("xj,byjc->byxc", columns, tf.einsum("yi,bijc->byjc", rows, offsets))
    field *= [height, width]
    places = tf.transpose(field, [0, 3, 1, 2]) + np.indices([height, width], np.float32)
    return tf.clip_by_value(resample(images, tf.reshape(places, [batch, 2, -1])), -1, 1)


def _enlarging(side: int) -> Any:
    """Bicubic interpolation as a `[side, grid]` matrix, since that op has no kernel for a GPU."""
    with eagerly():
        return tf.image.resize(np.eye(_GRID)[..., None], [side, _GRID], "bicubic").numpy()[..., 0]
