"""The usual way for a generator to double its maps, with less work."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Each of three taps meets two copies of a pixel. A transposed convolution reads them backward.
_SPREAD = np.fliplr(np.eye(4, 3) + np.eye(4, 3, -1))


@keras.saving.register_keras_serializable("gantrain")
class DoublingConv(keras.Layer):
    """Repeats each pixel in a 2x2 square, then convolves 3x3.

    That equals one transposed 4x4 convolution, which takes four ninths of the work.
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
        shape = [tf.shape(x)[0], *self.compute_output_shape(x.shape)[1:]]
        x = tf.nn.conv2d_transpose(x, kernel, shape, 2)
        return tf.nn.bias_add(x, self.bias) if self.use_bias else x

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], 2 * shape[1], 2 * shape[2], self.filters

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "use_bias": self.use_bias}
