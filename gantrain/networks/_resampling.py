"""Smooth changes of size, by the filter (1, 3, 3, 1). All of them have second derivatives."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

_FILTER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64


def _for_each_channel(x: tf.Tensor, gain: float = 1) -> tf.Tensor:
    return tf.cast(np.tile(gain * _FILTER[..., None, None], [1, 1, x.shape[-1], 1]), x.dtype)


def blur(x: tf.Tensor, edge: int) -> tf.Tensor:
    """Pads each side with `edge` zeros, and filters."""
    x = tf.pad(x, [[0, 0], [edge, edge], [edge, edge], [0, 0]])
    return tf.nn.depthwise_conv2d(x, _for_each_channel(x), [1, 1, 1, 1], "VALID")


@keras.saving.register_keras_serializable("gantrain")
class Down(keras.Layer):
    """Filters, and keeps every second pixel of a map with even sides."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.depthwise_conv2d(x, _for_each_channel(x), [1, 2, 2, 1], "SAME")

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], shape[1] // 2, shape[2] // 2, shape[3]


@keras.saving.register_keras_serializable("gantrain")
class Up(keras.Layer):
    """Puts a zero after each pixel, and filters. That is four times the transpose of `Down`."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        sizes = self.compute_output_shape(x.shape)[1:]
        doubled = tf.nn.depthwise_conv2d_backprop_input(
            [tf.shape(x)[0], *sizes], _for_each_channel(x, 4), x, [1, 2, 2, 1], "SAME"
        )
        doubled.set_shape([x.shape[0], *sizes])
        return doubled

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], 2 * shape[1], 2 * shape[2], shape[3]
