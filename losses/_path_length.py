"""StyleGAN2's path-length penalty. Karras et al. 2020."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._graph.counters import seed
from gantrain.losses._owning import owning
from gantrain.losses._reporting import report


def path_length(
    mapping: Callable[..., Any], synthesis: Callable[..., Any], *, rate: float = 0.01
) -> Callable[[Any], tf.Tensor]:
    """Returns a generator's loss: (‖Jᵀy‖ - its running mean)², on half of the batch.

    J is the Jacobian of `synthesis`, and y is a normal image over √pixels. So a step in style
    space comes to change any image equally much. The loss owns the running mean.

    Args:
        mapping: From the model's `generator_inputs` to styles, `[n, size]` or `[n, layers, size]`.
            The squared length is averaged over layers.
        synthesis: From those styles to images `[n, height, width, channels]`.
        rate: At which the running mean follows the lengths.
    """
    check_range("rate", rate, 0, 1)
    mean = keras.Variable(0.0, trainable=False, dtype="float32", name="mean_path_length")

    def penalty(model: Any) -> tf.Tensor:
        half = tf.nest.map_structure(
            lambda x: x[: (tf.shape(x)[0] + 1) // 2], model.generator_inputs
        )
        styles = mapping(half)
        with tf.GradientTape() as tape:
            tape.watch(styles)
            images = synthesis(styles)
        y = tf.random.stateless_normal(tf.shape(images), seed(), dtype=images.dtype)
        y /= (images.shape[1] * images.shape[2]) ** 0.5
        slopes = tf.cast(tape.gradient(images, styles, output_gradients=y), tf.float32)
        squares = tf.reduce_sum(tf.square(slopes), -1)
        lengths = tf.sqrt(squares if squares.shape.rank == 1 else tf.reduce_mean(squares, 1))
        mean.assign(target := mean + rate * (tf.reduce_mean(lengths) - mean))
        return report("path_length", tf.reduce_mean(tf.square(lengths - tf.stop_gradient(target))))

    return owning(penalty, mean)
