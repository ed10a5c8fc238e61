"""Argument checks that several modules share."""

import math
import numbers
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).parents[1]


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Checks a number. A tensor passes, since its value is not known yet."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    within = isinstance(value, numbers.Real) and low <= float(value) <= high
    if not within and not hasattr(value, "__tf_tensor__"):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be a number {bounds}, not {value!r}.")


def check_function(name: str, value: object) -> None:
    """Checks an argument that is a function, or None."""
    if value is not None and not callable(value):
        raise TypeError(f"`{name}` must be a function, not {value!r}.")


def warn(message: str) -> None:
    """Warns at the user's line that called into gantrain."""
    files = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(i for i, file in enumerate(files) if file.is_relative_to(_PACKAGE))
    warnings.warn(message, stacklevel=outermost + 2)
