"""Spectral normalization, of a kernel that is viewed as a matrix W of shape `[-1, last axis]`."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import shared_read, v1
from gantrain._keras.calls import current_call
from gantrain.features._checks import as_floats
from gantrain.losses._reporting import precise

# If one round raises the estimated norm by more than this fraction, u is far from converged.
_BAD_FIT = 0.05
_VECTOR = "spectral_norm_u"


def vector_shape(kernel: Any) -> tuple[int, int]:
    return math.prod(kernel.shape[:-1]), 1


def first_vector(shape: Any, dtype: Any = None) -> tf.Tensor:
    """Initializes the power iteration's u. Any direction will do, so every run gets the same one.

    u has length 1/2, so the first round at least doubles the estimate, and counts as a bad fit.
    """
    direction = np.random.RandomState(0).normal(size=tuple(shape))
    return tf.constant(direction / np.linalg.norm(direction) / 2, dtype)


def power_iteration(
    kernel: tf.Tensor, u: Any, rounds: int = 1, *, refit: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Repeats v = unit(Wᵀu), u = unit(Wv), and returns the norm uᵀWv with the new u.

    With `refit`, a u that is far from converged is replaced by the exact singular vector. The
    gradient treats u and v as constants, which is exact once they have converged.
    """
    matrix = tf.reshape(precise(kernel), [-1, kernel.shape[-1]])
    fixed = tf.stop_gradient(matrix)

    def advance(u: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        v, before = _unit(tf.matmul(fixed, u, transpose_a=True))
        new_u, after = _unit(tf.matmul(fixed, v))
        # Keep the old u if the new one is zero or not finite: the iteration would never recover.
        sound = tf.math.is_finite(after) & (after > 0)
        return tf.where(sound, new_u, u), v, sound & (before < (1 - _BAD_FIT) * after)

    u, v, bad_fit = state = advance(tf.cast(u, matrix.dtype))
    if rounds > 1:
        u, v, _ = tf.while_loop(lambda *_: True, advance, state, maximum_iterations=rounds - 1)
    if refit:
        u, v = tf.cond(bad_fit, lambda: _top_singular_vectors(fixed), lambda: (u, v))
    u, v = tf.stop_gradient(u), tf.stop_gradient(v)
    return tf.reduce_sum(u * tf.matmul(matrix, v)), u


def divided(kernel: tf.Tensor, norm: tf.Tensor) -> tf.Tensor:
    """Returns `kernel / norm`. An all-zero kernel is divided by 1, so that it can still learn."""
    divisor = tf.where(tf.equal(norm, 0), tf.ones_like(norm), norm)
    return tf.cast(precise(kernel) / divisor, kernel.dtype)


def _top_singular_vectors(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns (u, v) by eigendecomposing the smaller of WᵀW and WWᵀ, far quicker than an SVD."""
    if matrix.shape[0] < matrix.shape[1]:
        return _top_singular_vectors(tf.transpose(matrix))[::-1]
    matrix /= tf.reduce_max(tf.abs(matrix))
    v = tf.linalg.eigh(tf.matmul(matrix, matrix, transpose_a=True))[1][:, -1:]
    return _unit(tf.matmul(matrix, v))[0], v


def _unit(vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    length = tf.norm(vector)
    return tf.math.divide_no_nan(vector, length), length


@keras.saving.register_keras_serializable("gantrain")
class SpectralNorm(keras.layers.Wrapper):
    """Calls a layer with W / ‖W‖₂ for its kernel W. Miyato et al. 2018.

    ‖W‖₂ is the largest singular value of the kernel viewed as `[-1, last axis]`. It is exact on the
    first call. After that, power iteration tracks it, starting from a vector that each training
    call updates. Unlike in `keras.layers.SpectralNormalization`, the kernel is never overwritten,
    and the gradient flows through the norm.

    Args:
        layer: A layer with a `kernel` or `embeddings`, such as `Dense`, `Conv2D` or `Embedding`.
        power_iteration_rounds: Rounds on each call. More follow a fast-moving kernel more closely.
    """

    _fixed_norm: Any = None

    def __init__(
        self, layer: keras.Layer, *, power_iteration_rounds: int = 1, **kwargs: Any
    ) -> None:
        check_count("power_iteration_rounds", power_iteration_rounds)
        super().__init__(layer, **{"dtype": layer.dtype_policy, **kwargs})
        self.power_iteration_rounds = power_iteration_rounds

    def build(self, input_shape: Any = None) -> None:
        super().build(input_shape)
        self.vector = self.add_weight(
            shape=vector_shape(self._wrapped_kernel()),
            initializer=first_vector,
            trainable=False,
            autocast=False,
            name="vector",
        )

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        kernel = self._wrapped_kernel()
        value = tf.convert_to_tensor(kernel)
        if self._fixed_norm is not None:
            return self._call_with(kernel, divided(value, tf.constant(self._fixed_norm)), inputs)
        norm, vector = power_iteration(value, self.vector, self.power_iteration_rounds, refit=True)
        if training and self.trainable and self.layer.trainable:
            self.vector.assign(tf.cast(vector, self.vector.dtype))
        return self._call_with(kernel, divided(value, norm), inputs)

    @contextlib.contextmanager
    def _with_constant_norm(self) -> Iterator[None]:
        """Freezes the norm during an export, since TFLite and ONNX have no eigendecomposition."""
        kernel, rounds = self._wrapped_kernel().value, self.power_iteration_rounds
        self._fixed_norm = power_iteration(kernel, self.vector, rounds, refit=True)[0].numpy()
        try:
            yield
        finally:
            self._fixed_norm = None

    def _call_with(self, kernel: keras.Variable, value: tf.Tensor, inputs: Any) -> Any:
        """Calls the layer as if its kernel held `value`."""
        variables = self.layer.variables
        values = [(v, value if v is kernel else v) for v in variables]
        scope = keras.StatelessScope(values, collect_losses=True, initialize_variables=False)
        before = [scope.get_current_value(variable) for variable in variables]
        with scope:
            outputs = self.layer(inputs)
        # The stateless scope captured the wrapped layer's losses and updates, so apply them here.
        for loss in scope.losses:
            self.add_loss(loss)
        for variable, old in zip(variables, before, strict=True):
            if (new := scope.get_current_value(variable)) is not old:
                variable.assign(new)
        return outputs

    def _wrapped_kernel(self) -> keras.Variable:
        kernel = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if not isinstance(kernel, keras.Variable):
            raise ValueError(
                "`layer` must have a weight called `kernel` or `embeddings`, but "
                f"{type(self.layer).__name__} has {[w.name for w in self.layer.weights]}. Wrap "
                "each dense, convolution or embedding layer by itself, without LoRA."
            )
        return kernel

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return self.layer.compute_mask(inputs, previous_mask)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "power_iteration_rounds": self.power_iteration_rounds}


def compute_spectral_norm(
    w_tensor: Any,
    power_iteration_rounds: int = 1,
    training: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Estimates ‖W‖₂, the largest singular value, as a scalar. Miyato et al. 2018.

    Power iteration starts from the variable `spectral_norm_u`, which is updated once per
    `session.run`, however many forward passes share it. Gradient penalties and the model's
    `generator_fn` and `discriminator_fn` read it without updating it.

    Args:
        w_tensor: Floats of a known shape, viewed as `[-1, last axis]`.
        power_iteration_rounds: Rounds per `session.run`. More track the weights more closely.
        training: Whether evaluating the norm also updates the power iteration's vector.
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
        # All forward passes in one `session.run` start from the same value of u.
        start = (
            vector.read_value() if v1.executing_eagerly_outside_functions() else shared_read(vector)
        )
        norm, moved = power_iteration(kernel, start, power_iteration_rounds)
        moves = training and not getattr(current_call(), "stateless", False)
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
        power_iteration_rounds: Rounds per `session.run`. More track the weights more closely.
        equality_constrained: With False, the divisor is max(1, ‖W‖₂), so W is never scaled up.
        training: Whether evaluating the norm also updates the power iteration's vector.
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
        power_iteration_rounds: Rounds per `session.run`. More track the weights more closely.
        training: Whether evaluating the norm also updates the power iteration's vector.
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
        power_iteration_rounds: Rounds per `session.run`. More track the weights more closely.
        equality_constrained: With False, the divisor is max(1, ‖W‖₂), so W is never scaled up.
        training: Whether evaluating the norm also updates the power iteration's vector.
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
