"""Conditioning, for networks that use `tf.compat.v1.get_variable`."""

import math
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import v1
from gantrain.features._checks import as_floats, known_size
from gantrain.losses._reporting import precise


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
    """How many values an example has."""
    if (tensor.shape.rank or 0) < rank:
        raise ValueError(
            f"`{name}` must be [batch, ...] of rank {rank} or more, not {tensor.shape}."
        )
    return math.prod(known_size(name, tensor.shape, i) for i in range(1, tensor.shape.rank))
