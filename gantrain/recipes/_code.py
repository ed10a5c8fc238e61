"""Digests of the user's code, which change with what it computes and not with its comments."""

import contextlib
import functools
import inspect
import site
import sys
import types
from collections.abc import Collection
from typing import Any

import numpy as np

from gantrain import losses
from gantrain._base.files import digest

_LIBRARIES = {"gantrain", *sys.stdlib_module_names} - {"__main__"}
_INSTALLED = *site.getsitepackages(), site.getusersitepackages()


def digest_of(code: Any, without: Collection[str] = ()) -> str:
    """Returns the Python version and a digest of `code`, except class attributes in `without`."""
    python = ".".join(map(str, sys.version_info[:2]))
    return f"{python} {digest(_Reader(without).read(code))}"


def has_changed(stored: str | None, now: str | None) -> bool:
    """Returns whether digests of the same Python version differ. Bytecode varies by version."""
    return bool(stored and now and stored != now and stored.split()[0] == now.split()[0])


class _Reader:
    """Lists a function's bytecode, with the values and the user's other code that it refers to."""

    def __init__(self, without: Collection[str]) -> None:
        self._without = without
        self._seen: set[int] = set()  # The functions and classes that are listed already.

    def read(self, value: Any, names: Collection[str] = ()) -> Any:
        """Returns `value` in a form to digest. Of objects and modules, only `names` are read."""
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "EagerTensor":
            return None if (array := np.asarray(value)).dtype.hasobject else digest(array)
        if isinstance(value, list) and "append" in names:  # A list that is appended to is a log.
            return None
        if isinstance(value, tuple | list):
            return [self.read(part, names) for part in value]
        if isinstance(value, dict):
            pairs = ((self.read(key), self.read(part, names)) for key, part in value.items())
            return [pair for pair in pairs if pair[1] is not None]
        if isinstance(value, functools.partial):
            return self.read((value.func, value.args, value.keywords), _names(value.func))
        if isinstance(value, types.CodeType):
            # The first constant may be the docstring.
            constants = [x for i, x in enumerate(value.co_consts) if i or not isinstance(x, str)]
            return value.co_code, value.co_names, self.read([x for x in constants if x is not None])
        if isinstance(value, types.MethodType):
            return self.read((value.__func__, value.__self__), _names(value))
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            held = (getattr(value, name, None) for name in ("fget", "func", "__func__"))
            return self.read(tuple(held))
        if isinstance(value, types.FunctionType | type):
            if id(value) in self._seen:
                return "again"
            self._seen.add(id(value))
            return self._class(value) if isinstance(value, type) else self._function(value)
        return self._object(value, names)

    def _function(self, function: types.FunctionType) -> Any:
        closure = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell's variable is not assigned yet.
                closure.append(cell.cell_contents)
        if _is_library(function.__globals__.get("__name__", "")):
            return self._of_library(function, closure)
        names = _names(function)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        parts = function.__code__, function.__defaults__, function.__kwdefaults__, used, *closure
        return self.read(parts, names)

    def _of_library(self, value: Any, closure: list[Any]) -> Any:
        """Reads a library callable's name or captured values, not its code, which may change."""
        if getattr(losses, name := getattr(value, "__name__", ""), None) is value:
            return name
        attributes = getattr(value, "__dict__", {})
        place = getattr(value, "__globals__", {}).get("__name__", type(value).__module__)
        if not place.startswith("gantrain."):
            return name, self.read(attributes.get("__wrapped__"))
        kinds = int, float, types.FunctionType, functools.partial
        return self.read([x for x in (*closure, *attributes.values()) if isinstance(x, kinds)])

    def _class(self, kind: type) -> Any:
        without, self._without = self._without, ()  # `without` is for the outermost class only.
        own = [base for base in reversed(kind.__mro__) if not _is_library(base.__module__)]
        members = {
            name: member
            for base in own
            for name, member in vars(base).items()
            if (name in ("__init__", "__call__") or not name.startswith("__"))
            and name not in without
        }
        return self.read(members, _mentioned(kind))

    def _object(self, value: Any, names: Collection[str]) -> Any:
        kind, is_module = type(value), isinstance(value, types.ModuleType)
        if is_module and _is_library(value.__name__):
            return None
        if callable(value) and _is_library(kind.__module__):
            return self._of_library(value, [])
        if any(base.__module__.startswith(("keras.", "tensorflow.")) for base in kind.__mro__):
            return self.read(kind)  # Only the class: the attributes change in training.
        mentioned = {*names, *(_mentioned(kind) if callable(value) else ())}
        used = {k: x for k, x in getattr(value, "__dict__", {}).items() if k in mentioned}
        # Dropping the names already followed ends any cycle of attribute references.
        return self.read((kind, used), mentioned - used.keys())


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in _LIBRARIES or file.startswith(_INSTALLED)


def _names(function: Any) -> list[str]:
    """Returns the global and attribute names that a function or code object refers to."""
    if not isinstance(code := getattr(function, "__code__", function), types.CodeType):
        return []
    return [*code.co_names, *(name for part in code.co_consts for name in _names(part))]


def _mentioned(kind: type) -> list[str]:
    methods = inspect.getmembers_static(kind, inspect.isfunction)
    return [name for _, method in methods for name in _names(method)]
