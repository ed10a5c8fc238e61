"""Gives `==` on tensors the meaning that Keras code is written for."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from gantrain._graph import v1


def _elementwise(compare: Callable[..., tf.Tensor], original: Callable[..., Any]) -> Any:
    def operator(tensor: tf.Tensor, other: Any) -> Any:
        # TensorFlow's own graph code looks tensors up in lists, and needs identity for that.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if other is None or tf.executing_eagerly() or caller.startswith("tensorflow."):
            return original(tensor, other)
        return compare(tensor, other)

    return operator


_OPERATORS = {
    "__eq__": _elementwise(v1.equal, tf.Tensor.__eq__),
    "__ne__": _elementwise(v1.not_equal, tf.Tensor.__ne__),
}


@contextlib.contextmanager
def elementwise_equality() -> Iterator[None]:
    """Inside a `tf.Graph`, `tensor == 1.0` is otherwise a silent Python `False`."""
    with mock.patch.multiple(tf.Tensor, **_OPERATORS):
        yield
