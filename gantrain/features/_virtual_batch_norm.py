"""Batch normalization by a reference batch."""

from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_function, check_range
from gantrain._base.graphs import v1
from gantrain.features._checks import as_floats, check_axis, known_size
from gantrain.features._normalization import Affine
from gantrain.losses._reporting import precise

_ZEROS, _ONES = tf.zeros_initializer(), tf.ones_initializer()


class VBN:
    """Virtual batch norm. Salimans et al. 2016.

    `VBN(reference_batch)(x)` normalizes each example of `x` by the moments of the reference batch
    plus that one example, so examples do not affect each other.

    Args:
        reference_batch: Examples with the shape of those to come.
        axis: The axis of the features, each of which has its own moments.
        epsilon: Added to the variance.
        center: Whether to add `beta`, a variable with a value for each feature.
        scale: Whether to multiply by `gamma`, another such variable.
        beta_initializer: The start of `beta`, as in `tf.compat.v1.get_variable`.
        gamma_initializer: The start of `gamma`.
        beta_regularizer: A function from `beta` to a regularization loss.
        gamma_regularizer: A function from `gamma` to a regularization loss.
        trainable: Whether the two variables are trainable.
        name: The variable scope, by default `VBN`.
        batch_axis: The axis of the examples.
    """

    def __init__(
        self,
        reference_batch: Any,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = _ZEROS,
        gamma_initializer: Any = _ONES,
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        trainable: bool = True,
        name: str | None = None,
        batch_axis: int = 0,
    ) -> None:
        check_range("epsilon", epsilon, 0)
        check_function("beta_regularizer", beta_regularizer)
        check_function("gamma_regularizer", gamma_regularizer)
        self._reference = reference = as_floats("reference_batch", reference_batch)
        axis = check_axis("axis", axis, reference)
        batch_axis = check_axis("batch_axis", batch_axis, reference)
        if axis == batch_axis:
            raise ValueError(f"`axis` and `batch_axis` must differ, but both are {axis}.")
        known_size("reference_batch", reference.shape, axis)
        self._epsilon = epsilon
        self._shape = [None if i == batch_axis else n for i, n in enumerate(reference.shape)]
        self._example_axes = [i for i in range(len(self._shape)) if i not in (axis, batch_axis)]

        with v1.variable_scope(name, "VBN"):
            values = precise(reference)
            self._moments = tf.nn.moments(values, [batch_axis, *self._example_axes], keepdims=True)
            self._share = 1 / tf.cast(tf.shape(values)[batch_axis] + 1, values.dtype)
            self._affine = Affine(
                *(values, axis, center, scale, trainable),
                beta_initializer=beta_initializer,
                gamma_initializer=gamma_initializer,
                beta_regularizer=beta_regularizer,
                gamma_regularizer=gamma_regularizer,
            )

    def __call__(self, inputs: Any) -> tf.Tensor:
        inputs = as_floats("inputs", inputs)
        if not inputs.shape.is_compatible_with(self._shape):
            raise ValueError(
                f"`inputs` must have the reference's shape, {self._shape}, not {inputs.shape}."
            )
        (mean, variance), share = self._moments, self._share
        own_mean, own_variance = tf.nn.moments(precise(inputs), self._example_axes, keepdims=True)
        # The law of total variance, which loses no digits to a large mean.
        gap = own_mean - mean
        variance = (1 - share) * (variance + share * gap**2) + share * own_variance
        return self._normalize(inputs, mean + share * gap, variance)

    def reference_batch_normalization(self) -> tf.Tensor:
        """Returns the reference batch, normalized by its own moments, for the next layer's VBN."""
        return self._normalize(self._reference, *self._moments)

    reference_batch_norm = reference_batch_normalization

    def _normalize(self, inputs: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        normalized = (precise(inputs) - mean) * tf.math.rsqrt(variance + self._epsilon)
        return tf.cast(self._affine(normalized), inputs.dtype)
