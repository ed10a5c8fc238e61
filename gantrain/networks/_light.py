"""A light generator for photographs, with one convolution for each size."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from gantrain._base.checks import check_count
from gantrain.features import ConditionalBatchNorm
from gantrain.networks._doubling import DoublingConv
from gantrain.networks._noise import NoisePlane
from gantrain.networks._shapes import check_arguments, cropped, label_input, smallest_grid


def light_generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 64,
    classes: int = 0,
    width: int = 32,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to images, float32 in [-1, 1].

    As in FastGAN (Liu et al. 2021), each size has one convolution, with noise and batch norm. The
    latent also scales and shifts each batch norm (Chen et al. 2019), which varies the colours. As
    in StyleGAN2, each size adds its own share to the image.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: Channels at 64 pixels. Larger sizes have half, and smaller ones up to four times it.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_arguments(image_shape, 1024, width, classes)
    check_count("latent_size", latent_size)
    rows, columns, doublings = smallest_grid(image_shape)
    widths = [max(1, int(width * np.clip(16 / 2**i, 0.5, 4))) for i in range(doublings + 1)]

    inputs = x = keras.Input([latent_size], name="noise")
    if classes:
        labels = label_input()
        embedded = layers.Embedding(classes, 16, keras.initializers.RandomNormal(stddev=1))(labels)
        inputs, x = [x, labels], layers.Concatenate()([x, embedded])
    style = layers.Rescaling(0.15)(x)  # At full strength, the scales would swing on every step.

    def activated(x: Any) -> Any:
        return layers.ReLU(dtype=dtype)(ConditionalBatchNorm(momentum=0.9, dtype=dtype)([x, style]))

    def colours(x: Any) -> Any:
        return layers.Dense(image_shape[2], kernel_initializer=small_start(0.1), dtype=dtype)(x)

    x = layers.Dense(rows * columns * widths[0], None, False, small_start(), dtype=dtype)(x)
    x = activated(layers.Reshape([rows, columns, widths[0]], dtype=dtype)(x))
    image = colours(x)
    for filters in widths[1:]:
        x = DoublingConv(filters, kernel_initializer=small_start(), dtype=dtype)(x)
        x = activated(NoisePlane(0.05, per_channel=True, dtype=dtype)(x))
        doubled = layers.UpSampling2D(interpolation="bilinear", dtype="float32")(image)
        image = layers.Add(dtype="float32")([doubled, colours(x)])
    image = layers.Activation("tanh", dtype="float32")(cropped(image, image_shape))
    return keras.Model(inputs, image, name="generator")


def small_start(variance: float = 0.36) -> Any:
    """Small weights, which Adam turns sooner. Batch norm undoes their scale."""
    return keras.initializers.VarianceScaling(variance, distribution="untruncated_normal")
