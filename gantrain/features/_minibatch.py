"""A feature that shows a discriminator how varied a batch is."""

from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.losses._reporting import precise


@keras.saving.register_keras_serializable("gantrain")
class MinibatchStdDev(keras.Layer):
    """Appends a channel that holds the spread among a group of examples. Karras et al. 2018.

    That is √(variance + 1e-8) of each value across the group, averaged over all values.
    `[batch, ..., channels]` becomes `[batch, ..., channels + 1]`.

    Args:
        group_size: With n = max(batch // group_size, 1) groups, example i is in group i mod n, so
            any batch size works. None makes the whole batch one group.
    """

    def __init__(self, group_size: int | None = 4, **kwargs: Any) -> None:
        if group_size is not None:
            check_count("group_size", group_size, minimum=2)
        super().__init__(**kwargs)
        self.group_size = group_size
        self.input_spec = keras.InputSpec(min_ndim=2)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(inputs)
        values = tf.reshape(precise(inputs), [shape[0], tf.reduce_prod(shape[1:])])
        groups = tf.maximum(shape[0] // self.group_size, 1) if self.group_size else 1
        members = tf.one_hot(tf.range(shape[0]) % groups, groups, dtype=values.dtype)
        averaging = tf.transpose(members / tf.reduce_sum(members, axis=0))

        deviations = values - members @ (averaging @ values)
        spreads = tf.sqrt(averaging @ tf.square(deviations) + 1e-8)
        spread = members @ tf.reduce_mean(spreads, axis=1, keepdims=True)

        spread = tf.reshape(tf.cast(spread, inputs.dtype), [-1] + [1] * (len(inputs.shape) - 1))
        return tf.concat([inputs, spread * tf.ones_like(inputs[..., :1])], axis=-1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return *input_shape[:-1], input_shape[-1] and input_shape[-1] + 1

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "group_size": self.group_size}
