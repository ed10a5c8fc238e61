"""Argument checks, shared argument docs, and warnings that point at the user's code."""

import inspect
import math
import numbers
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).parents[1]


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Raises `ValueError` unless low <= value <= high. A tensor passes: its value is unknown."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    within = isinstance(value, numbers.Real) and low <= float(value) <= high
    if not within and not hasattr(value, "__tf_tensor__"):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be a number {bounds}, not {value!r}.")


def warn(message: str) -> None:
    """Warns at the user's line that called into gantrain."""
    files = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(i for i, file in enumerate(files) if file.is_relative_to(_PACKAGE))
    warnings.warn(message, stacklevel=outermost + 2)


def describe_arguments(target: Callable[..., Any], meanings: Mapping[str, str]) -> None:
    """Appends an `Args:` section to `target`'s docstring, for its arguments in `meanings`."""
    names = [name for name in inspect.signature(target).parameters if name in meanings]
    lines = [f"    {name}: {meanings[name]}" for name in names]
    target.__doc__ = "\n".join([inspect.cleandoc(target.__doc__ or ""), "", "Args:", *lines])
