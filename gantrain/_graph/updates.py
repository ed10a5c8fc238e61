"""Finds each scope's update ops, and defers them until a step is known to be finite."""

import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import as_op, in_scope, shared_read, upstream, v1

_ASSIGNMENTS = {
    "AssignVariableOp": tf.raw_ops.AssignVariableOp,
    "AssignAddVariableOp": tf.raw_ops.AssignAddVariableOp,
    "AssignSubVariableOp": tf.raw_ops.AssignSubVariableOp,
}
_READS = "ReadVariableOp", "ResourceGather", "VariableShape", "Identity"
State = list[tuple[tf.Variable, tf.Tensor]]  # Variables, each with its next value.


def _parts(update: Any) -> list[tf.Operation]:
    """Returns the assignments behind an update's groups and reads, or else the op itself."""
    op = as_op(update)
    if op.type not in ("NoOp", "ReadVariableOp", "Identity"):
        return [op]
    inputs = list(op.inputs) if op.type == "Identity" else []
    parts = [part for source in op.control_inputs + inputs for part in _parts(source)]
    # The output of a `tf.cond` must stay: without a reader, TensorFlow skips the branch.
    seen_through = op.type == "NoOp" or all(part.type in _ASSIGNMENTS for part in parts)
    return parts if parts and seen_through else [op]


def made_in(scope: v1.VariableScope, element: Any) -> bool:
    """Whether an op was made in `scope`.

    Entering scope `G` again names its ops `G_1/...`. Those count, unless `G_1` has variables.
    """
    again = re.match(rf"{re.escape(scope.name)}_\d+/", as_op(element).name)
    return in_scope(as_op(element), scope) or bool(
        again and not any(v.op.name.startswith(again[0]) for v in v1.global_variables())
    )


def owned_by(scope: v1.VariableScope, updates: Iterable[Any] | None = None) -> list[Any]:
    """Returns the updates (default: `UPDATE_OPS`) made in `scope` or writing a variable in it."""
    updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS) if updates is None else updates
    return [
        update
        for update in updates
        if made_in(scope, update) or any(in_scope(target, scope) for target in targets([update]))
    ]


def split(updates: Iterable[Any], losses: Any) -> tuple[list[tf.Operation], list[tf.Operation]]:
    """Splits the updates into assignments that can be deferred, and ops that must run unchanged."""
    parts = list(dict.fromkeys(op for update in updates for op in _parts(update)))
    # An update that a loss or another update depends on runs in any case, so a deferred copy would
    # apply it twice.
    forced = upstream(losses, [(list(op.inputs), op.control_inputs) for op in parts])
    movable = [op for op in parts if op.type in _ASSIGNMENTS and op not in forced]
    return movable, [op for op in parts if op not in movable]


def assign(ops: list[tf.Operation], values: list[tf.Tensor]) -> list[tf.Operation]:
    """Recreates the assignment ops with `values`, under the current control dependencies."""
    latest: dict[str, tf.Operation] = {}
    for op, value in zip(ops, values, strict=True):
        handle = op.inputs[0]
        # Writes to one variable keep their order, which keeps runs bit-identical.
        earlier = [latest[handle.name]] if handle.name in latest else []
        with tf.control_dependencies(op.control_inputs + earlier):
            latest[handle.name] = _ASSIGNMENTS[op.type](resource=handle, value=value)
    return list(latest.values())


def new_state(updates: Iterable[Any], variables: Iterable[tf.Variable]) -> State:
    """Returns the values that the plain assignments in `updates` would give these variables."""
    # In a branch, a variable's handle is a placeholder for the one outside.
    captures = getattr(v1.get_default_graph(), "captures", ())
    outside = {id(inner): outer for outer, inner in captures}
    by_handle = {variable.op: variable for variable in variables}
    values: dict[tf.Operation, tf.Tensor] = {}
    for op in dict.fromkeys(part for update in updates for part in _parts(update)):
        if op.type in _ASSIGNMENTS:
            handle, value = op.inputs
            if (key := outside.get(id(handle), handle).op) in by_handle:
                sign = {"AssignAddVariableOp": 1, "AssignSubVariableOp": -1}.get(op.type)
                before = values.get(key, shared_read(by_handle[key]))
                values[key] = before + sign * value if sign else value
    return [(by_handle[key], value) for key, value in values.items()]


def assignments(state: State) -> list[tf.Operation]:
    """Returns one assignment op per variable. Several float values for a variable are averaged."""
    ops = []
    for variable, values in grouped(state):
        averages = len(values) > 1 and variable.dtype.is_floating
        value = tf.add_n(values) / len(values) if averages else values[-1]
        with tf.control_dependencies([shared_read(variable)]):
            ops.append(variable.assign(value, read_value=False))
    return ops


def grouped(pairs: Iterable[tuple[tf.Variable, Any]]) -> list[tuple[tf.Variable, list[Any]]]:
    groups: dict[int, tuple[tf.Variable, list[Any]]] = {}
    for variable, value in pairs:
        groups.setdefault(id(variable), (variable, []))[1].append(value)
    return list(groups.values())


def are_assignments(updates: Iterable[Any]) -> bool:
    return all(op.type in _ASSIGNMENTS for update in updates for op in _parts(update))


def targets(updates: Iterable[Any]) -> set[tf.Operation]:
    """Returns the `op` of each variable that the updates assign."""
    return {
        op.inputs[0].op for update in updates for op in _parts(update) if op.type in _ASSIGNMENTS
    }


def written_by_training() -> set[tf.Operation]:
    """Returns the `op` of each variable that one of the graph's train ops may change."""
    ops = upstream(v1.get_collection(v1.GraphKeys.TRAIN_OP))
    # Any op but a read counts as a write, since a function or a branch takes the variable's handle.
    users = (op for op in ops if op.type not in _READS)
    return {x.op for op in users for x in op.inputs if x.op.type in ("VarHandleOp", "VariableV2")}
