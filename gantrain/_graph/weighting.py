"""Learning rates and loss weights that change as a run goes on."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import global_step, outside_graphs
from gantrain._graph.loss_calls import run_loss


class _AtGlobalStep(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Callable[[tf.Tensor], Any]) -> None:
        self.schedule = schedule

    def __call__(self, step: Any = None) -> Any:
        if outside_graphs():
            return self.schedule(tf.constant(0, tf.int64) if step is None else step)
        return self.schedule(global_step().read_value())


def follow_global_step(schedule: Callable[[tf.Tensor], Any]) -> Callable[..., Any]:
    """Makes a Keras schedule, or any function of a step, count rounds.

    An optimizer counts its own updates, which is five times too fast for a discriminator with
    five steps a round. Pass the result as a learning rate to either kind of optimizer, or call
    it with no argument for the current value, to weight a loss.

    Args:
        schedule: A function from an integer scalar tensor to a number or a scalar tensor.
    """
    if not callable(schedule):
        raise TypeError(f"`schedule` must be a function of the step, not {schedule!r}.")
    return _AtGlobalStep(schedule)


def check_weight(name: str, weight: Any) -> Any:
    """Returns a loss weight's value. It may be a number, a tensor or variable, or a schedule."""
    if isinstance(weight, keras.Variable):
        weight = run_loss(tf.convert_to_tensor, weight)
    elif callable(weight):
        weight = follow_global_step(weight)()
    message = f"`{name}` must not be negative"
    if tf.is_tensor(weight):
        weight = tf.cast(weight, tf.float32)
        check = tf.raw_ops.Assert(condition=tf.reduce_all(weight >= 0), data=[message])
        with tf.control_dependencies([check]):
            return tf.identity(weight)
    if weight is not None and (
        np.asarray(weight).dtype.kind not in "biuf" or isinstance(weight, list | tuple)
    ):
        raise TypeError(f"`{name}` must be a number, a tensor or a schedule, not {weight!r}.")
    if weight is not None and not 0 <= weight < np.inf:
        raise ValueError(f"{message}, NaN or infinite, but is {weight}.")
    return weight
