"""A recipe's `loss`: one of the library's pairs by name, or two functions of the user's."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gantrain import losses
from gantrain.recipes._code import digest_of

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
        return digest_of((self.generator, self.discriminator))


def checked_loss(value: Any) -> str | LossPair:
    """Validates a `loss` setting. A name with a colon is a stored run's record, never imported."""
    if isinstance(value, tuple | list) and len(value) == 2 and all(map(callable, value)):
        names = (getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__) for fn in value)
        value = LossPair(value[0], value[1], ":".join(names))
    if isinstance(value, LossPair) and value.generator is value.discriminator:
        raise ValueError(
            f"cannot be {value.name}, which has one function twice; give one for each player"
        )
    if isinstance(value, LossPair) or (isinstance(value, str) and (value in NAMES or ":" in value)):
        return value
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
        raise ValueError(f"`loss` {loss} is custom, so give its pair of functions again")
    generator = getattr(losses, f"{_PREFIXES[loss]}_generator_loss")
    discriminator = getattr(losses, f"{_PREFIXES[loss]}_discriminator_loss")
    if loss in ("modified", "minimax"):
        discriminator = functools.partial(discriminator, label_smoothing=0.0)
    return generator, discriminator
