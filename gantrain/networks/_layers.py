"""Layers that several architectures share: upsampling, downsampling and noise injection."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._keras.saving import all_layers

# Expands a 3-tap kernel to the 4 taps that act on repeated pixels, flipped for `conv2d_transpose`.
_SPREAD = np.fliplr(np.eye(4, 3) + np.eye(4, 3, -1))
_FILTER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64


@keras.saving.register_keras_serializable("gantrain")
class DoublingConv(keras.Layer):
    """Nearest-neighbour 2x upsampling, followed by a 3x3 convolution.

    It is computed as the equivalent transposed 4x4 convolution, which takes 4/9 of the work.
    """

    def __init__(
        self, filters: int, use_bias: bool = False, kernel_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.use_bias, self._start = filters, use_bias, kernel_initializer

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight((3, 3, shape[-1], self.filters), self._start, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight([self.filters], "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        taps = tf.reshape(tf.transpose(self.kernel, [0, 1, 3, 2]), [9, -1])
        kernel = tf.cast(np.kron(_SPREAD, _SPREAD), x.dtype) @ taps
        kernel = tf.reshape(kernel, [4, 4, self.filters, x.shape[-1]])
        sides = (2 * (x.shape[axis] or tf.shape(x)[axis]) for axis in (1, 2))
        shape = [tf.shape(x)[0], *sides, self.filters]
        x = tf.nn.conv2d_transpose(x, kernel, shape, 2)
        return tf.nn.bias_add(x, self.bias) if self.use_bias else x

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], *(side and 2 * side for side in shape[1:3]), self.filters

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "use_bias": self.use_bias}


@keras.saving.register_keras_serializable("gantrain")
class CropLike(keras.Layer):
    """Crops the first of two feature maps to the second's size, which upsampling may overshoot."""

    def call(self, maps: Any) -> tf.Tensor:
        x, like = maps
        if None not in x.shape[1:3] and x.shape[1:3] == like.shape[1:3]:
            return x
        height, width = (like.shape[axis] or tf.shape(like)[axis] for axis in (1, 2))
        return x[:, :height, :width]

    def compute_output_shape(self, shapes: Any) -> Any:
        return *shapes[1][:3], shapes[0][3]


@keras.saving.register_keras_serializable("gantrain")
class NoisePlane(keras.Layer):
    """Noise injection: adds one plane of normal noise, times a learned strength, to all channels.

    In training each example gets a fresh plane. In inference all share a stored plane, so that a
    latent always gives the same image, except inside `fresh_noise`.
    """

    scoring_noise: Any = None

    def __init__(
        self, strength: float = 0.0, per_channel: bool = False, gain: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.strength, self.per_channel, self.gain = strength, per_channel, gain
        self.seeds = keras.random.SeedGenerator()

    def build(self, shape: Any) -> None:
        start = keras.initializers.Constant(self.strength)
        self.scale = self.add_weight(shape[-1:] if self.per_channel else (), start, name="scale")
        normal = keras.initializers.RandomNormal(stddev=1)
        self.plane = self.add_weight(shape[1:3], normal, trainable=False, name="plane")

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        plane = tf.convert_to_tensor(self.plane)
        if training:
            plane = keras.random.normal([tf.shape(x)[0], *plane.shape], seed=self.seeds)
        elif self.scoring_noise is not None:
            plane = self.scoring_noise.standard_normal([len(x), *plane.shape], np.float32)
        return x + tf.cast(tf.expand_dims(plane, -1), x.dtype) * (self.gain * self.scale)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def get_config(self) -> dict[str, Any]:
        settings = {"strength": self.strength, "per_channel": self.per_channel, "gain": self.gain}
        return {**super().get_config(), **settings}


@contextlib.contextmanager
def fresh_noise(generator: Any, seed: Sequence[int]) -> Iterator[None]:
    """Gives each image of a StyleGAN2 its own noise planes, as in its authors' metrics."""
    layers = all_layers(generator) if isinstance(generator, keras.Layer) else []
    planes = [x for x in layers if isinstance(x, NoisePlane) and x.name.startswith("synthesis.")]
    random = np.random.default_rng(seed)
    with contextlib.ExitStack() as stack:
        for layer in planes:
            layer.scoring_noise = random
            stack.callback(setattr, layer, "scoring_noise", None)
        yield


def _for_each_channel(x: tf.Tensor, taps: Any = _FILTER) -> tf.Tensor:
    return tf.cast(np.tile(taps[..., None, None], [1, 1, x.shape[-1], 1]), x.dtype)


def blur(x: tf.Tensor, edge: int) -> tf.Tensor:
    """Pads each side with `edge` zeros, and applies the [1, 3, 3, 1] low-pass filter."""
    x = tf.pad(x, [[0, 0], [edge, edge], [edge, edge], [0, 0]])
    return tf.nn.depthwise_conv2d(x, _for_each_channel(x), [1, 1, 1, 1], "VALID")


@keras.saving.register_keras_serializable("gantrain")
class Down(keras.Layer):
    """Downsamples a feature map with even sides by 2, after a [1, 3, 3, 1] low-pass filter."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.depthwise_conv2d(x, _for_each_channel(x), [1, 2, 2, 1], "SAME")

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], shape[1] // 2, shape[2] // 2, shape[3]


@keras.saving.register_keras_serializable("gantrain")
class Up(keras.Layer):
    """Upsamples by 2, by inserting zeros and filtering. It is 4 times the transpose of `Down`."""

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training:  # The same values, from ops that TFLite and ONNX have.
            doubled = keras.ops.repeat(keras.ops.repeat(x, 2, 1), 2, 2)
            kernel = _for_each_channel(x, np.outer([1, 2, 1], [1, 2, 1]) / 16)
            return tf.nn.depthwise_conv2d(doubled, kernel, [1, 1, 1, 1], "SAME")
        sizes = self.compute_output_shape(x.shape)[1:]
        doubled = tf.nn.depthwise_conv2d_backprop_input(
            [tf.shape(x)[0], *sizes], _for_each_channel(x, 4 * _FILTER), x, [1, 2, 2, 1], "SAME"
        )
        doubled.set_shape([x.shape[0], *sizes])
        return doubled

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], 2 * shape[1], 2 * shape[2], shape[3]
