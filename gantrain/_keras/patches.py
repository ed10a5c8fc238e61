"""Temporary monkey patches, including an elementwise `==` on graph tensors, as Keras expects."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import tensorflow as tf

from gantrain._base.graphs import v1

T = TypeVar("T")
_INHERITED = object()
_lock = threading.Lock()
# For each patched attribute: the original value, then the value of each `patched` block still open.
_values: dict[tuple[int, str], dict[object, Any]] = {}
# None outside `elementwise_equality`. Inside it, the value of its `for_graphs` argument.
_for_graphs: contextvars.ContextVar[bool | None] = contextvars.ContextVar("equality", default=None)
_BOOL = tf.Tensor.__bool__


@contextlib.contextmanager
def patched(*changes: tuple[Any, str, Any]) -> Iterator[None]:
    """Sets each `(owner, name, value)` for the block. Blocks in threads may end in any order.

    All threads see a patched method, so outside gantrain's calls it must behave like the original.
    """
    block = object()
    with contextlib.ExitStack() as stack:
        for owner, name, value in changes:
            with _lock:
                own = vars(owner).get(name, _INHERITED)
                setattr(owner, name, value)
                _values.setdefault((id(owner), name), {None: own})[block] = value
            stack.callback(_withdraw, owner, name, block)
        yield


def _withdraw(owner: Any, name: str, block: object) -> None:
    with _lock:
        values = _values[id(owner), name]
        del values[block]
        *earlier, latest = values.values()
        if not earlier:
            del _values[id(owner), name]
        if latest is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, latest)


@contextlib.contextmanager
def set_for_block(variable: ContextVar[T], value: T) -> Iterator[T]:
    """Gives a context variable a value for the block, in this thread alone."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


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
    """Makes `==` and `!=` on tensors elementwise. In a `tf.Graph`, `x == 1.0` is otherwise False.

    With `for_graphs`, `if a == b` on two tensors still tests identity, as TF1 code expects.
    """
    with patched(*_OPERATORS), set_for_block(_for_graphs, for_graphs):
        yield
