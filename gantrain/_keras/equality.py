"""Gives `==` on tensors the meaning that Keras code is written for."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import v1
from gantrain._keras.replacements import holding, replaced

# None outside gantrain's calls. Otherwise, whether the code may have been written for a graph.
_for_graphs: contextvars.ContextVar[bool | None] = contextvars.ContextVar("equality", default=None)
_BOOL = tf.Tensor.__bool__


def _elementwise(compare: Callable[..., tf.Tensor], original: Callable[..., Any]) -> Any:
    def operator(tensor: tf.Tensor, other: Any) -> Any:
        # TensorFlow's own graph code looks tensors up in lists, and needs identity for that.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        for_graphs = _for_graphs.get()
        libraries = ("tensorflow", "tf_keras.", "gantrain.") if for_graphs else "tensorflow."
        eager = tf.executing_eagerly()
        if other is None or for_graphs is None or eager or caller.startswith(libraries):
            return original(tensor, other)
        if not for_graphs:
            return compare(tensor, other)
        try:
            result = compare(tensor, other)
        except (TypeError, ValueError):
            return original(tensor, other)
        result._by_identity = (tensor is other) == (compare is v1.equal), tf.is_tensor(other)
        return result

    return operator


def _as_bool(tensor: tf.Tensor) -> bool:
    """Answers `if tensor == other` and `tensor in tensors` by identity, as graph code expects."""
    if not hasattr(tensor, "_by_identity"):
        return bool(_BOOL(tensor))
    answer, with_a_tensor = tensor._by_identity
    if not with_a_tensor:
        raise TypeError(
            "A Python `if` cannot see a graph tensor's value, so it cannot compare it with a "
            "number. Use `tf.where` or `tf.cond`."
        )
    return bool(answer)


_OPERATORS = (
    (tf.Tensor, "__eq__", _elementwise(v1.equal, tf.Tensor.__eq__)),
    (tf.Tensor, "__ne__", _elementwise(v1.not_equal, tf.Tensor.__ne__)),
    (tf.Tensor, "__bool__", _as_bool),
)


@contextlib.contextmanager
def elementwise_equality(for_graphs: bool = False) -> Iterator[None]:
    """Inside a `tf.Graph`, `tensor == 1.0` is otherwise a silent Python `False`.

    With `for_graphs`, an `if` on two tensors still asks for identity, as older code expects.
    """
    with replaced(*_OPERATORS), holding(_for_graphs, for_graphs):
        yield
