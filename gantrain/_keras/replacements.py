"""Temporary replacements of attributes, for what Keras and TensorFlow have no hook for."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
_INHERITED = object()
_lock = threading.Lock()
# For each replaced attribute: what its owner had, then the value of each block still open.
_values: dict[tuple[int, str], dict[object, Any]] = {}


@contextlib.contextmanager
def replaced(*changes: tuple[Any, str, Any]) -> Iterator[None]:
    """Sets each `(owner, name, value)` for the block. Blocks in threads may end in any order.

    All threads see a replaced method, so outside gantrain's calls it must do what it always did.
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
def holding(variable: ContextVar[T], value: T) -> Iterator[T]:
    """Gives a context variable a value for the block, in this thread alone."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
