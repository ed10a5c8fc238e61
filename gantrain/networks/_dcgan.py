"""A small DCGAN, sized to fit its images. Radford et al. 2016.

Both networks are for images of 16 to 128 pixels a side, grey or in colour, scaled to [-1, 1]. The
discriminator has no normalization, so it suits the gradient penalties.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from gantrain._base.checks import check_count
from gantrain.features import MinibatchStdDev, ProjectionHead
from gantrain.networks._shapes import check_arguments, cropped, label_input

_HIDDEN = 256


def generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 64,
    classes: int = 0,
    width: int = 16,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to images, float32 in [-1, 1].

    Args:
        image_shape: `(height, width, channels)`.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: Channels at half the image's size. They double at each smaller size, up to 8 times.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    widths = _widths(image_shape, width, classes)
    check_count("latent_size", latent_size)
    height, breadth, channels = image_shape
    rows, columns = (math.ceil(side / 2 ** len(widths)) for side in (height, breadth))

    def normalized(x: Any) -> Any:
        return layers.ReLU(dtype=dtype)(layers.BatchNormalization(momentum=0.9, dtype=dtype)(x))

    inputs = x = keras.Input([latent_size], name="noise")
    if classes:
        labels = label_input()
        embedding = layers.Embedding(classes, 32, keras.initializers.RandomNormal(stddev=1))
        inputs, x = [x, labels], layers.Concatenate()([x, embedding(labels)])
    for units in (_HIDDEN, rows * columns * widths[-1]):
        x = normalized(layers.Dense(units, use_bias=False, dtype=dtype)(x))
    x = layers.Reshape([rows, columns, widths[-1]], dtype=dtype)(x)
    for filters in reversed(widths[:-1]):
        x = normalized(
            layers.Conv2DTranspose(filters, 4, 2, "same", use_bias=False, dtype=dtype)(x)
        )
    x = layers.Conv2DTranspose(channels, 4, 2, "same", dtype=dtype)(x)
    x = cropped(x, image_shape, dtype)
    return keras.Model(inputs, layers.Activation("tanh", dtype="float32")(x), name="generator")


def discriminator(
    image_shape: Sequence[int],
    *,
    classes: int = 0,
    width: int = 16,
    deeper: bool = False,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, 1]` logits. After Radford et al. 2016.

    Args:
        image_shape: `(height, width, channels)`.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: Channels at half the image's size. They double at each smaller size, up to 8 times.
        deeper: Whether to add one more strided convolution, and a minibatch standard deviation
            feature (`features.MinibatchStdDev`).
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    widths = _widths(image_shape, width, classes)

    def options(activation: str | None = "relu", dtype: str | None = dtype) -> dict[str, Any]:
        start = keras.initializers.VarianceScaling(2, "fan_avg", "uniform")  # Glorot times √2.
        return {"activation": activation, "kernel_initializer": start, "dtype": dtype}

    images = keras.Input(image_shape, name="images")
    x = layers.Rescaling(1, offset=1, dtype=dtype)(images)  # So that the zero padding is black.
    for filters in widths:
        x = layers.Conv2D(filters, 4, 2, "same", **options())(x)
    if deeper:
        # Without padding, the windows cover a side exactly if it is odd and at least 3.
        padding = "valid" if all(side % 2 and side >= 3 for side in x.shape[1:3]) else "same"
        x = layers.Conv2D(2 * widths[-1], 3, 2, padding, **options())(x)
    x = layers.Dense(_HIDDEN, **options())(layers.Flatten(dtype=dtype)(x))
    if deeper:
        x = MinibatchStdDev(None, dtype=dtype)(x)
    if not classes:
        logits = layers.Dense(1, **options(None, "float32"))(x)
        return keras.Model(images, logits, name="discriminator")
    labels = label_input()
    logits = ProjectionHead(dtype="float32")([x, keras.ops.one_hot(labels, classes)])
    return keras.Model([images, labels], logits, name="discriminator")


def _widths(image_shape: Sequence[int], width: int, classes: int) -> list[int]:
    """Returns the channels after each downsampling, down to at most 8 pixels a side."""
    check_arguments(image_shape, 128, width, classes)
    halvings = max(2, math.ceil(math.log2(max(image_shape[:2]) / 8)))
    return [width * 2**level for level in range(halvings)]
