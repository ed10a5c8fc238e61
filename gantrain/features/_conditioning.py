"""Conditioning on a class or a vector, for Keras layers and for `get_variable` networks."""

import math
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import v1
from gantrain.features._checks import as_floats, known_size
from gantrain.features._spectral import SpectralNorm
from gantrain.losses._reporting import precise

_ENCODE = "Put integer labels through `keras.ops.one_hot` or `keras.layers.Embedding`."


@keras.saving.register_keras_serializable("gantrain")
class ConditionalBatchNorm(keras.Layer):
    """(1 + cG) * BatchNorm(x) + cB, for the inputs `[x, c]`. De Vries et al. 2017.

    `x` is `[batch, ..., channels]`. The condition `c` is `[batch, size]`: one-hot labels, which
    give each class a scale and shift of its own, or an embedding. G and B start at zero.

    Args:
        momentum: As in `keras.layers.BatchNormalization`.
        epsilon: Added to the variance.
    """

    def __init__(self, *, momentum: float = 0.99, epsilon: float = 1e-3, **kwargs: Any) -> None:
        check_range("momentum", momentum, 0, 1)
        check_range("epsilon", epsilon, 0)
        super().__init__(**kwargs)
        self.momentum, self.epsilon = momentum, epsilon

    def build(self, input_shape: Any) -> None:
        shape, size = _shapes(self, input_shape)
        self.norm = keras.layers.BatchNormalization(
            momentum=self.momentum,
            epsilon=self.epsilon,
            center=False,
            scale=False,
            dtype=self.dtype_policy,
            name="norm",
        )
        self.norm.build(shape)
        self.gamma, self.beta = (
            self.add_weight(shape=(size, shape[-1]), initializer="zeros", name=name)
            for name in ("gamma", "beta")
        )

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        x, condition = inputs
        condition = _as_vectors(self, condition)
        shape = [-1, *[1] * (len(x.shape) - 2), x.shape[-1]]
        scale, shift = (tf.reshape(tf.matmul(condition, w), shape) for w in (self.gamma, self.beta))
        normalized = self.norm(x, training=training)
        # Not `(1 + scale) *`, which in bfloat16 would round a small scale away.
        return normalized + (scale * normalized + shift)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum, "epsilon": self.epsilon}


@keras.saving.register_keras_serializable("gantrain")
class ProjectionHead(keras.Layer):
    """The logit hw + b + ⟨cV, h⟩, for the inputs `[h, c]`. Miyato and Koyama 2018.

    It takes the place of a conditional discriminator's last `Dense(1)`. The features `h` are
    `[batch, width]`, the condition `c` is `[batch, size]` (one-hot labels or an embedding), and
    the result is `[batch, 1]`.

    Args:
        spectral_norm: Whether w and V are under `SpectralNorm`.
        use_bias: Whether there is a b.
    """

    def __init__(
        self, *, spectral_norm: bool = False, use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.spectral_norm, self.use_bias = spectral_norm, use_bias

    def build(self, input_shape: Any) -> None:
        shape, size = _shapes(self, input_shape)
        if len(shape) != 2:
            raise ValueError(
                f"ProjectionHead's features must be [batch, width], not {shape}. Pool or flatten."
            )
        self.score = self._dense("score", shape[-1], 1, use_bias=self.use_bias)
        self.embed = self._dense("embed", size, shape[-1], use_bias=False)

    def _dense(self, name: str, inputs: int, outputs: int, use_bias: bool) -> keras.Layer:
        layer = keras.layers.Dense(outputs, use_bias=use_bias, dtype=self.dtype_policy, name=name)
        layer = SpectralNorm(layer, name=f"normalized_{name}") if self.spectral_norm else layer
        layer.build((None, inputs))
        return layer

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        features, condition = inputs
        embedded = self.embed(_as_vectors(self, condition), training=training)
        agreement = tf.reduce_sum(embedded * features, axis=1, keepdims=True)
        return self.score(features, training=training) + agreement

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0][0], 1

    def get_config(self) -> dict[str, Any]:
        settings = {"spectral_norm": self.spectral_norm, "use_bias": self.use_bias}
        return {**super().get_config(), **settings}


def _shapes(layer: keras.Layer, input_shape: Any) -> tuple[tuple[Any, ...], int]:
    """Returns the shape of `x` and the size of the condition, for the inputs `[x, condition]`."""
    name = type(layer).__name__
    if len(input_shape) != 2 or not all(isinstance(part, tuple | list) for part in input_shape):
        raise ValueError(f"Call {name} on a pair, `[x, condition]`, not on shape {input_shape}.")
    shape, condition = map(tuple, input_shape)
    if len(condition) != 2:
        raise ValueError(f"{name}'s condition must be [batch, size], not {condition}. {_ENCODE}")
    known_size("x", shape, -1)
    return shape, known_size("condition", condition, 1)


def _as_vectors(layer: keras.Layer, condition: tf.Tensor) -> tf.Tensor:
    if condition.dtype.is_integer and condition.shape[1] == 1:
        raise ValueError(f"{type(layer).__name__}'s condition is a column of labels. {_ENCODE}")
    return tf.cast(condition, layer.compute_dtype)


def condition_tensor(tensor: Any, conditioning: Any) -> tf.Tensor:
    """Returns `tensor` plus a learned linear map of `conditioning`, reshaped to match.

    Both have the batch first, and known sizes on their other axes. The variables are
    `dense/kernel` and `dense/bias`. In Keras, add the output of a `Dense` and a `Reshape`.
    """
    tensor, conditioning = as_floats("tensor", tensor), tf.convert_to_tensor(conditioning)
    outputs, inputs = _width("tensor", tensor, 1), _width("conditioning", conditioning, 2)
    if not tensor.shape[:1].is_compatible_with(conditioning.shape[:1]):
        raise ValueError(
            f"`tensor` and `conditioning` must have one batch size, but their shapes are "
            f"{tensor.shape} and {conditioning.shape}."
        )
    with v1.variable_scope(None, "dense"):
        dtype = precise(tensor).dtype
        kernel = v1.get_variable("kernel", [inputs, outputs], dtype)
        bias = v1.get_variable("bias", [outputs], dtype, tf.zeros_initializer())
        mapped = tf.reshape(tf.cast(conditioning, dtype), [-1, inputs]) @ kernel + bias
        return tensor + tf.reshape(tf.cast(mapped, tensor.dtype), tf.shape(tensor))


def condition_tensor_from_onehot(
    tensor: Any, one_hot_labels: Any, embedding_size: int = 256
) -> tf.Tensor:
    """Returns `tensor` plus a linear map of each label's row of the variable `embedding`.

    Args:
        tensor: `[batch, ...]`, with known sizes after the first.
        one_hot_labels: `[batch, classes]`. The largest entry of each picks the row.
        embedding_size: The length of a row.
    """
    check_count("embedding_size", embedding_size)
    labels = tf.convert_to_tensor(one_hot_labels)
    if labels.shape.rank != 2:
        raise ValueError(
            f"`one_hot_labels` must be [batch, classes], not {labels.shape}. Use `tf.one_hot`."
        )
    classes = known_size("one_hot_labels", labels.shape, 1)
    embedding = v1.get_variable("embedding", [classes, embedding_size])
    return condition_tensor(tensor, tf.gather(embedding, tf.argmax(labels, axis=1)))


def _width(name: str, tensor: tf.Tensor, rank: int) -> int:
    """Returns the number of values per example. The tensor needs at least `rank` axes."""
    if (tensor.shape.rank or 0) < rank:
        raise ValueError(
            f"`{name}` must be [batch, ...] of rank {rank} or more, not {tensor.shape}."
        )
    return math.prod(known_size(name, tensor.shape, i) for i in range(1, tensor.shape.rank))
