"""Argument checks that several modules share."""

import numbers
import sys
import traceback
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")


def warn(message: str) -> None:
    """Warns at the user's line that called into gantrain."""
    files = [Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(i for i, file in enumerate(files) if file.is_relative_to(_PACKAGE))
    warnings.warn(message, stacklevel=outermost + 2)
