"""Noise inside a generator, which it can turn into fine detail. Karras et al. 2019."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("gantrain")
class NoisePlane(keras.Layer):
    """Adds one plane of normal noise, times a learned strength, to all channels.

    In training each example gets a fresh plane. Otherwise all get the stored one, so that a latent
    always gives the same image.
    """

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
        return x + tf.cast(tf.expand_dims(plane, -1), x.dtype) * (self.gain * self.scale)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def get_config(self) -> dict[str, Any]:
        settings = {"strength": self.strength, "per_channel": self.per_channel, "gain": self.gain}
        return {**super().get_config(), **settings}
