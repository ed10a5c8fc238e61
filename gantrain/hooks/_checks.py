"""Checks of the hooks' arguments."""

import contextlib
import math
from typing import Any


def check_number(name: str, value: Any, high: float = math.inf) -> None:
    with contextlib.suppress(TypeError, ValueError):
        if 0 <= value <= high:
            return
    needed = "a number that is not negative" if high == math.inf else f"from 0 to {high}"
    raise ValueError(f"`{name}` must be {needed}, not {value!r}.")
