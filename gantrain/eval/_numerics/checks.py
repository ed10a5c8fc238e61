"""Checks on features and logits, as arrays, eager tensors or graph tensors."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.graphs import sizes

Array = NDArray[Any]


def feature_arrays(min_rows: int, /, **named: Any) -> list[Array]:
    """The arguments as finite `[n, width]` arrays of one width."""
    arrays = {name: np.asarray(value) for name, value in named.items()}
    _check_shapes({name: array.shape for name, array in arrays.items()}, min_rows)
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(_not_finite(name))
    return list(arrays.values())


def feature_tensors(min_rows: int, /, **named: Any) -> list[tf.Tensor]:
    """The same as float tensors. What a graph does not know yet is checked when it runs."""
    tensors = {name: as_floats(value) for name, value in named.items()}
    shapes = {
        name: (None, None) if tensor.shape.rank is None else sizes(tensor)
        for name, tensor in tensors.items()
    }
    _check_shapes(shapes, min_rows)
    width = tf.shape(next(iter(tensors.values())))[1]
    checked = []
    for name, tensor in tensors.items():
        tensor = tf.ensure_shape(tensor, [None, None])
        rows, columns = tf.unstack(tf.shape(tensor))
        tensor = require(tensor, rows >= min_rows, _too_few(name, min_rows, "fewer"))
        tensor = require(tensor, tf.equal(columns, width), _mismatch(list(named), "two widths"))
        checked.append(require(tensor, tf.reduce_all(tf.math.is_finite(tensor)), _not_finite(name)))
    return checked


def as_floats(value: Any) -> tf.Tensor:
    """A tensor of the value's own float type, or of float32 if it has none."""
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float32)


def require(tensor: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """The tensor, if the condition holds: a ValueError now, or an assertion in a graph."""
    known = tf.get_static_value(condition)
    if known is None:
        with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
            return tf.identity(tensor)
    if not known:
        raise ValueError(message)
    return tensor


def _check_shapes(shapes: dict[str, tuple[int | None, ...]], min_rows: int) -> None:
    for name, shape in shapes.items():
        if len(shape) != 2 or shape[1] == 0:
            raise ValueError(
                f"`{name}` must have shape [samples, width]; got {list(shape)}. "
                "Flatten each sample, or pass it through a feature extractor."
            )
        if shape[0] is not None and shape[0] < min_rows:
            raise ValueError(_too_few(name, min_rows, shape[0]))
    widths = [shape[1] for shape in shapes.values() if shape[1] is not None]
    if len(set(widths)) > 1:
        raise ValueError(_mismatch(list(shapes), " and ".join(map(str, widths))))


def _too_few(name: str, needed: int, given: object) -> str:
    return f"`{name}` needs at least {needed} sample(s); got {given}. Pass more samples."


def _mismatch(names: list[str], given: str) -> str:
    listed = " and ".join(f"`{name}`" for name in names)
    return f"{listed} must have the same width; got {given}. Use one extractor for all of them."


def _not_finite(name: str) -> str:
    return (
        f"`{name}` must be finite; got NaN or infinity. "
        "Check whether the generator has diverged or the extractor overflows."
    )
