"""Keras's Adam and batch norm, each as one TensorFlow kernel in place of a dozen.

Each replacement computes the same formula as the Keras method, and falls back to that method in the
cases that the kernel does not cover.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from gantrain._base import devices
from gantrain._keras.patches import patched


@contextlib.contextmanager
def fused_adam(adam: keras.Optimizer) -> Iterator[None]:
    if type(adam).update_step is not keras.optimizers.Adam.update_step or adam.amsgrad:
        yield
        return

    @functools.cache
    def settings() -> list[tf.Tensor]:
        step = tf.cast(adam.iterations + 1, tf.float32)
        values = adam.beta_1, adam.beta_2, adam.epsilon
        beta_1, beta_2, epsilon = (tf.cast(value, tf.float32) for value in values)
        return [beta_1**step, beta_2**step, beta_1, beta_2, epsilon]

    def update_step(gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
        if variable.dtype != tf.float32:
            keras.optimizers.Adam.update_step(adam, gradient, variable, learning_rate)
            return
        index = adam._get_variable_index(variable)
        power_1, power_2, beta_1, beta_2, epsilon = settings()
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=adam._momentums[index].value.handle,
            v=adam._velocities[index].value.handle,
            beta1_power=power_1,
            beta2_power=power_2,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=beta_1,
            beta2=beta_2,
            epsilon=epsilon,
            grad=tf.cast(gradient, tf.float32),
        )

    with patched((adam, "update_step", update_step)):
        yield


BATCH_NORM = keras.layers.BatchNormalization.call


def batch_norm(layer: Any, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
    """Stands in for `BatchNormalization.call`."""
    # Keras 3.13 has no `renorm`.
    special = getattr(layer, "renorm", False) or layer.synchronized or mask is not None
    fits = layer.variable_dtype == "float32" and inputs.dtype in (tf.float32, tf.bfloat16)
    # A GPU fuses only 4-D inputs: a reshape would stop the op from sharing its neighbours' layout.
    is_maps = inputs.shape.rank == 4
    fits = (
        fits and layer.axis in (-1, inputs.shape.rank - 1) and (is_maps or not devices.gpu_count())
    )
    if special or not (training and layer.trainable and fits):
        return BATCH_NORM(layer, inputs, training, mask)
    channels = inputs.shape[-1]
    rows = inputs if is_maps else tf.reshape(inputs, [-1, 1, 1, channels])
    outputs, mean, unbiased, *_ = tf.raw_ops.FusedBatchNormV3(
        x=rows,
        scale=tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(channels),
        offset=tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(channels),
        mean=tf.zeros(0),
        variance=tf.zeros(0),
        epsilon=layer.epsilon,
    )
    variance = unbiased * (1 - channels / tf.cast(tf.size(inputs), tf.float32))
    for moving, now in [(layer.moving_mean, mean), (layer.moving_variance, variance)]:
        moving.assign(moving * layer.momentum + now * (1 - layer.momentum))
    outputs = outputs if is_maps else tf.reshape(outputs, tf.shape(inputs))
    return tf.cast(outputs, layer.compute_dtype)


@tf.RegisterGradient("LeakyReluFromOutput")
def _leaky_relu_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    """Computes the gradient from the output. Reading the input, as TF does, prevents op fusion."""
    alpha = op.get_attr("alpha")
    signs = op.outputs[0] if alpha >= 0 else op.inputs[0]
    return tf.raw_ops.LeakyReluGrad(gradients=gradient, features=signs, alpha=alpha)


def fusable_leaky_relu() -> contextlib.AbstractContextManager[None]:
    graph = tf.compat.v1.get_default_graph()
    return graph.gradient_override_map({"LeakyRelu": "LeakyReluFromOutput"})  # type: ignore[no-any-return]
