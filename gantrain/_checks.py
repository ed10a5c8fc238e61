"""Argument checks that several modules share."""

import numbers
import sys
import warnings
from pathlib import Path
from types import FrameType


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")


def warn(message: str) -> None:
    """Warns at the first line of the call stack that is outside gantrain."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and Path(__file__).parent in Path(frame.f_code.co_filename).parents:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
