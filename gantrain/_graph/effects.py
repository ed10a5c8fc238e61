"""Prints and assertions in a network or a loss, which a graph skips since nothing reads them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import upstream, v1

_EFFECTS = "PrintV2", "Print", "Assert", "PyFunc", "EagerPyFunc"


def with_effects(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `fn`, and makes its results wait for the prints and assertions that it made."""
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
    # `tf.debugging` wraps most of its assertions in a branch of this name.
    return op.type in _EFFECTS or (op.type == "If" and "AssertGuard" in op.name)
