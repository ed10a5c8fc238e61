"""A recipe's `loss`: one of the library's pairs by name, or two functions of the user's."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from gantrain import losses
from gantrain._base.files import digest

# Each pair of adversarial losses in the library, and the prefix of its two functions.
_PREFIXES = {
    prefix.removeprefix("wasserstein_"): prefix
    for prefix in (name.removesuffix("_generator_loss") for name in dir(losses))
    if f"{prefix}_discriminator_loss" in dir(losses) and prefix != "acgan"
}
NAMES = tuple(_PREFIXES)


class LossPair(NamedTuple):
    """The user's own functions of the model tuple, and the name that a run records."""

    generator: Callable[..., Any]
    discriminator: Callable[..., Any]
    name: str

    @property
    def code(self) -> str:
        """A digest that changes with the formula, after the version of Python that it is for."""
        python = ".".join(map(str, sys.version_info[:2]))
        return f"{python} {digest(_formula(self.generator, []), _formula(self.discriminator, []))}"


def checked_loss(value: Any) -> str | LossPair:
    """A name with a colon is what a run recorded of the user's functions. It is never imported."""
    if isinstance(value, LossPair) or (isinstance(value, str) and (value in NAMES or ":" in value)):
        return value
    if isinstance(value, tuple | list) and len(value) == 2 and all(map(callable, value)):
        names = (getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__) for fn in value)
        return LossPair(value[0], value[1], ":".join(names))
    raise ValueError(
        f"cannot be {value!r}; choose from {', '.join(NAMES)}, or give a pair of functions "
        "(generator_loss, discriminator_loss), on the command line as FILE.py:NAME"
    )


def name_of(loss: Any) -> Any:
    return loss.name if isinstance(loss, LossPair) else loss


def functions_of(loss: str | LossPair) -> tuple[Callable[..., Any], Callable[..., Any]]:
    if isinstance(loss, LossPair):
        return loss.generator, loss.discriminator
    if loss not in NAMES:
        raise ValueError(f"`loss` {loss} is only a name; give its pair of functions")
    generator = getattr(losses, f"{_PREFIXES[loss]}_generator_loss")
    discriminator = getattr(losses, f"{_PREFIXES[loss]}_discriminator_loss")
    if loss in ("modified", "minimax"):
        discriminator = functools.partial(discriminator, label_smoothing=0.0)
    return generator, discriminator


def has_changed(stored_code: str, pair: LossPair) -> bool:
    """Bytecode differs between versions of Python, so only digests of one version compare."""
    return stored_code != pair.code and stored_code.split()[0] == pair.code.split()[0]


def _formula(value: Any, seen: list[Any]) -> Any:
    """A function's bytecode, with the numbers and the user's other functions that it refers to."""
    if isinstance(value, bool | int | float | str | None):
        return value
    if any(value is other for other in seen):
        return "again"
    seen = [*seen, value]
    if isinstance(value, tuple):
        return [_formula(part, seen) for part in value]
    if isinstance(value, dict):
        return [(_formula(key, seen), _formula(part, seen)) for key, part in value.items()]
    if isinstance(value, functools.partial):
        return _formula((value.func, value.args, value.keywords), seen)
    if isinstance(value, types.CodeType):
        # The first constant may be the docstring.
        constants = [x for i, x in enumerate(value.co_consts) if i or not isinstance(x, str)]
        constants = [x for x in constants if x is not None]
        return value.co_code, value.co_names, _formula(tuple(constants), seen)
    if isinstance(value, types.MethodType):
        return _formula((value.__func__, value.__self__), seen)
    is_function = isinstance(value, types.FunctionType)
    function: Any = value if is_function else vars(type(value)).get("__call__")
    if not isinstance(function, types.FunctionType):
        return None
    closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
    attributes = getattr(value, "__dict__", {})
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if package == "gantrain":  # Its code may change with a release, but not what it was given.
        if getattr(losses, name := getattr(value, "__name__", ""), None) is value:
            return name
        kinds = int | float | types.FunctionType | functools.partial
        given = [x for x in (*closure, *attributes.values()) if isinstance(x, kinds)]
        return _formula(tuple(given), seen)
    if package in ("tensorflow", "keras", "numpy"):
        return getattr(value, "__name__", ""), _formula(attributes.get("__wrapped__"), seen)
    if not is_function:
        return _formula((function, attributes), seen)
    used = {
        name: value.__globals__[name]
        for name in _names(value.__code__)
        if name in value.__globals__
    }
    return _formula((value.__code__, value.__defaults__, value.__kwdefaults__, used, closure), seen)


def _names(code: types.CodeType) -> list[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]
