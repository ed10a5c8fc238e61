"""Losses that apply only on some steps: lazy regularization, and a delayed start."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.cond_v2 import cond_v2

from gantrain._base.checks import check_count
from gantrain._base.devices import on_host
from gantrain._base.graphs import (
    attach,
    attached,
    global_step,
    outside_graphs,
    per_graph,
    shared_read,
    v1,
)
from gantrain._graph import updates
from gantrain._graph.counters import Counters
from gantrain._graph.effects import Start, Term
from gantrain._graph.loss_calls import Owned, run_loss
from gantrain.losses._reporting import precise, report


def lazy(penalty_fn: Callable[[Any], tf.Tensor], every: int) -> Callable[[Any], tf.Tensor]:
    """Returns a penalty that is `every * penalty_fn(model)` on one update in `every`, else 0.

    This is lazy regularization (Karras et al. 2020, StyleGAN2). The updates counted are those of
    the train op whose loss includes the penalty, and the first one computes it. The other updates
    skip the computation, leave the penalty's state unchanged and do not log its terms.

    Args:
        penalty_fn: A function of the model tuple that returns a scalar.
        every: The number of updates between two computations of the penalty.
    """
    check_count("every", every)

    def lazy_penalty(model: Any) -> tf.Tensor:
        if outside_graphs():
            return every * precise(run_loss(penalty_fn, model))
        with on_host():
            due = tf.equal(per_graph(Counters).new("lazy") % every, 0)
        value = _Branch(lambda: run_loss(penalty_fn, model)).taken_if(due)
        name = getattr(penalty_fn, "__name__", "").strip("<>")
        return every * report(
            f"lazy_{name}" if name not in ("", "lambda") else "lazy_penalty", value
        )

    return lazy_penalty


def starting_at(loss_fn: Callable[..., tf.Tensor], step: int) -> Callable[..., tf.Tensor]:
    """Returns a loss that is 0 before the global `step`, and `loss_fn` from then on.

    Use it to let a generator learn from its other losses first. Until that step, a player with no
    other loss makes no update, and the diagnosis skips its checks of the discriminator and of mode
    collapse. Outside a graph, the result always equals `loss_fn`.

    Args:
        loss_fn: A function of the model tuple that returns a scalar.
        step: The first global step at which the loss applies.
    """
    check_count("step", step, minimum=0)

    @functools.wraps(loss_fn, updated=())
    def loss(*args: Any, **kwargs: Any) -> tf.Tensor:
        value = precise(loss_fn(*args, **kwargs))
        if not outside_graphs():
            value *= tf.cast(global_step() >= step, value.dtype)
            attach(value, Start(step))
        return value

    loss.keywords = getattr(loss_fn, "keywords", {})  # type: ignore[attr-defined]
    return loss


class _Branch:
    """Computes a penalty in one branch of a conditional, and gives 0 in the other.

    Only a branch's outputs can be used outside it. So the penalty's state updates, logged terms and
    summaries are returned as extra outputs.
    """

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = compute

    def taken_if(self, due: tf.Tensor) -> tf.Tensor:
        # Unlike `tf.cond`, this builds a graph for the branch after `disable_v2_behavior` too.
        value, state, terms, summaries = cond_v2(due, self._taken, self._skipped)
        attach(value, Owned(self._trained, list(zip(self._changed, state, strict=True))))
        for term, outside in zip(self._terms, terms, strict=True):
            attach(value, term._replace(value=outside, due=due))
        v1.get_collection_ref(v1.GraphKeys.SUMMARIES).extend(summaries)
        return value

    def _taken(self) -> list[Any]:
        value = tf.identity(precise(self._compute()))
        left = _taken_from_collections()
        if not updates.are_assignments(left[v1.GraphKeys.UPDATE_OPS]):
            raise ValueError("The update ops of a lazy penalty must be plain assignments.")
        if left[v1.GraphKeys.REGULARIZATION_LOSSES]:
            raise ValueError("A lazy penalty cannot add a regularization loss. Return their sum.")
        owned = attached(Owned, value)
        state = [pair for note in owned for pair in note.state]
        state += updates.new_state(left[v1.GraphKeys.UPDATE_OPS], v1.global_variables())
        terms = {id(term): term for term in attached(Term, value) + left[Term]}.values()
        self._trained = [variable for note in owned for variable in note.variables]
        self._changed = [variable for variable, _ in state]
        self._terms = [term for term in terms if not term.value.shape.rank]
        self._dtype, self._summaries = value.dtype, left[v1.GraphKeys.SUMMARIES]
        new_values = [tf.stop_gradient(new) for _, new in state]
        return [
            value,
            new_values,
            [tf.stop_gradient(t.value) for t in self._terms],
            self._summaries,
        ]

    def _skipped(self) -> list[Any]:
        return [
            tf.zeros([], self._dtype),
            [shared_read(variable) for variable in self._changed],
            [tf.zeros([], term.value.dtype) for term in self._terms],
            [tf.constant("") for _ in self._summaries],
        ]


def _taken_from_collections() -> dict[Any, list[Any]]:
    """Removes the current branch's items from the graph's collections, and returns them by key."""
    branch, taken = v1.get_default_graph(), collections.defaultdict[Any, list[Any]](list)
    for key in [*branch.get_all_collection_keys(), Term]:
        kept: list[Any] = []
        for item in (collection := branch.get_collection_ref(key)):
            graph = getattr(item.value if key is Term else item, "graph", None)
            (taken[key] if graph is branch else kept).append(item)
        collection[:] = kept
    return taken
