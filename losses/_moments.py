"""A generator's loss that asks for the real data's statistics in a critic's features."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain.losses._owning import owning
from gantrain.losses._reporting import precise, report


def moment_matching(momentum: float = 0.9) -> Callable[[Any], tf.Tensor]:
    """Returns a generator's loss, for a discriminator that gives `[logits, *maps]`.

    It draws the mean and the second moments (the Gram matrix) of each map `[n, ..., channels]`
    toward those of the real data, which keeps the samples varied. A small batch measures them
    badly, so the loss owns running averages. Its value is the distance between the Gram matrices
    plus twice that between the means, over √channels and summed over the maps. Its gradient moves
    the batch along the gap between the averages. After Santos et al. 2019, GFMN.

    Args:
        momentum: Of the generated data's average. The real data's spans ten times as many steps.
    """
    check_range("momentum", momentum, 0, 1)
    averages = _Averages(momentum, name="moments")

    def loss(model: Any) -> tf.Tensor:
        sides = model.discriminator_real_outputs, model.discriminator_gen_outputs
        if not isinstance(sides[0], list | tuple) or len(sides[0]) < 2:
            raise TypeError(
                "`moment_matching` needs a discriminator that returns `[logits, *maps]`, as "
                "`networks.projected_discriminator` does with `with_maps=True`."
            )
        moments = [[moment for x in side[1:] for moment in _moments(x)] for side in sides]
        return report("moment_matching", averages(moments))

    return owning(loss, averages)


def _moments(x: tf.Tensor) -> list[tf.Tensor]:
    rows = tf.reshape(x, [-1, x.shape[-1]])
    gram = precise(tf.matmul(rows, rows, transpose_a=True)) / tf.cast(tf.shape(rows)[0], tf.float32)
    return [2 * tf.reduce_mean(precise(rows), 0), gram]


class _Averages(keras.Layer):
    def __init__(self, momentum: float, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.momentum = momentum

    def build(self, shapes: Any) -> None:
        self.steps = self.add_weight((), "zeros", trainable=False, name="steps")
        self.real, self.generated = (
            [
                self.add_weight(shape, "zeros", trainable=False, name=f"{side}_{i}")
                for i, shape in enumerate(shapes[0])
            ]
            for side in ("real", "generated")
        )

    def call(self, moments: Any) -> tf.Tensor:
        self.steps.assign(steps := self.steps + 1)
        slow, fast = (tf.maximum(1 / steps, share * (1 - self.momentum)) for share in (0.1, 1))
        total = 0.0
        for real, generated, real_now, now in zip(self.real, self.generated, *moments, strict=True):
            # From earlier batches alone, or a sample would be pushed away from itself.
            gap = generated - real
            real.assign(real + slow * (real_now - real))
            generated.assign(generated + fast * (now - generated))
            change = tf.reduce_sum(tf.math.l2_normalize(gap) * (now - tf.stop_gradient(now)))
            total += (tf.norm(gap) + change) / now.shape[-1] ** 0.5
        return total

    def compute_output_shape(self, shapes: Any) -> Any:
        return ()
