"""Step two: each player's loss."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain import losses
from gantrain._base.graphs import outside_graphs, upstream, v1
from gantrain._graph.loss_calls import check_weight, run_loss
from gantrain._graph.network import discriminate, scopes_of
from gantrain._graph.updates import made_in
from gantrain._tuples import GANLoss
from gantrain.losses._reporting import precise, report

LossFn = Callable[..., tf.Tensor]
_CODES = "predicted_distributions"
# For each weight argument of `gan_loss`: the loss that it weights, and a model field that it needs.
_TERMS: dict[str, tuple[LossFn, str]] = {
    "gradient_penalty_weight": (losses.wasserstein_gradient_penalty, "real_data"),
    "mutual_information_penalty_weight": (losses.mutual_information_penalty, _CODES),
    "aux_cond_generator_weight": (losses.acgan_generator_loss, "one_hot_labels"),
    "aux_cond_discriminator_weight": (losses.acgan_discriminator_loss, "one_hot_labels"),
}


def gan_loss(
    model: Any,
    generator_loss_fn: LossFn = losses.wasserstein_generator_loss,
    discriminator_loss_fn: LossFn = losses.wasserstein_discriminator_loss,
    gradient_penalty_weight: Any = None,
    gradient_penalty_epsilon: float = 1e-10,
    gradient_penalty_target: float = 1.0,
    gradient_penalty_one_sided: bool = False,
    mutual_information_penalty_weight: Any = None,
    aux_cond_generator_weight: Any = None,
    aux_cond_discriminator_weight: Any = None,
    tensor_pool_fn: Callable[[Any], Any] | None = None,
    reduction: str = v1.losses.Reduction.SUM_BY_NONZERO_WEIGHTS,
    add_summaries: bool = True,
) -> GANLoss:
    """Adds up each player's adversarial loss, weighted extra terms and regularization losses.

    A weight is a number, a scalar tensor or a schedule of the global step. None or 0 leaves its
    term out.

    Args:
        model: A `GANModel`, `InfoGANModel` or `ACGANModel`.
        generator_loss_fn: A function of the model that returns a scalar.
        discriminator_loss_fn: A function of the model that returns the discriminator's scalar.
        gradient_penalty_weight: For `losses.wasserstein_gradient_penalty`.
        gradient_penalty_epsilon: That penalty's `epsilon`.
        gradient_penalty_target: That penalty's `target`.
        gradient_penalty_one_sided: That penalty's `one_sided`.
        mutual_information_penalty_weight: For InfoGAN's term, in both losses.
        aux_cond_generator_weight: For ACGAN's class loss, in the generator's loss.
        aux_cond_discriminator_weight: For ACGAN's class loss, in the discriminator's loss.
        tensor_pool_fn: Swaps in earlier samples for the discriminator; see `features.tensor_pool`.
        reduction: A `tf.compat.v1.losses.Reduction`, for the loss functions that take one.
        add_summaries: Whether to add a summary for each term.
    """
    if hasattr(model, "model_x2y"):
        raise ValueError("A CycleGANModel has two pairs of players. Use `cyclegan_loss`.")
    options = {"reduction": reduction, "add_summaries": add_summaries}

    def term(argument: str, weight: Any, of: Any, **kwargs: Any) -> Any:
        loss_fn, field = _TERMS[argument]
        weight = check_weight(argument, weight)
        if not tf.is_tensor(weight) and not weight:
            return 0.0
        if not hasattr(of, field):
            raise ValueError(
                f"`{argument}` needs a model with `{field}`, not a {type(of).__name__}."
            )
        value = loss_fn(of, **kwargs, **options)
        return tf.cast(weight, value.dtype) * value

    pooled = tensor_pool_adjusted_model(model, tensor_pool_fn)
    generator = call_loss("generator_loss_fn", generator_loss_fn, model, **options)
    discriminator = call_loss("discriminator_loss_fn", discriminator_loss_fn, pooled, **options)
    _refuse_swapped(model, (generator_loss_fn, discriminator_loss_fn), generator, discriminator)
    discriminator += term(
        "gradient_penalty_weight",
        gradient_penalty_weight,
        pooled,
        epsilon=gradient_penalty_epsilon,
        target=gradient_penalty_target,
        one_sided=gradient_penalty_one_sided,
    )
    information = "mutual_information_penalty_weight", mutual_information_penalty_weight
    generator += (shared := term(*information, model))
    discriminator += shared if pooled is model else term(*information, pooled)
    generator += term("aux_cond_generator_weight", aux_cond_generator_weight, model)
    discriminator += term("aux_cond_discriminator_weight", aux_cond_discriminator_weight, pooled)
    return regularized(model, GANLoss(generator, discriminator), add_summaries)


def _refuse_swapped(model: Any, fns: tuple[LossFn, LossFn], *values: tf.Tensor) -> None:
    """Raises if the two losses look swapped.

    The signs are the functions' names, or that only the generator's loss uses the real logits.
    """
    first, second = (getattr(getattr(fn, "func", fn), "__name__", "") for fn in fns)
    is_swapped = first.endswith("discriminator_loss") or second.endswith("generator_loss")
    if not outside_graphs():
        generator, discriminator = map(upstream, values)

        def uses(ops: set[tf.Operation], tensors: Any) -> bool:
            return any(x.op in ops for x in tf.nest.flatten(tensors) if tf.is_symbolic_tensor(x))

        is_swapped |= (
            uses(generator, model.discriminator_real_outputs)
            and uses(discriminator, model.discriminator_gen_outputs)
            and not uses(discriminator, model.discriminator_real_outputs)
        )
    if is_swapped:
        raise ValueError(
            f"The generator's loss is {first or fns[0]}, and the discriminator's is "
            f"{second or fns[1]}. Give a generator's loss first, and then a discriminator's."
        )


def call_loss(argument: str, loss_fn: LossFn, model: Any, **options: Any) -> tf.Tensor:
    """Calls a loss with the `options` that it accepts, except those that a `partial` has bound."""
    parameters = inspect.signature(loss_fn).parameters
    if next(iter(parameters), "").endswith("_outputs"):
        raise TypeError(
            f"`{argument}` must take the model, not tensors. Use the loss of the same name in "
            "`gantrain.losses`, or wrap it in `losses.args_to_gan_model`."
        )
    bound = (p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD)
    needed = [x for x in bound if parameters[x].default is inspect.Parameter.empty]
    if set(needed[1:]) - options.keys():
        raise TypeError(
            f"`{argument}` takes ({', '.join(needed)}), but a loss gets only the model tuple. Read "
            "the logits from its `discriminator_real_outputs` and `discriminator_gen_outputs`."
        )
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    taken = {
        name: value
        for name, value in options.items()
        if (takes_any or name in parameters) and name not in getattr(loss_fn, "keywords", ())
    }
    if (loss := run_loss(functools.partial(loss_fn, **taken), model)) is None:
        raise TypeError(f"`{argument}` must return a scalar tensor, but returned None.")
    return precise(loss)


def regularized(model: Any, loss: GANLoss, add_summaries: bool) -> GANLoss:
    """Adds the regularization losses of each player's scope."""
    totals = []
    for player, total in zip(("generator", "discriminator"), loss, strict=True):
        if parts := [tf.cast(part, total.dtype) for part in regularizers(model, player)]:
            total += report(f"{player}_regularization", tf.add_n(parts), add_summaries)
        totals.append(total)
    return GANLoss(*totals)


def regularizers(model: Any, player: str) -> list[tf.Tensor]:
    scopes = scopes_of(model, player)
    if outside_graphs():
        return [part for scope in scopes for part in getattr(scope, "regularization", ())]
    collection = v1.get_collection(v1.GraphKeys.REGULARIZATION_LOSSES)
    return [p for scope in scopes for p in collection if made_in(scope, p)]


def tensor_pool_adjusted_model(model: Any, tensor_pool_fn: Callable[[Any], Any] | None) -> Any:
    """Returns the model with pooled samples, and the discriminator's outputs for them.

    ACGAN's class logits stay those of the fresh samples, since its labels belong to them.

    Args:
        model: A `GANModel`, `InfoGANModel` or `ACGANModel`.
        tensor_pool_fn: It gets and returns `(generator_inputs, generated_data)`, with the
            structured inputs third for InfoGAN. None leaves the model as it is.
    """
    if tensor_pool_fn is None:
        return model
    if not hasattr(model, "generator_inputs"):
        raise ValueError(f"`tensor_pool_fn` does not work on a {type(model).__name__}.")
    fields = ["generator_inputs", "generated_data", "structured_generator_inputs"]
    fields = [field for field in fields if hasattr(model, field)]
    values = tensor_pool_fn(tuple(getattr(model, field) for field in fields))
    model = model._replace(**dict(zip(fields, values, strict=True)))
    fn = getattr(model, "discriminator_and_aux_fn", model.discriminator_fn)
    outputs = discriminate(fn, model.discriminator_scope, model.generated_data, values[0])
    if hasattr(model, "predicted_distributions"):
        model = model._replace(predicted_distributions=outputs[1])
    has_head = hasattr(model, "predicted_distributions") or hasattr(model, "one_hot_labels")
    return model._replace(discriminator_gen_outputs=outputs[0] if has_head else outputs)
