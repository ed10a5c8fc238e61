"""Turns losses of tensors into losses of a model tuple, and describes their arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import describe_arguments
from gantrain._tuples import GANModel, StarGANModel, directions

_WEIGHTS = "A scalar, or a tensor that broadcasts to the unreduced values, which weights"

MEANINGS = {
    "gan_model": (
        "A model tuple, whose fields give the tensors by name. Pass as keywords only those that "
        "it lacks. The result is a scalar."
    ),
    "real_data": "x: a batch, as a tensor or a nest of tensors.",
    "generated_data": "G(z): a batch of samples, shaped like the real data.",
    "generator_inputs": "z, which the discriminator gets as its second argument.",
    "discriminator_fn": "D, called as `discriminator_fn(data, generator_inputs)`.",
    "discriminator_scope": "The discriminator's variable scope.",
    "discriminator_real_outputs": "D(x): the logits for real data, `[batch, ...]`.",
    "discriminator_gen_outputs": "D(G(z)): the logits for generated data, `[batch, ...]`.",
    "discriminator_real_classification_logits": "For real data, `[batch, classes]`.",
    "discriminator_gen_classification_logits": "For generated data, `[batch, classes]`.",
    "one_hot_labels": "The classes of both batches, `[batch, classes]`.",
    "structured_generator_inputs": "A list of InfoGAN's codes, each `[batch, ...]`.",
    "predicted_distributions": "A TensorFlow Probability distribution for each code.",
    "label_smoothing": "The share of the real label that is spread evenly over all labels.",
    "real_label": "The output that stands for real data.",
    "fake_label": "The output that stands for generated data.",
    "real_hinge": "Real data costs nothing once its logit is above this.",
    "generated_hinge": "Generated data costs nothing once its logit is below minus this.",
    "weights": f"{_WEIGHTS} them.",
    "real_weights": f"{_WEIGHTS} those of real data.",
    "generated_weights": f"{_WEIGHTS} those of generated data.",
    "scope": "The name scope of the loss's ops.",
    "loss_collection": "The graph collection that the loss is added to, or None.",
    "reduction": "A `tf.compat.v1.losses.Reduction`. The default is the mean.",
    "add_summaries": "Whether to add a summary of the loss.",
}
Loss = Callable[..., tf.Tensor]
_FIELDS = {*GANModel._fields, *StarGANModel._fields}


def args_to_gan_model(loss_fn: Loss) -> Loss:
    """Returns `loss_fn` as a function of a model tuple, whose fields fill arguments by name.

    A `StarGANModel` also fills the arguments named after `GANModel`'s fields.
    """
    of_model = _of_model(loss_fn)
    if (getattr(loss_fn, "__module__", None) or "").startswith("gantrain.losses._"):
        describe_arguments(loss_fn, MEANINGS)
        describe_arguments(of_model, MEANINGS)
    return of_model


def stargan_generator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a generator's loss of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If no argument is named after a field, the first gets
            the translations' logits.
    """
    return _of_model(loss_fn, ("discriminator_gen_outputs",))


def stargan_discriminator_loss_wrapper(loss_fn: Loss) -> Loss:
    """Returns a discriminator's loss of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If no argument is named after a field, the first two
            get the logits of the real data and of the translations.
    """
    return _of_model(loss_fn, ("discriminator_real_outputs", "discriminator_gen_outputs"))


def stargan_gradient_penalty_wrapper(loss_fn: Loss) -> Loss:
    """Returns a gradient penalty of tensors as a loss of a `StarGANModel`.

    Args:
        loss_fn: As for `args_to_gan_model`. If it takes `**kwargs`, they get the five fields that
            `wargs.wasserstein_gradient_penalty` takes.
    """
    data = "real_data", "generated_data", "generator_inputs"
    return _of_model(loss_fn, (), (*data, "discriminator_fn", "discriminator_scope"))


def _of_model(loss_fn: Loss, first: tuple[str, ...] = (), further: tuple[str, ...] = ()) -> Loss:
    """Returns `loss_fn` as a function of a model tuple, whose fields fill arguments by name.

    If no argument is named after a field, the fields listed in `first` are passed by position. If
    `loss_fn` takes `**kwargs`, the fields listed in `further` are passed there.
    """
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
