"""Argument checks that several features share."""

import math
import numbers
from typing import Any

import numpy as np
import tensorflow as tf


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Checks a number. A tensor passes, since its value is not known yet."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    within = isinstance(value, numbers.Real) and low <= float(value) <= high
    if not within and not tf.is_tensor(value):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be a number {bounds}, not {value!r}.")


def as_floats(name: str, value: Any) -> tf.Tensor:
    """Converts to a floating-point tensor of known rank."""
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_floating:
        raise TypeError(f"`{name}` must be floating-point, not {tensor.dtype.name}. Use `tf.cast`.")
    if tensor.shape.rank is None:
        raise ValueError(f"`{name}` must have a known rank, but has none. Use `tf.ensure_shape`.")
    return tensor


def known_size(name: str, shape: Any, axis: int) -> int:
    """The length of an axis that sets the size of a variable."""
    if shape[axis] is None:
        raise ValueError(
            f"Axis {axis} of `{name}` must have a known size, but the shape is {shape}. Use "
            "`tf.ensure_shape`."
        )
    return int(shape[axis])


def check_axis(name: str, axis: int, tensor: tf.Tensor) -> int:
    """Returns the axis, counted from the front."""
    rank = len(tensor.shape)
    if not isinstance(axis, numbers.Integral) or not -rank <= axis < rank:
        raise ValueError(
            f"`{name}` must be from {-rank} to {rank - 1} for shape {tensor.shape}, not {axis!r}."
        )
    return axis % rank


def check_function(name: str, value: Any) -> None:
    """Checks an argument that is a function, or None."""
    if value is not None and not callable(value):
        raise TypeError(f"`{name}` must be a function, not {value!r}.")
