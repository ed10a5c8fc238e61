"""Argument checks that several modules share."""

import math
import numbers
import sys
import traceback
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"`{name}` must be a number {limits}, not {value!r}.")


def warn(message: str) -> None:
    """Warns at the user's line that called into gantrain."""
    files = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(i for i, file in enumerate(files) if file.is_relative_to(_PACKAGE))
    warnings.warn(message, stacklevel=outermost + 2)
