"""Turns losses of tensors into losses of a model tuple."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._tuples import CycleGANModel, GANLoss, GANModel, directions
from gantrain.losses import wargs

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


def stargan_generator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a generator loss from `wargs` as a function of a `StarGANModel`."""
    return args_to_gan_model(loss_fn)


def stargan_discriminator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a discriminator loss from `wargs` as a function of a `StarGANModel`."""
    return args_to_gan_model(loss_fn)


def stargan_gradient_penalty_wrapper(loss_fn: Loss) -> Loss:
    """Returns a gradient penalty from `wargs` as a function of a `StarGANModel`."""
    return args_to_gan_model(loss_fn)


def cycle_consistency_loss(
    cyclegan_model: CycleGANModel, scope: str | None = None, add_summaries: bool = False
) -> tf.Tensor:
    """The mean, over both directions, of the L1 distance after a round trip."""
    if not isinstance(cyclegan_model, CycleGANModel):
        raise ValueError(f"Needs a CycleGANModel, not {type(cyclegan_model).__name__}.")
    x2y, y2x, reconstructed_x, reconstructed_y = cyclegan_model
    x, y = x2y.generator_inputs, y2x.generator_inputs
    return wargs.cycle_consistency_loss(
        x, reconstructed_x, y, reconstructed_y, scope, add_summaries
    )


def combine_adversarial_loss(
    gan_loss: GANLoss,
    gan_model: Any,
    non_adversarial_loss: tf.Tensor,
    weight_factor: Any = None,
    gradient_ratio: Any = None,
    gradient_ratio_epsilon: float = 1e-6,
    scalar_summaries: bool = True,
    gradient_summaries: bool = True,
) -> GANLoss:
    """Returns `gan_loss`, with `non_adversarial_loss` plus its weighted generator loss.

    `wargs.combine_adversarial_loss` explains the weight.
    """
    combined = wargs.combine_adversarial_loss(
        non_adversarial_loss,
        gan_loss.generator_loss,
        weight_factor,
        gradient_ratio,
        gradient_ratio_epsilon,
        gan_model.generator_variables,
        scalar_summaries,
        gradient_summaries,
    )
    return gan_loss._replace(generator_loss=combined)
