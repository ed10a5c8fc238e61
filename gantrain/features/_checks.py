"""Argument checks that several features share."""

import numbers
from typing import Any

import tensorflow as tf


def as_floats(name: str, value: Any) -> tf.Tensor:
    """Converts to a floating-point tensor of known rank."""
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_floating:
        raise TypeError(f"`{name}` must be floating-point, not {tensor.dtype.name}. Use `tf.cast`.")
    if tensor.shape.rank is None:
        raise ValueError(f"`{name}` must have a known rank, but has none. Use `tf.ensure_shape`.")
    return tensor


def known_size(name: str, shape: Any, axis: int) -> int:
    """Returns the static size of an axis. Raises `ValueError` if it is unknown."""
    if tf.compat.dimension_value(shape[axis]) is None:
        raise ValueError(
            f"Axis {axis} of `{name}` must have a known size, but the shape is {shape}. Use "
            "`tf.ensure_shape`."
        )
    return int(shape[axis])


def check_axis(name: str, axis: int, tensor: tf.Tensor) -> int:
    """Returns `axis` as a non-negative index. Raises `ValueError` if it is out of range."""
    rank = len(tensor.shape)
    if not isinstance(axis, numbers.Integral) or not -rank <= axis < rank:
        raise ValueError(
            f"`{name}` must be from {-rank} to {rank - 1} for shape {tensor.shape}, not {axis!r}."
        )
    return axis % rank
