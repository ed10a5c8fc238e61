"""Self-attention among the places of a map. Zhang et al. 2019, SAGAN."""

from typing import Any

import keras
import tensorflow as tf

from gantrain.features import SpectralNorm


@keras.saving.register_keras_serializable("gantrain")
class SelfAttention(keras.Layer):
    """Adds to each place what it gathers from all others, times a gain that starts at 0.

    Queries and keys have an eighth of the channels, and values half. Keys and values are pooled.
    """

    def build(self, shape: Any) -> None:
        def projection(name: str, inputs: int, outputs: int) -> keras.Layer:
            conv = keras.layers.Conv2D(outputs, 1, use_bias=False, dtype=self.dtype_policy)
            layer = SpectralNorm(conv, name=name)
            layer.build([None, None, None, inputs])
            return layer

        channels = shape[-1]
        eighth, half = max(1, channels // 8), max(1, channels // 2)
        self.query = projection("query", channels, eighth)
        self.key = projection("key", channels, eighth)
        self.value = projection("value", channels, half)
        self.back = projection("back", half, channels)
        self.gain = self.add_weight((), "zeros", name="gain")

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        def places(layer: keras.Layer, pooled: bool) -> tf.Tensor:
            y = layer(x, training=training)
            y = tf.nn.max_pool2d(y, 2, 2, "SAME") if pooled else y
            return tf.reshape(y, [-1, y.shape[1] * y.shape[2], y.shape[3]])

        scores = tf.matmul(places(self.query, False), places(self.key, True), transpose_b=True)
        gathered = tf.nn.softmax(scores) @ places(self.value, True)
        gathered = tf.reshape(gathered, [-1, *x.shape[1:3], gathered.shape[-1]])
        return x + self.gain * self.back(gathered, training=training)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape
