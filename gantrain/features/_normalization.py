"""Instance, group and virtual batch normalization, and the minibatch standard deviation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import v1
from gantrain.features._checks import as_floats, check_axis, known_size
from gantrain.losses._reporting import precise

_ZEROS, _ONES = tf.zeros_initializer(), tf.ones_initializer()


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
    """gamma * (x - mean) / √(variance + epsilon) + beta, with moments per example and channel.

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
        scope: The variables' scope, by default `GroupNorm`.
        mean_close_to_zero: Has no effect. The variance is always computed about the mean.
    """
    inputs = as_floats("inputs", inputs)
    axis = check_axis("channels_axis", channels_axis, inputs)
    axes = [check_axis("reduction_axes", other, inputs) for other in reduction_axes]
    channels = known_size("inputs", inputs.shape, axis)
    check_count("groups", groups)
    check_range("epsilon", epsilon, 0)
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


class VBN:
    """Virtual batch norm. Salimans et al. 2016.

    `VBN(reference_batch)(x)` normalizes each example of `x` by the moments of the reference batch
    plus that one example, so examples do not affect each other.

    Args:
        reference_batch: A fixed batch, whose examples have the same shape as later inputs.
        axis: The axis of the features, each of which has its own moments.
        epsilon: Added to the variance.
        center: Whether to add `beta`, a variable with a value for each feature.
        scale: Whether to multiply by `gamma`, another such variable.
        beta_initializer: The initializer of `beta`, as in `tf.compat.v1.get_variable`.
        gamma_initializer: The initializer of `gamma`.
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
        # Combine by the law of total variance, which stays precise when the mean is large.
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


@keras.saving.register_keras_serializable("gantrain")
class MinibatchStdDev(keras.Layer):
    """Appends the minibatch standard deviation as one more channel. Karras et al. 2018.

    The channel holds √(variance + 1e-8) across a group of examples, averaged over all values.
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
