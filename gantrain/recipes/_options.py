"""Declares and validates a recipe's settings, whether from Python, flags or `settings.json`."""

import dataclasses
import math
import numbers
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from gantrain.recipes._loss_pairs import LossPair, checked_loss


class Option(NamedTuple):
    kind: type
    help: str = ""
    low: float = 0
    high: float = math.inf
    choices: Collection[str] = ()

    def checked(self, value: Any) -> Any:
        """Returns the validated value in its JSON form. Errors omit the option's name."""
        if self.kind is LossPair:
            return checked_loss(value)
        if self.kind is list:
            sides = value if isinstance(value, list | tuple) else [value, value]
            if len(sides) == 2 and all(self._fits(side, numbers.Integral) for side in sides):
                return list(map(int, sides))
        elif self.kind is tuple:
            parts: Any = value if isinstance(value, list | tuple | range) else [None]
            if all(isinstance(x, numbers.Real) and math.isfinite(x) for x in parts):
                return [int(x) if isinstance(x, numbers.Integral) else float(x) for x in parts]
        elif self.kind is Path:
            if "://" in str(value):
                raise ValueError(f"needs a local path, so download {value} first")
            if isinstance(value, str | os.PathLike) and value != "":
                return str(Path(value).expanduser().absolute())
        elif self.kind in (int, float):
            if self._fits(value, numbers.Integral if self.kind is int else numbers.Real):
                return self.kind(value)
        elif isinstance(value, self.kind) and (not self.choices or value in self.choices):
            return value
        if self.choices and isinstance(value, str):
            raise ValueError(f"cannot be {value!r}; choose from {', '.join(self.choices)}")
        limits = f"from {self.low} to {self.high}"
        limits = f"of at least {self.low}" if self.high == math.inf else limits
        needs = {
            int: f"a whole number {limits}",
            float: f"a number {limits}",
            list: f"a side, or a height and width, {limits}",
            tuple: "a list of numbers, such as 0,1",
            Path: "a path",
            str: "a string",
        }.get(self.kind, self.kind.__name__)
        raise ValueError(f"needs {needs}, not {value!r}")

    def _fits(self, value: Any, kind: type[Any]) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and self.low <= value <= min(self.high, 1e300)


def option(
    default: Any,
    kind: type,
    help: str,
    low: float = 0,
    high: float = math.inf,
    *,
    choices: Collection[str] = (),
) -> Any:
    """Declares a field of a recipe, which is checked, and is a flag of `gantrain train`.

    Args:
        default: Its value, or None for one that `Recipe.defaults` chooses to suit the data.
        kind: `int`, `float`, `bool`, `str`, `pathlib.Path`, `list` for a height and a width, or
            `tuple` for any list of numbers.
        help: What `--help` says about it.
        low: The smallest number that it takes.
        high: The largest number that it takes.
        choices: The strings that it accepts. If empty, it accepts any.
    """
    metadata = {Option: Option(kind, help, low, high, choices)}
    return dataclasses.field(default=default, metadata=metadata)
