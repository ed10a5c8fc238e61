"""Gives `==` on tensors the meaning that Keras code is written for."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import v1
from gantrain._keras.replacements import holding, replaced

_active = contextvars.ContextVar("elementwise_equality", default=False)


def _elementwise(compare: Callable[..., tf.Tensor], original: Callable[..., Any]) -> Any:
    def operator(tensor: tf.Tensor, other: Any) -> Any:
        # TensorFlow's own graph code looks tensors up in lists, and needs identity for that.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        graph_code = _active.get() and not tf.executing_eagerly()
        if other is None or not graph_code or caller.startswith("tensorflow."):
            return original(tensor, other)
        return compare(tensor, other)

    return operator


_OPERATORS = (
    (tf.Tensor, "__eq__", _elementwise(v1.equal, tf.Tensor.__eq__)),
    (tf.Tensor, "__ne__", _elementwise(v1.not_equal, tf.Tensor.__ne__)),
)


@contextlib.contextmanager
def elementwise_equality() -> Iterator[None]:
    """Inside a `tf.Graph`, `tensor == 1.0` is otherwise a silent Python `False`."""
    with replaced(*_OPERATORS), holding(_active, True):
        yield
