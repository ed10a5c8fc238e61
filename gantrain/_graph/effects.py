"""Side outputs of networks and losses: named loss terms, and *effects* (prints and assertions)."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import upstream, v1

_EFFECTS = "PrintV2", "Print", "Assert", "CheckNumerics", "PyFunc", "EagerPyFunc"
_CALLERS = "If", "Case", "While", "StatefulPartitionedCall"


class Term(NamedTuple):
    """A named value that `gan_train` logs, if a loss depends on it or collection `Term` has it."""

    name: str
    value: tf.Tensor
    # If the term has a summary op of its own, `gan_train` does not log it a second time.
    has_summary: bool = False
    due: tf.Tensor | None = None  # For a lazy term, whether this step computes it.


class Start(NamedTuple):
    """A note on a loss that is 0 until the global step reaches `step`."""

    step: int


LOGGED = v1.GraphKeys.SUMMARIES, Term  # The collections that are logged to TensorBoard.


def with_effects(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `fn`, and makes its prints and assertions control dependencies of its results."""
    if tf.executing_eagerly():
        return fn(*args, **kwargs)
    graph = v1.get_default_graph()
    earlier = len(graph.get_operations())
    results = fn(*args, **kwargs)
    made = graph.get_operations()[earlier:]
    if any("/write_summary" in op.name for op in made):
        warn(
            "`tf.summary` writes nothing from a network or a loss. Use `gantrain.losses.term` for "
            "a number, or `tf.compat.v1.summary`."
        )
    if effects := [op for op in made if _is_effect(op)]:
        computing = [op for op in made if op not in effects and op.type not in ("NoOp", "Identity")]
        tensors = list(filter(tf.is_symbolic_tensor, tf.nest.flatten(results)))
        used = upstream(computing, tensors, v1.get_collection(v1.GraphKeys.UPDATE_OPS))
        effects = [op for op in effects if op not in used]
    if not effects:
        return results
    # A branch only runs if one of its outputs is read.
    waits = [tf.identity(op.outputs[0]) if op.outputs else op for op in effects]
    with tf.control_dependencies(waits):
        return tf.nest.map_structure(
            lambda x: tf.identity(x) if tf.is_symbolic_tensor(x) else x, results
        )


def _is_effect(op: tf.Operation) -> bool:
    # With TensorFlow 1's control flow, an op inside a branch cannot be a control input outside it.
    if op._get_control_flow_context() is not op.graph._get_control_flow_context():
        return False
    if op.type == "Merge":  # In that mode, `tf.debugging` wraps an assertion in a named cond.
        return "AssertGuard" in op.name
    running = list(_inner_effects(op.node_def, op.graph)) if op.type in _CALLERS else []
    if not all(running):
        warn(
            "A print or assertion in a tf.cond or loop is skipped, since no output depends on it. "
            "Compute an output under `tf.control_dependencies([op])`, or use a tf.function."
        )
    return op.type in _EFFECTS or any(running)


def _inner_effects(node: v1.NodeDef, graph: tf.Graph) -> Iterator[bool]:
    """Yields, for each effect inside a cond, loop or function op, whether it runs with that op."""
    for name in (f.name for x in node.attr.values() for f in (x.func, *x.list.func) if f.name):
        body = graph._get_function(name).cached_definition
        skipped = {inner.name: inner for inner in body.node_def}
        pending = [*body.ret.values(), *body.control_ret.values()]
        while pending:
            if needed := skipped.pop(pending.pop().lstrip("^").partition(":")[0], None):
                pending += needed.input
        for inner in body.node_def:
            effects = _inner_effects(inner, graph) if inner.op in _CALLERS else ()
            for runs in [True] if inner.op in _EFFECTS else effects:
                yield runs and inner.name not in skipped
