"""What all losses share: precision, weights, reduction, name scopes, collections, summaries."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import attach, outside_graphs, root_graph, v1
from gantrain._graph.effects import Term
from gantrain._graph.logits import are_alike, are_critics, before_activation
from gantrain._keras.calls import current_call
from gantrain.losses._models import args_to_gan_model

# What a loss formula returns: a list of (unreduced values, weights) pairs.
Terms = list[tuple[tf.Tensor, Any]]

_COMMON = {
    "scope": None,
    "loss_collection": v1.GraphKeys.LOSSES,
    "reduction": v1.losses.Reduction.SUM_BY_NONZERO_WEIGHTS,
    "add_summaries": False,
}


def weighted(formula: Callable[..., Terms], name: str = "") -> Callable[..., tf.Tensor]:
    """Makes a loss of a model tuple from a formula: the sum of its weighted and reduced terms.

    The loss also takes `scope`, `loss_collection`, `reduction` and `add_summaries`, with their
    meaning in `tf.compat.v1.losses`.
    """
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    common = [inspect.Parameter(name, kind, default=value) for name, value in _COMMON.items()]
    own = inspect.signature(formula).parameters.values()
    signature = inspect.Signature(sorted([*own, *common], key=lambda parameter: parameter.kind))

    def reduced(given: dict[str, Any], reduction: str) -> tf.Tensor:
        for key in given:
            if key.endswith("_logits"):
                given[key] = logits(given[key], ["Sigmoid", "Softmax"])
            elif key.endswith("_outputs"):
                # A loss that regresses to labels, such as least squares, also takes probabilities.
                is_regression = "real_label" in signature.parameters
                given[key] = logits(given[key], [] if is_regression else ["Sigmoid"])
        if not isinstance(terms := formula(**given), list):
            raise TypeError(f"{loss.__name__} must return a list of (values, weights) pairs.")
        parts = [
            v1.losses.compute_weighted_loss(values, weights, None, None, reduction)
            for values, weights in terms
        ]
        return sum(parts[1:], parts[0])

    @functools.wraps(formula)
    def loss(*args: Any, **kwargs: Any) -> tf.Tensor:
        given = signature.bind(*args, **kwargs).arguments
        scope, collection, reduction, add_summaries = (given.pop(*pair) for pair in _COMMON.items())
        # LeCam keeps one pair of anchors per discriminator, so it takes all critics' logits joined.
        critics = each_critic(given, together="discriminator_scope" in given)
        with v1.name_scope(scope, loss.__name__):
            totals = [reduced(arguments, reduction) for arguments in critics]
            total = totals[0] if len(totals) == 1 else tf.add_n(totals) / len(totals)
        if collection:
            v1.losses.add_loss(total, collection)
        return report(loss.__name__, total, add_summaries)

    loss.__name__ = name or formula.__name__
    loss.__signature__ = signature  # type: ignore[attr-defined]
    return args_to_gan_model(loss)


def each_critic(arguments: dict[str, Any], together: bool = False) -> list[dict[str, Any]]:
    """Returns one set of loss arguments per critic, if the critics' logits differ in shape.

    With `together`, returns a single set, in which their logits are flattened and concatenated.
    """
    lists = {
        name: outputs
        for name, outputs in arguments.items()
        if name.endswith("_outputs") and are_critics(outputs) and not are_alike(outputs)
    }
    if together:
        flat = {name: [tf.reshape(logits(x), [-1]) for x in parts] for name, parts in lists.items()}
        return [arguments | {name: tf.concat(parts, 0) for name, parts in flat.items()}]
    rows = zip(*lists.values(), strict=True)
    return [arguments | dict(zip(lists, row, strict=True)) for row in rows] or [arguments]


def report(name: str, loss: tf.Tensor, add_summaries: bool = False) -> tf.Tensor:
    """Returns `loss`, named so that it is logged: by a summary op, or else by `gan_train`."""
    if _can_be_logged():
        attach(loss, Term(name, loss, add_summaries))
        if add_summaries:
            v1.summary.scalar(f"loss_terms/{name}", tf.reduce_mean(loss))
    return loss


def term(name: str, value: Any) -> Any:
    """Returns `value`, and logs its mean as `loss_terms/<name>` with the run's summaries.

    The mean goes to TensorBoard, `metrics.jsonl` and the report, whether or not the loss uses it.
    If the term is the first value in a step that is NaN or infinite, the error names it.

    Args:
        name: What to call it.
        value: A tensor of any shape, a variable or a number.
    """
    if _can_be_logged():
        named = Term(name, tf.reduce_mean(precise(value)))
        v1.get_collection_ref(Term).append(named)
        if tf.is_symbolic_tensor(value):
            attach(value, named)
    elif not outside_graphs():
        warn(f"The term {name!r} is not logged, since it lies in a tf.function, loop or branch.")
    return value


def _can_be_logged() -> bool:
    if outside_graphs():
        return False
    # A term in `lazy`'s conditional branch can be logged too, since `lazy` makes it an output.
    return v1.get_default_graph() in (root_graph(), getattr(current_call(), "graph", None))


def paired(real: Any, generated: Any) -> tuple[Any, Any]:
    """Returns both batches cut to the shorter one, since a data set's last batch may be short."""
    shapes = real.shape, generated.shape
    if not all(shape.rank for shape in shapes) or (shapes[0][0] or -1) == shapes[1][0]:
        return real, generated
    rows = tf.minimum(tf.shape(real)[0], tf.shape(generated)[0])
    return real[:rows], generated[:rows]


def precise(values: Any) -> tf.Tensor:
    """Returns `values` in at least float32. In 16 bits, sums and squares overflow or round off."""
    values = tf.convert_to_tensor(values)
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def logits(outputs: Any, activations: Sequence[str] = ("Sigmoid",)) -> tf.Tensor:
    """Returns a discriminator's outputs as one tensor, before any of these final `activations`."""
    if outputs is None:
        raise ValueError("This loss needs discriminator outputs that the model holds as None.")
    if (
        tf.nest.is_nested(outputs)
        and any(map(tf.is_tensor, tf.nest.flatten(outputs)))
        and not are_alike(outputs)
    ):
        raise TypeError(
            "The discriminator returns several outputs, where one tensor of logits is needed. Use "
            "`acgan_model` or `infogan_model`, a loss of your own, or a function that picks one. "
            "Return several critics' logits as a list, each with a last axis of 1."
        )
    if activations:
        outputs = tf.nest.map_structure(lambda x: before_activation(x, *activations), outputs)
    return precise(outputs)
