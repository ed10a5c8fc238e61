"""Huang et al. 2024, R3GAN.

The layers have the names used in the authors' code, so that `from_state_dict` can load them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count
from gantrain.networks import _shapes
from gantrain.networks._layers import Down, Up

PerStage = int | Sequence[int]
_JOINED = 32  # On a CPU, groups are merged into convolutions of about this many channels.


def r3gan_generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 64,
    classes: int = 0,
    width: PerStage = 768,
    blocks: PerStage = 2,
    groups: PerStage = 96,
    embedding_size: int = 64,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to float32 images in about [-1, 1].

    There is a stage for each size, from about 4x4 up. `width`, `blocks` and `groups` are one number
    for all stages, or a list with the smallest size first. The defaults are CIFAR-10's.
    Huang et al. 2024.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: A stage's channels. Its blocks have twice as many inside.
        blocks: A stage's residual blocks.
        groups: The groups in each block's 3x3 convolution. They must divide twice the width.
        embedding_size: The length of a label's embedding.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    stages = _stages(image_shape, classes, width, blocks, groups)
    check_count("latent_size", latent_size)
    inputs = x = keras.Input([latent_size], name="noise")
    if classes:
        inputs = [x, labels := _shapes.label_input()]
        x = layers.Concatenate()([x, _embedding(classes, embedding_size, gain=1)(labels)])

    grid = (*_shapes.smallest_grid(image_shape)[:2], stages[0].width)
    basis = _shapes.LearnedGrid(grid, dtype=dtype, name=_name(0, 0))(x)
    scales = layers.Dense(
        grid[2], None, False, _start(), dtype=dtype, name=_name(0, 0, "LinearLayer")
    )(x)
    x = layers.Multiply(dtype=dtype)([basis, layers.Reshape([1, 1, grid[2]], dtype=dtype)(scales)])
    for i, stage in enumerate(stages):
        if i:
            x = Up(dtype=dtype)(_widened(x, stage.width, _name(i, 0, "LinearLayer"), dtype))
        for j in range(stage.blocks):
            x = _block(x, stage, stages, _name(i, j + 1), dtype)
    x = _pointwise(image_shape[2], "AggregationLayer", "float32")(x)
    return keras.Model(inputs, _shapes.cropped(x, image_shape, "float32"), name="generator")


def r3gan_discriminator(
    image_shape: Sequence[int],
    *,
    classes: int = 0,
    width: PerStage = 768,
    blocks: PerStage = 2,
    groups: PerStage = 96,
    embedding_size: int = 768,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, 1]` logits. Huang et al. 2024.

    `width`, `blocks` and `groups` are one number for all stages, or a list with the smallest size
    first. The defaults are CIFAR-10's.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: A stage's channels. Its blocks have twice as many inside.
        blocks: A stage's residual blocks.
        groups: The groups in each block's 3x3 convolution. They must divide twice the width.
        embedding_size: The length of a label's embedding.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    stages = _stages(image_shape, classes, width, blocks, groups)[::-1]
    images = keras.Input(image_shape, name="images")
    x = _pointwise(stages[0].width, "ExtractionLayer", dtype)(_shapes.padded(images))
    for i, stage in enumerate(stages):
        if i:
            name = _name(i - 1, stages[i - 1].blocks, "LinearLayer")
            x = _widened(Down(dtype=dtype)(x), stage.width, name, dtype)
        for j in range(stage.blocks):
            x = _block(x, stage, stages, _name(i, j), dtype)

    last = _name(len(stages) - 1, stages[-1].blocks)
    start = keras.initializers.RandomNormal(stddev=math.prod(x.shape[1:3]) ** -0.5)
    x = layers.DepthwiseConv2D(
        x.shape[1:3],
        use_bias=False,
        depthwise_initializer=start,
        dtype="float32",
        name=f"{last}.Basis",
    )(x)
    units = embedding_size if classes else 1
    x = layers.Flatten(dtype="float32")(x)
    x = layers.Dense(units, None, False, _start(), dtype="float32", name=f"{last}.LinearLayer")(x)
    if not classes:
        return keras.Model(images, x, name="discriminator")
    labels = _shapes.label_input()
    embedded = _embedding(classes, units, gain=units**-0.5)(labels)
    logits = layers.Dot(1, dtype="float32")([x, embedded])
    return keras.Model([images, labels], logits, name="discriminator")


class _Stage(NamedTuple):
    width: int
    blocks: int
    groups: int


def _stages(image_shape: Sequence[int], classes: int, *settings: PerStage) -> list[_Stage]:
    _shapes.check_arguments(image_shape, 1024, 1, classes)
    named = zip(_Stage._fields, settings, strict=True)
    stages = list(map(_Stage, *(_shapes.for_each_size(image_shape, *pair) for pair in named)))
    if odd := [stage for stage in stages if 2 * stage.width % stage.groups]:
        raise ValueError(f"`groups` {odd[0].groups} must divide twice the `width` {odd[0].width}.")
    return stages


def _name(stage: int, index: int, *rest: str) -> str:
    return ".".join([f"MainLayers.{stage}.Layers.{index}", *rest])


def _start(gain: float = 1) -> Any:
    if not gain:
        return "zeros"
    return keras.initializers.VarianceScaling(gain**2, distribution="untruncated_normal")


def _embedding(classes: int, size: int, gain: float) -> keras.Layer:
    check_count("embedding_size", size)
    return layers.Embedding(classes, size, _start(gain), dtype="float32", name="EmbeddingLayer")


def _pointwise(
    filters: int, name: str, dtype: str | None, gain: float = 1, bias: bool = False
) -> Any:
    return Pointwise(
        filters, 1, use_bias=bias, kernel_initializer=_start(gain), dtype=dtype, name=name
    )


def _widened(x: Any, width: int, name: str, dtype: str | None) -> Any:
    return x if x.shape[-1] == width else _pointwise(width, name, dtype)(x)


def _block(x: Any, stage: _Stage, stages: list[_Stage], name: str, dtype: str | None) -> Any:
    """Applies a residual block that starts as the identity, so it needs no normalization.

    This is Fixup initialization. Zhang et al. 2019.
    """
    gain = math.sqrt(2 / 1.04) * sum(each.blocks for each in stages) ** -0.25
    y = _pointwise(2 * stage.width, f"{name}.LinearLayer1", dtype, gain, bias=True)(x)
    y = layers.LeakyReLU(0.2, dtype=dtype)(y)
    y = GroupedConv(stage.groups, gain, dtype=dtype, name=f"{name}.LinearLayer2")(y)
    y = layers.LeakyReLU(0.2, dtype=dtype)(y)
    y = _pointwise(stage.width, f"{name}.LinearLayer3", dtype, gain=0)(y)
    return layers.Add(dtype=dtype)([x, y])


@keras.saving.register_keras_serializable("gantrain")
class Pointwise(layers.Conv2D):
    """A 1x1 convolution. On a CPU it is a matrix product, which is quicker for few channels."""

    def convolution_op(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if tf.config.get_visible_devices("GPU"):
            return super().convolution_op(x, kernel)
        rows = tf.reshape(x, [-1, x.shape[-1]]) @ tf.reshape(kernel, kernel.shape[2:])
        return tf.reshape(rows, [-1, *x.shape[1:3], self.filters])


@keras.saving.register_keras_serializable("gantrain")
class GroupedConv(keras.Layer):
    """A grouped 3x3 convolution. Unlike Keras's, it has gradients on a CPU."""

    def __init__(self, groups: int, gain: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups, self.gain = groups, gain

    def build(self, shape: Any) -> None:
        sizes = 3, 3, shape[-1] // self.groups, shape[-1]
        self.kernel = self.add_weight(sizes, _start(self.gain), name="kernel")
        self.bias = self.add_weight(shape[-1:], "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if tf.config.get_visible_devices("GPU"):
            return tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, 1, "SAME"), self.bias)
        size = self.kernel.shape[2]
        joined = math.gcd(self.groups, max(1, _JOINED // size))
        parts = self.groups // joined
        # A block-diagonal kernel wastes work on zeros, but less than many narrow convolutions do.
        within = np.tile(np.kron(np.eye(joined), np.ones([size, size])), parts)
        kernel = tf.tile(self.kernel, [1, 1, joined, 1]) * tf.cast(within, x.dtype)
        pairs = zip(tf.split(x, parts, 3), tf.split(kernel, parts, 3), strict=True)
        x = tf.concat([tf.nn.conv2d(*pair, 1, "SAME") for pair in pairs], 3)
        return tf.nn.bias_add(x, self.bias)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "groups": self.groups, "gain": self.gain}
