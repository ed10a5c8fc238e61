"""A light generator, and a projected discriminator on a frozen, pretrained network's features."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count
from gantrain._graph.network import judging_real_data
from gantrain.features import ConditionalBatchNorm
from gantrain.networks import _backbone
from gantrain.networks._layers import DoublingConv, NoisePlane
from gantrain.networks._shapes import (
    check_arguments,
    cropped,
    for_each_size,
    label_input,
    smallest_grid,
)


def light_generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 64,
    classes: int = 0,
    width: int | Sequence[int] = 32,
    mapping: bool = False,
    blur: bool = False,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to images, float32 in [-1, 1].

    As in FastGAN (Liu et al. 2021), each resolution has one convolution, with noise and batch norm.
    The latent also scales and shifts each batch norm (self-modulation, Chen et al. 2019), which
    varies the colours. As in StyleGAN2, the image is the sum of every resolution's output.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: Channels at 64 pixels. Larger sizes have half, and smaller ones up to four times it.
            Or a list with the channels of each resolution, from the lowest.
        mapping: Whether a hidden layer's features join the latent, as a small mapping network.
        blur: Whether a 2x2 average follows each upsampling to 32 pixels or more, which removes
            checkerboard artefacts.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_arguments(image_shape, 1024, 1, classes)
    check_count("latent_size", latent_size)
    rows, columns, doublings = smallest_grid(image_shape)
    if isinstance(width, Sequence):
        widths = for_each_size(image_shape, "width", width)
    else:
        check_count("width", width)
        widths = [max(1, int(width * np.clip(16 / 2**i, 0.5, 4))) for i in range(doublings + 1)]

    inputs = x = keras.Input([latent_size], name="noise")
    if classes:
        labels = label_input()
        embedded = layers.Embedding(classes, 16, keras.initializers.RandomNormal(stddev=1))(labels)
        inputs, x = [x, labels], layers.Concatenate()([x, embedded])
    if mapping:
        hidden = layers.Dense(256, "relu", kernel_initializer=small_start(2))(x)
        x = layers.Concatenate()([x, hidden])
    # Unscaled, the modulation would swing on every step.
    style = layers.Rescaling(0.1 if mapping else 0.15)(x)

    def activated(x: Any) -> Any:
        return layers.ReLU(dtype=dtype)(ConditionalBatchNorm(momentum=0.9, dtype=dtype)([x, style]))

    def colours(x: Any) -> Any:
        return layers.Dense(image_shape[2], kernel_initializer=small_start(0.1), dtype=dtype)(x)

    x = layers.Dense(rows * columns * widths[0], None, False, small_start(), dtype=dtype)(x)
    x = activated(layers.Reshape([rows, columns, widths[0]], dtype=dtype)(x))
    image = colours(x)
    for doubling, filters in enumerate(widths[1:], 1):
        x = DoublingConv(filters, kernel_initializer=small_start(), dtype=dtype)(x)
        x = layers.AveragePooling2D(2, 1, "same", dtype=dtype)(x) if blur and doubling >= 3 else x
        x = activated(NoisePlane(0.05, per_channel=True, dtype=dtype)(x))
        doubled = layers.UpSampling2D(interpolation="bilinear", dtype="float32")(image)
        image = layers.Add(dtype="float32")([doubled, colours(x)])
    image = layers.Activation("tanh", dtype="float32")(cropped(image, image_shape))
    return keras.Model(inputs, image, name="generator")


def small_start(variance: float = 0.36) -> Any:
    """Returns an initializer of small weights, which Adam changes faster relative to their size.

    A batch norm after the layer cancels their scale.
    """
    return keras.initializers.VarianceScaling(variance, distribution="untruncated_normal")


def projected_discriminator(
    image_shape: Sequence[int],
    *,
    classes: int = 0,
    width: int = 64,
    backbone: keras.Model | None = None,
    min_size: int = 64,
    pixel_head: bool = False,
    with_maps: bool = False,
    with_description: bool = False,
    batch_norm: bool = True,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, patches]` logits, for the hinge loss.

    Each of the backbone's feature maps, except the stem's, is standardized by its statistics on
    real images. A separate head downsamples each to about 4x4 patches, and gives each patch a
    logit. Only the heads train.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: The heads' channels.
        backbone: A result of `networks.backbone`. By default, three stages of ResNet-18.
        min_size: Smaller images are enlarged until their longer side has this many pixels. The
            backbone's features are better on larger images, and take longer to compute.
        pixel_head: Whether one more head judges the pixels themselves. It sees artefacts, such as
            ripples in plain areas, that the backbone's features miss.
        with_maps: Whether to return `[logits, *maps]`, as `losses.moment_matching` needs.
        with_description: Whether a last output `[n, length]` describes each image's colours, layout
            and content, for a `Mixture`. It pools the pixels and the backbone's maps, so training
            does not change it.
        batch_norm: Whether the heads use batch norm. It makes a logit depend on the rest of the
            batch, which drives a translation to change regions that should stay, such as the sky.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_arguments(image_shape, 1024, width, classes)
    if backbone is None:
        backbone = _backbone.backbone(stages=3, dtype=dtype)
    elif not isinstance(backbone, keras.Model) or len(backbone.outputs) < 2:
        raise TypeError(
            f"`backbone` must come from `networks.backbone`, and have a stage, not {backbone!r}."
        )
    images = x = keras.Input(image_shape, name="images")
    labels = label_input() if classes else None
    if (factor := min_size / max(image_shape[:2])) > 1:
        x = layers.Resizing(*(round(side * factor) for side in image_shape[:2]))(x)
    features = backbone(x)[1:]
    maps = [Standardize(dtype=dtype)(x) for x in features]
    heads = [_head(x, width, width, classes, labels, batch_norm, dtype) for x in maps]
    if pixel_head:
        heads.append(_head(images, -(-width // 8), width, classes, labels, batch_norm, dtype))
    logits = layers.Concatenate(dtype="float32")(heads)
    more = maps if with_maps else []
    if with_description:
        more = [*more, Describe(dtype="float32", name="description")([images, *features])]
    inputs = [images, labels] if classes else images
    return keras.Model(inputs, [logits, *more] if more else logits, name="discriminator")


def _head(
    x: Any, first: int, most: int, classes: int, labels: Any, norm: bool, dtype: str | None
) -> Any:
    """Returns patch logits. The channels double with each convolution, from `first` to `most`."""
    halvings = max(0, int(max(x.shape[1:3])).bit_length() - 3)
    for depth, stride in enumerate([2] * halvings or [1]):
        x = layers.Conv2D(
            width := min(first * 2**depth, most),
            3,
            stride,
            "same",
            use_bias=not norm,
            kernel_initializer=small_start(),
            dtype=dtype,
        )(x)
        x = layers.BatchNormalization(momentum=0.9, dtype=dtype)(x) if norm else x
        x = layers.LeakyReLU(0.2, dtype=dtype)(x)
    patches = layers.Reshape([-1, width], dtype="float32")(x)
    logits = layers.Flatten()(
        layers.Dense(1, kernel_initializer=small_start(), dtype="float32")(patches)
    )
    if not classes:
        return logits
    # Projection, as in Miyato and Koyama 2018.
    embedded = layers.Embedding(classes, width, dtype="float32")(labels)
    return logits + layers.Dot([2, 1], dtype="float32")([patches, embedded])


@keras.saving.register_keras_serializable("gantrain")
class Standardize(keras.Layer):
    """Standardizes each channel by its running mean and variance on real images.

    Real and generated images get the same statistics. Batch norm would hide differences in them.
    """

    def build(self, shape: Any) -> None:
        state = {"trainable": False, "autocast": False}
        self.mean = self.add_weight(shape[-1:], "zeros", name="mean", **state)
        self.square = self.add_weight(shape[-1:], "ones", name="square", **state)
        self.batches = self.add_weight((), "zeros", name="batches", **state)

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        mean, square = tf.convert_to_tensor(self.mean), tf.convert_to_tensor(self.square)
        if training and judging_real_data():
            values = tf.cast(tf.stop_gradient(x), mean.dtype)
            self.batches.assign(batches := tf.minimum(self.batches + 1, 1000))
            self.mean.assign(mean + (tf.reduce_mean(values, [0, 1, 2]) - mean) / batches)
            squares = tf.reduce_mean(tf.square(values), [0, 1, 2])  # `**` is far slower.
            self.square.assign(square + (squares - square) / batches)
        variance = tf.maximum(square - mean**2, 0)
        # The variance floor keeps a channel that is silent on real images from dominating the rest.
        scale = tf.math.rsqrt(variance + 0.01 * tf.reduce_mean(variance) + 1e-6)
        return tf.nn.bias_add(x, tf.cast(-mean, x.dtype)) * tf.cast(scale, x.dtype)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


@keras.saving.register_keras_serializable("gantrain")
class Describe(keras.Layer):
    """Pools `[images, *maps]` into one vector for each image, whatever the images' size.

    Each part has a length of at most 1, so that none outweighs the others.
    """

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        images, *maps = inputs
        pixels = _pooled(images, 8)
        parts = [_pooled(maps[0], 1), *(_pooled(x, 2) for x in maps[1:]), _pooled(maps[-1], 1)]
        units = [tf.nn.l2_normalize(part, 1) for part in parts]
        return tf.concat([pixels / pixels.shape[1] ** 0.5, *units], 1)


def _pooled(x: tf.Tensor, cells: int) -> tf.Tensor:
    """Returns the flattened averages of feature maps over a grid of `cells` by `cells`."""

    def weights(side: int) -> tf.Tensor:
        overlaps = np.eye(cells).repeat(side, 1).reshape(cells, side, cells).sum(2)
        return tf.cast(overlaps / side, x.dtype)

    _, height, width, channels = x.shape
    rows = weights(height) @ tf.reshape(x, [-1, height, width * channels])
    means = weights(width) @ tf.reshape(rows, [-1, width, channels])
    return tf.reshape(means, [-1, cells * cells * channels])
