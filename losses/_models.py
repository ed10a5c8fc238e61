"""Turns losses of tensors into losses of a model tuple."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._tuples import GANModel, directions

Loss = Callable[..., tf.Tensor]


def args_to_gan_model(loss_fn: Loss) -> Loss:
    """Returns `loss_fn` as a function of a model tuple, whose fields fill arguments by name.

    A `StarGANModel` also fills the arguments named after `GANModel`'s fields.
    """
    parameters = inspect.signature(loss_fn).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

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
        given = taken | kwargs
        if missing := [p.name for p in named if p.default is p.empty and p.name not in given]:
            raise ValueError(
                f"{getattr(loss_fn, '__name__', loss_fn)} needs {missing}, which a "
                f"{type(gan_model).__name__} does not hold. Pass a fitting model, or a keyword."
            )
        return loss_fn(**given)

    # `gan_loss` reads the signature to learn whether the loss takes `reduction`.
    model = inspect.Parameter("gan_model", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    options = [p.replace(kind=p.KEYWORD_ONLY) for p in named if p.name not in GANModel._fields]
    rest = [p for p in parameters if p.kind is p.VAR_KEYWORD]
    loss.__signature__ = inspect.Signature([model, *options, *rest])  # type: ignore[attr-defined]
    return loss


# TF-GAN needed these for a `StarGANModel`.
stargan_generator_loss_wrapper = args_to_gan_model
stargan_discriminator_loss_wrapper = args_to_gan_model
stargan_gradient_penalty_wrapper = args_to_gan_model
