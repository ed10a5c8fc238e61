"""Arguments that many callables share are described once, and added to each docstring."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def describe_arguments(target: Callable[..., Any], meanings: Mapping[str, str]) -> None:
    """Ends the docstring of `target` with the meaning of each argument that has one."""
    names = [name for name in inspect.signature(target).parameters if name in meanings]
    lines = [f"    {name}: {meanings[name]}" for name in names]
    target.__doc__ = "\n".join([inspect.cleandoc(target.__doc__ or ""), "", "Args:", *lines])
