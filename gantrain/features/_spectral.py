"""Spectral normalization for networks that use `tf.compat.v1.get_variable`."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import shared_read, v1
from gantrain._graph.network import stateless_calls
from gantrain.features._checks import as_floats
from gantrain.features._power_iteration import divided, first_vector, power_iteration, vector_shape
from gantrain.losses._reporting import precise

_VECTOR = "spectral_norm_u"


def compute_spectral_norm(
    w_tensor: Any,
    power_iteration_rounds: int = 1,
    training: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Estimates ‖W‖₂, the largest singular value, as a scalar. Miyato et al. 2018.

    Power iteration starts from the variable `spectral_norm_u`. It moves once in a run, however many
    passes share it. Penalty passes and the model's `generator_fn` and `discriminator_fn` only read
    it.

    Args:
        w_tensor: Floats of a known shape, viewed as `[-1, last axis]`.
        power_iteration_rounds: Rounds of power iteration in each run. More follow the weights
            sooner.
        training: Whether a run that evaluates the norm also moves the iteration's vector on.
        name: The vector's variable scope, by default `spectral_norm`.
    """
    check_count("power_iteration_rounds", power_iteration_rounds)
    w_tensor = as_floats("w_tensor", w_tensor)
    kernel = precise(w_tensor)
    if not kernel.shape.rank or not kernel.shape.is_fully_defined():
        raise ValueError(f"`w_tensor` must have a known shape with an axis, not {kernel.shape}.")
    with v1.variable_scope(name, "spectral_norm", use_resource=True):
        shape = vector_shape(kernel)
        vector = v1.get_variable(
            _VECTOR, shape, kernel.dtype, first_vector, v1.no_regularizer, trainable=False
        )
        # All passes in a run start from the same value.
        start = (
            vector.read_value() if v1.executing_eagerly_outside_functions() else shared_read(vector)
        )
        norm, moved = power_iteration(kernel, start, power_iteration_rounds)
        moves = training and stateless_calls.get() is None
        with tf.control_dependencies([vector.assign(moved, read_value=False)] if moves else []):
            return tf.identity(tf.cast(norm, w_tensor.dtype))


def spectral_normalize(
    w: Any,
    power_iteration_rounds: int = 1,
    equality_constrained: bool = True,
    training: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Returns W / ‖W‖₂, by `compute_spectral_norm`. For Keras layers, use `SpectralNorm`.

    Args:
        w: Floats of a known shape, viewed as `[-1, last axis]`.
        power_iteration_rounds: Rounds of power iteration in each run. More follow the weights
            sooner.
        equality_constrained: With False, the divisor is max(1, ‖W‖₂), so small weights stay.
        training: Whether a run that evaluates the norm also moves the iteration's vector on.
        name: The variable scope, by default `spectral_normalize`.
    """
    with v1.variable_scope(name, "spectral_normalize"):
        kernel = as_floats("w", w)
        norm = compute_spectral_norm(precise(kernel), power_iteration_rounds, training)
        return divided(kernel, norm if equality_constrained else tf.maximum(norm, 1))


def spectral_norm_regularizer(
    scale: Any,
    power_iteration_rounds: int = 1,
    training: bool = True,
    scope: str | None = None,
) -> Callable[..., tf.Tensor | None]:
    """Returns a `get_variable` regularizer, `scale` * ‖W‖₂. Yoshida and Miyato 2017.

    Args:
        scale: A number or a scalar tensor. 0 turns the regularizer off.
        power_iteration_rounds: Rounds of power iteration in each run. More follow the weights
            sooner.
        training: Whether a run that evaluates the norm also moves the iteration's vector on.
        scope: The name of the loss.
    """
    check_range("scale", scale, 0)
    check_count("power_iteration_rounds", power_iteration_rounds)

    def regularizer(weights: Any, name: str | None = None) -> tf.Tensor | None:
        if not tf.is_tensor(scale) and scale == 0:
            return None
        # `get_variable` calls this again, from any scope, whenever the loss is used. So the
        # vector is named after the weights.
        owner = "" if tf.executing_eagerly() else f"{weights.op.name}/"
        home = v1.VariableScope(v1.AUTO_REUSE, f"{owner}regularizer")
        with (
            v1.name_scope(scope, "SpectralNormRegularizer") as own_name,
            v1.variable_scope(home, auxiliary_name_scope=False),
        ):
            norm = compute_spectral_norm(weights, power_iteration_rounds, training, "spectral_norm")
            return tf.multiply(tf.cast(scale, norm.dtype), norm, name=name or own_name)

    return regularizer


def _is_kernel(name: str) -> bool:
    return bool(re.fullmatch(r"(.*/)?(depthwise_|pointwise_)?(kernel|weights)", name))


def spectral_normalization_custom_getter(
    name_filter: Callable[[str], bool] = _is_kernel,
    power_iteration_rounds: int = 1,
    equality_constrained: bool = True,
    training: bool = True,
) -> Callable[..., Any]:
    """Returns a `custom_getter` for a variable scope, which applies `spectral_normalize`.

    A custom getter does not reach Keras 3 layers: use `SpectralNorm` for those.

    Args:
        name_filter: Picks variables by their full name. The default takes those called `kernel` or
            `weights`, also with `depthwise_` or `pointwise_` in front.
        power_iteration_rounds: Rounds of power iteration in each run. More follow the weights
            sooner.
        equality_constrained: With False, the divisor is max(1, ‖W‖₂), so small weights stay.
        training: Whether a run that evaluates the norm also moves the iteration's vector on.
    """
    if not callable(name_filter):
        raise ValueError(f"`name_filter` must be a function of the name, not {name_filter!r}.")
    check_count("power_iteration_rounds", power_iteration_rounds)

    def custom_getter(getter: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
        variable = getter(name, *args, **kwargs)
        if name.endswith(_VECTOR) or not name_filter(name):
            return variable
        with v1.variable_scope(name, reuse=v1.AUTO_REUSE):
            return spectral_normalize(
                variable, power_iteration_rounds, equality_constrained, training
            )

    return custom_getter
