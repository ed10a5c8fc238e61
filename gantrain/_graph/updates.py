"""Update ops: whose they are, and how to hold them back until a step is known to be finite."""

import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import as_op, in_scope, upstream, v1

_ASSIGNMENTS = {
    "AssignVariableOp": tf.raw_ops.AssignVariableOp,
    "AssignAddVariableOp": tf.raw_ops.AssignAddVariableOp,
    "AssignSubVariableOp": tf.raw_ops.AssignSubVariableOp,
}


def _parts(update: Any) -> list[tf.Operation]:
    """The assignments behind an update, seen through groups and reads, or else the op itself."""
    op = as_op(update)
    if op.type not in ("NoOp", "ReadVariableOp", "Identity"):
        return [op]
    inputs = list(op.inputs) if op.type == "Identity" else []
    parts = [part for source in op.control_inputs + inputs for part in _parts(source)]
    # The output of a `tf.cond` must stay: without a reader, TensorFlow skips the branch.
    seen_through = op.type == "NoOp" or all(part.type in _ASSIGNMENTS for part in parts)
    return parts if parts and seen_through else [op]


def made_in(scope: v1.VariableScope, element: Any) -> bool:
    """Entering the scope `G` again names ops `G_1/...`, unless `G_1` is a scope of its own."""
    again = re.match(rf"{re.escape(scope.name)}_\d+/", as_op(element).name)
    return in_scope(as_op(element), scope) or bool(
        again and not any(v.op.name.startswith(again[0]) for v in v1.global_variables())
    )


def owned_by(scope: v1.VariableScope, updates: Iterable[Any] | None = None) -> list[Any]:
    """The updates (by default, all) that write a variable of the scope, or were made in it."""
    updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS) if updates is None else updates
    return [
        update
        for update in updates
        if made_in(scope, update) or any(in_scope(target, scope) for target in targets([update]))
    ]


def split(updates: Iterable[Any], losses: Any) -> tuple[list[tf.Operation], list[tf.Operation]]:
    """Parts the updates into assignments that can be made later, and ops that run as they are."""
    parts = list(dict.fromkeys(op for update in updates for op in _parts(update)))
    # What something else depends on runs anyway, and a copy of it would apply twice.
    forced = upstream(losses, [(list(op.inputs), op.control_inputs) for op in parts])
    movable = [op for op in parts if op.type in _ASSIGNMENTS and op not in forced]
    return movable, [op for op in parts if op not in movable]


def assign(assignments: list[tf.Operation], values: list[tf.Tensor]) -> list[tf.Operation]:
    """Makes the assignments anew, under the current control dependencies."""
    latest: dict[str, tf.Operation] = {}
    for op, value in zip(assignments, values, strict=True):
        handle = op.inputs[0]
        # Writes to one variable keep their order, which keeps runs bit-identical.
        earlier = [latest[handle.name]] if handle.name in latest else []
        with tf.control_dependencies(op.control_inputs + earlier):
            latest[handle.name] = _ASSIGNMENTS[op.type](resource=handle, value=value)
    return list(latest.values())


def targets(updates: Iterable[Any]) -> set[tf.Operation]:
    """The `op` of each variable that the updates assign."""
    return {
        op.inputs[0].op for update in updates for op in _parts(update) if op.type in _ASSIGNMENTS
    }
