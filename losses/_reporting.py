"""What all losses share: precision, weights, reduction, name scopes, collections, summaries."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import attach, root_graph, v1
from gantrain.losses._models import args_to_gan_model

# A formula gives terms: each is its unreduced values, and their weights.
Terms = list[tuple[tf.Tensor, Any]]

_COMMON = {
    "scope": None,
    "loss_collection": v1.GraphKeys.LOSSES,
    "reduction": v1.losses.Reduction.SUM_BY_NONZERO_WEIGHTS,
    "add_summaries": False,
}


class Term(NamedTuple):
    """A named part of a loss. `gan_train` logs those that have no summary of their own."""

    name: str
    value: tf.Tensor
    has_summary: bool


def weighted(formula: Callable[..., Terms], name: str = "") -> Callable[..., tf.Tensor]:
    """Makes a loss of a model tuple from a formula: the sum of its weighted and reduced terms.

    The loss also takes `scope`, `loss_collection`, `reduction` and `add_summaries`, with their
    meaning in `tf.compat.v1.losses`.
    """
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    common = [inspect.Parameter(name, kind, default=value) for name, value in _COMMON.items()]
    own = inspect.signature(formula).parameters.values()
    signature = inspect.Signature(sorted([*own, *common], key=lambda parameter: parameter.kind))

    @functools.wraps(formula)
    def loss(*args: Any, **kwargs: Any) -> tf.Tensor:
        given = signature.bind(*args, **kwargs).arguments
        scope, collection, reduction, add_summaries = (given.pop(*pair) for pair in _COMMON.items())
        for key in given:
            if key.endswith(("_outputs", "_logits")):
                given[key] = logits(given[key])
        with v1.name_scope(scope, loss.__name__):
            parts = [
                v1.losses.compute_weighted_loss(values, weights, None, None, reduction)
                for values, weights in formula(**given)
            ]
            total = sum(parts[1:], parts[0])
        if collection:
            v1.losses.add_loss(total, collection)
        return report(loss.__name__, total, add_summaries)

    loss.__name__ = name or formula.__name__
    loss.__signature__ = signature  # type: ignore[attr-defined]
    return args_to_gan_model(loss)


def report(name: str, loss: tf.Tensor, add_summaries: bool = False) -> tf.Tensor:
    """Makes a loss known by name, as a summary or else for `gan_train` to log."""
    if not tf.executing_eagerly() and v1.get_default_graph() is root_graph():
        attach(loss, Term(name, loss, add_summaries))
        if add_summaries:
            v1.summary.scalar(f"loss_terms/{name}", tf.reduce_mean(loss))
    return loss


def precise(values: Any) -> tf.Tensor:
    """At least float32: sums and squares overflow or lose their digits in 16 bits."""
    values = tf.convert_to_tensor(values)
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def logits(outputs: Any) -> tf.Tensor:
    if outputs is None:
        raise ValueError("This loss needs discriminator outputs that the model holds as None.")
    if isinstance(outputs, tuple) and any(map(tf.is_tensor, outputs)):
        raise TypeError(
            "The discriminator returns several outputs, where one tensor of logits is needed. Use "
            "`acgan_model` or `infogan_model`, or a loss of your own."
        )
    if tf.is_symbolic_tensor(outputs):
        op = outputs.op
        while op.type in ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast"):
            op = op.inputs[0].op
        if op.type in ("Sigmoid", "Softmax"):
            warn(
                f"The discriminator ends in a {op.type.lower()}, but gantrain's losses take "
                "logits. Remove the last activation."
            )
    return precise(outputs)
