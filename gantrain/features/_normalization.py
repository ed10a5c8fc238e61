"""Instance and group normalization, for networks that use `tf.compat.v1.get_variable`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count, check_function, check_range
from gantrain._base.graphs import v1
from gantrain.features._checks import as_floats, check_axis, known_size
from gantrain.losses._reporting import precise


class Affine:
    """A learned shift `beta` and scale `gamma` along one axis, made in the current scope."""

    def __init__(
        self, like: tf.Tensor, axis: int, center: bool, scale: bool, trainable: bool, **options: Any
    ) -> None:
        """`options` hold a `beta_initializer`, a `gamma_regularizer` and so on, or None."""
        self.shape = [size if i == axis else 1 for i, size in enumerate(like.shape)]

        def parameter(name: str, default: Any) -> Any:
            initializer = options.get(f"{name}_initializer") or default
            regularizer = options.get(f"{name}_regularizer")
            return v1.get_variable(
                name, [like.shape[axis]], like.dtype, initializer, regularizer, trainable
            )

        self.beta = parameter("beta", tf.zeros_initializer()) if center else None
        self.gamma = parameter("gamma", tf.ones_initializer()) if scale else None

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if self.gamma is not None:
            values *= tf.reshape(self.gamma, self.shape)
        return values if self.beta is None else values + tf.reshape(self.beta, self.shape)


def instance_norm(
    inputs: Any,
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    param_initializers: Mapping[str, Any] | None = None,
    reuse: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    data_format: str = "NHWC",
    scope: Any = None,
) -> tf.Tensor:
    """gamma * (x - mean) / √(variance + epsilon) + beta, over each example's each channel.

    Ulyanov et al. 2016. In Keras, use `keras.layers.GroupNormalization(groups=-1)`.

    Args:
        inputs: Floats with a batch axis, at least one spatial axis, and channels.
        center: Whether to add `beta`, a variable with a value for each channel.
        scale: Whether to multiply by `gamma`, another such variable.
        epsilon: Added to the variance.
        activation_fn: Applied to the result.
        param_initializers: Initializers under `"beta"` and `"gamma"`, by default zeros and ones.
        reuse: As in `tf.compat.v1.variable_scope`.
        outputs_collections: The key of a collection, or a list of them, to add the result to.
        trainable: Whether the variables are trainable.
        data_format: `"NHWC"` for channels last, or `"NCHW"` for channels second.
        scope: The variables' scope, by default `InstanceNorm`.
    """
    inputs = as_floats("inputs", inputs)
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError(f"`data_format` must be 'NHWC' or 'NCHW', not {data_format!r}.")
    if (rank := inputs.shape.rank) < 3:
        raise ValueError(
            f"`inputs` must have a spatial axis, but have shape {inputs.shape}, so every output "
            "would be `beta`. Use `group_norm` with `reduction_axes=()`."
        )
    axis = rank - 1 if data_format == "NHWC" else 1
    with v1.variable_scope(scope, "InstanceNorm", reuse=reuse, auxiliary_name_scope=False) as own:
        return group_norm(
            inputs,
            groups=known_size("inputs", inputs.shape, axis),
            channels_axis=axis,
            reduction_axes=[other for other in range(1, rank) if other != axis],
            center=center,
            scale=scale,
            epsilon=epsilon,
            activation_fn=activation_fn,
            param_initializers=param_initializers,
            outputs_collections=outputs_collections,
            trainable=trainable,
            scope=own,
        )


def group_norm(
    inputs: Any,
    groups: int = 32,
    channels_axis: int = -1,
    reduction_axes: Sequence[int] = (-3, -2),
    center: bool = True,
    scale: bool = True,
    epsilon: float = 1e-6,
    activation_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    param_initializers: Mapping[str, Any] | None = None,
    reuse: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
    mean_close_to_zero: bool = False,
) -> tf.Tensor:
    """gamma * (x - mean) / √(variance + epsilon) + beta, over groups of adjacent channels.

    Wu and He 2018. In Keras, use `keras.layers.GroupNormalization`.

    Args:
        inputs: Floats with a known number of channels.
        groups: How many groups. It must divide the number of channels.
        channels_axis: The axis of the channels.
        reduction_axes: The other axes that the moments are taken over: the spatial ones.
        center: Whether to add `beta`, a variable with a value for each channel.
        scale: Whether to multiply by `gamma`, another such variable.
        epsilon: Added to the variance.
        activation_fn: Applied to the result.
        param_initializers: Initializers under `"beta"` and `"gamma"`, by default zeros and ones.
        reuse: As in `tf.compat.v1.variable_scope`.
        outputs_collections: The key of a collection, or a list of them, to add the result to.
        trainable: Whether the variables are trainable.
        scope: Their variable scope, by default `GroupNorm`.
        mean_close_to_zero: Has no effect. The variance is always computed about the mean.
    """
    inputs = as_floats("inputs", inputs)
    axis = check_axis("channels_axis", channels_axis, inputs)
    axes = [check_axis("reduction_axes", other, inputs) for other in reduction_axes]
    channels = known_size("inputs", inputs.shape, axis)
    check_count("groups", groups)
    check_range("epsilon", epsilon, 0)
    check_function("activation_fn", activation_fn)
    if channels % groups:
        raise ValueError(f"`groups` must divide the {channels} channels, but is {groups}.")
    if axis in axes:
        raise ValueError(f"`reduction_axes` {reduction_axes} must leave out the channels' axis.")
    if unknown := set(param_initializers or ()) - {"beta", "gamma"}:
        raise ValueError(f"`param_initializers` takes 'beta' and 'gamma', not {sorted(unknown)}.")
    initializers = {f"{key}_initializer": fn for key, fn in (param_initializers or {}).items()}

    with v1.variable_scope(scope, "GroupNorm", reuse=reuse):
        values, shape = precise(inputs), tf.shape(inputs)
        split = tf.concat([shape[:axis], [groups, channels // groups], shape[axis + 1 :]], 0)
        grouped = tf.reshape(values, split)
        within = [axis + 1, *(other + (other > axis) for other in axes)]
        mean, variance = tf.nn.moments(grouped, within, keepdims=True)
        normalized = tf.reshape((grouped - mean) * tf.math.rsqrt(variance + epsilon), shape)
        outputs = Affine(values, axis, center, scale, trainable, **initializers)(normalized)
        outputs = tf.ensure_shape(tf.cast(outputs, inputs.dtype), inputs.shape)
        outputs = outputs if activation_fn is None else activation_fn(outputs)
    if outputs_collections:
        v1.add_to_collections(outputs_collections, outputs)
    return outputs
