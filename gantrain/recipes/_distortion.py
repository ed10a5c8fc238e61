"""Elastic distortion of training images, which keeps a generator from copying a small data set.

Discriminator augmentation leaves the training images as the generator's target. Distortion changes
only the real images, so the target becomes their neighbourhood. Simard et al. 2003.
"""

from typing import Any

import numpy as np
import tensorflow as tf

import gantrain
from gantrain._base.graphs import eagerly
from gantrain.features._ada import resample

_GRID = 3  # Control points along each side. With so few, strokes bend and do not tear.


def distorted(images: tf.Tensor, strength: float | None, seed: int) -> tf.Tensor:
    """Returns the images warped by smooth random displacement fields, new for each image and step.

    Args:
        images: float32 `[batch, height, width, channels]` in [-1, 1].
        strength: The offsets' standard deviation, as a fraction of each side. 0 or None is off.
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
    """Returns bicubic upsampling as a `[side, grid]` matrix, since the op has no GPU kernel."""
    with eagerly():
        return tf.image.resize(np.eye(_GRID)[..., None], [side, _GRID], "bicubic").numpy()[..., 0]
