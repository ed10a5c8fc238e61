"""Turns losses of tensors into losses of a model tuple."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from gantrain._base.docstrings import describe_arguments
from gantrain._tuples import GANModel, StarGANModel, directions
from gantrain.losses._meanings import MEANINGS

Loss = Callable[..., tf.Tensor]
Function = TypeVar("Function", bound=Callable[..., Any])
_FIELDS = {*GANModel._fields, *StarGANModel._fields}


def args_to_gan_model(loss_fn: Loss) -> Loss:
    """Returns `loss_fn` as a function of a model tuple, whose fields fill arguments by name.

    A `StarGANModel` also fills the arguments named after `GANModel`'s fields. The result can be
    pickled if `loss_fn` can.
    """
    if not (getattr(loss_fn, "__module__", None) or "").startswith("gantrain.losses._"):
        return _Adapted(loss_fn)
    # Pickle finds a function by its module and name, so the library's get their public ones.
    loss_fn.__module__, loss_fn.__qualname__ = "gantrain.losses.wargs", loss_fn.__name__
    of_model = public(_of_model(loss_fn))
    for form in loss_fn, of_model:
        describe_arguments(form, MEANINGS)
    return of_model


def public(loss: Function) -> Function:
    """Makes pickles name a loss as users do, so that it is free to move between files."""
    loss.__module__ = "gantrain.losses"
    return loss


def stargan_generator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a generator's loss of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If no argument is named after a field, the first gets
            the translations' logits.
    """
    return _Adapted(loss_fn, ("discriminator_gen_outputs",))


def stargan_discriminator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a discriminator's loss of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If no argument is named after a field, the first two
            get the logits of the real data and of the translations.
    """
    return _Adapted(loss_fn, ("discriminator_real_outputs", "discriminator_gen_outputs"))


def stargan_gradient_penalty_wrapper(loss_fn: Loss) -> Loss:
    """Returns a gradient penalty of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If it takes `**kwargs`, they get the five fields that
            `wargs.wasserstein_gradient_penalty` takes.
    """
    data = "real_data", "generated_data", "generator_inputs"
    return _Adapted(loss_fn, (), (*data, "discriminator_fn", "discriminator_scope"))


class _Adapted:
    """A user's loss, as an object because a closure cannot be pickled."""

    def __init__(self, loss_fn: Loss, *fields: tuple[str, ...]) -> None:
        loss = _of_model(loss_fn, *fields)
        functools.update_wrapper(self, loss)
        self.__wrapped__, self._loss, self._fields = loss_fn, loss, fields

    def __call__(self, *args: Any, **kwargs: Any) -> tf.Tensor:
        return self._loss(*args, **kwargs)

    def __reduce__(self) -> Any:
        name = self._loss.__qualname__
        # As a decorator's result, it has taken the name by which its function would be found.
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return _Adapted, (self.__wrapped__, *self._fields)


def _of_model(loss_fn: Loss, first: tuple[str, ...] = (), further: tuple[str, ...] = ()) -> Loss:
    """The fields `first` go by position to a function that names none, `further` to `**kwargs`."""
    parameters = inspect.signature(loss_fn).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    rest = [p for p in parameters if p.kind is p.VAR_KEYWORD]
    if any(p.name in _FIELDS for p in named):
        first = ()
    named = [p for i, p in enumerate(named) if i >= len(first) or p.kind is p.KEYWORD_ONLY]

    @functools.wraps(loss_fn)
    def loss(gan_model: Any, **kwargs: Any) -> tf.Tensor:
        if not hasattr(gan_model, "_asdict"):
            raise TypeError(
                f"This loss takes a model tuple, not {type(gan_model).__name__}. The losses of "
                "tensors are in `gantrain.losses.wargs`."
            )
        plain, *others = directions(gan_model)
        fields = gan_model._asdict() | ({} if others else plain._asdict())
        taken = {
            p.name: fields[p.name]
            for p in named
            if p.name in fields and (fields[p.name] is not None or p.default is p.empty)
        }
        if twice := sorted(taken.keys() & kwargs.keys()):
            raise ValueError(f"{twice} is in the model already. Use `model._replace` to change it.")
        given = {name: fields[name] for name in further if rest and name in fields} | taken | kwargs
        missing = [name for name in first if name not in fields]
        missing += [p.name for p in named if p.default is p.empty and p.name not in given]
        if missing:
            raise ValueError(
                f"{getattr(loss_fn, '__name__', loss_fn)} needs {missing}, which a "
                f"{type(gan_model).__name__} does not hold. Pass a fitting model, or a keyword."
            )
        return loss_fn(*(fields[name] for name in first), **given)

    # `gan_loss` reads the signature to learn whether the loss takes `reduction`.
    model = inspect.Parameter("gan_model", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    options = [p.replace(kind=p.KEYWORD_ONLY) for p in named if p.name not in GANModel._fields]
    loss.__signature__ = inspect.Signature([model, *options, *rest])  # type: ignore[attr-defined]
    return loss
