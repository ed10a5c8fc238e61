"""Spares a gradient penalty a backward pass of zeros.

A ReLU's slope does not change with its input. TensorFlow says so with a tensor of zeros, and then
carries that back through every earlier layer. Leaving it out changes no sum.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from gantrain._keras.replacements import holding, replaced

_LOOK_UP = ops.get_gradient_function
_skipping = ContextVar("skipping", default=False)


@contextlib.contextmanager
def skipped() -> Iterator[None]:
    """In this block, `tf.gradients` sends nothing from a ReLU's gradient to the ReLU's input."""
    with replaced((ops, "get_gradient_function", _look_up)), holding(_skipping, True):
        yield


def _look_up(op: tf.Operation) -> Any:
    found = _LOOK_UP(op)
    if _skipping.get() and op.type in ("ReluGrad", "LeakyReluGrad"):
        return lambda op, gradient: (found(op, gradient)[0], None)
    return found
