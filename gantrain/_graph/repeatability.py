"""Sets op attributes so that a run repeats bit for bit, and a resumed run draws new noise."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from gantrain._base.files import digest
from gantrain._base.graphs import upstream, v1

# Maps an op's definition to new values for some of its attributes.
Edit = Callable[[v1.NodeDef], dict[str, v1.AttrValue]]
_NEVER_FORWARD = -2  # TensorFlow's `OpKernelContext::Params::kNeverForward`.


def fix_order_of_sums(graph: tf.Graph) -> None:
    """Makes each `AddN` add its terms in the order given.

    The kernel otherwise starts from whichever term's memory it can reuse. That depends on which
    other ops have finished, so thread timing would decide the rounding.
    """

    def edit(node: v1.NodeDef) -> dict[str, v1.AttrValue]:
        if node.op != "AddN" or node.attr["N"].i < 3 or "_forward_input" in node.attr:
            return {}
        return {"_forward_input": v1.AttrValue(list={"i": [_NEVER_FORWARD, 0]})}

    _edit_ops(graph.get_operations(), "N", edit)


def reseed(graph: tf.Graph, step: int, passes: int) -> None:
    """Gives each seeded `tf.random` op a sequence that depends on the global step.

    Such an op restarts its sequence in each session, so every resume would repeat the same noise.
    Ops in a `tf.data` pipeline are reseeded by `passes`, the number of finished epochs, instead: a
    resumed pipeline skips the elements already used, so it must repeat the current epoch's order.
    """

    def edit(key: int, node: v1.NodeDef) -> dict[str, v1.AttrValue]:
        seeds = [node.attr[name].i for name in ("seed", "seed2") if name in node.attr]
        if len(seeds) < 2 or not any(seeds) or not key:
            return {}
        (mixed,) = np.random.SeedSequence([seeds[1] % 2**64, key]).generate_state(1)
        return {"seed2": v1.AttrValue(i=int(mixed) + 1)}

    ops = graph.get_operations()
    in_data = {op for op in ops if "Dataset" in op.type or op.type == "OneShotIterator"}
    _edit_ops(in_data, "seed2", functools.partial(edit, passes))
    _edit_ops([op for op in ops if op not in in_data], "seed2", functools.partial(edit, step))


def reshuffle(initializers: list[tf.Operation], passes: tf.Tensor) -> None:
    """Makes each seeded shuffle use a new order in each epoch, as it does in an eager loop."""
    for op in upstream(initializers):
        if op.type.startswith("ShuffleDataset") and op.get_attr("reshuffle_each_iteration"):
            seed, seed2 = op.inputs[2:4]
            is_seeded = tf.not_equal(seed, 0) | tf.not_equal(seed2, 0)
            op._update_input(3, tf.where(is_seeded, seed2 + passes * 2**32, seed2))


def _edit_ops(ops: Iterable[tf.Operation], attribute: str, edit: Edit) -> None:
    """Edits the ops that have `attribute`, in branches, loops and `tf.function`s too."""
    concerned: dict[str, bool] = {}  # Cached by op type: reading each op's definition is slow.
    for op in ops:
        if op.type not in concerned:
            concerned[op.type] = any(
                x.name == attribute or "func" in x.type for x in op.op_def.attr
            )
        if concerned[op.type]:
            for name, value in _changes(op.graph, op.node_def, edit).items():
                op._set_attr(name, value)


def _changes(graph: tf.Graph, node: v1.NodeDef, edit: Edit) -> dict[str, v1.AttrValue]:
    """Returns the node's changed attributes, including those that name an edited function."""
    changes = edit(node)
    for name, value in node.attr.items():
        if value.func.name or value.list.func:
            new = v1.AttrValue()
            new.CopyFrom(value)
            for function in new.list.func or [new.func]:
                function.name = _edited_function(graph, function.name, edit)
            if new != value:
                changes[name] = new
    return changes


def _edited_function(graph: tf.Graph, name: str, edit: Edit) -> str:
    """Adds an edited copy of a graph function, which is immutable, and returns the copy's name."""
    original = graph._get_function(name).cached_definition
    holder = v1.GraphDef(library={"function": [original]})
    (copy,) = holder.library.function
    for node in copy.node_def:
        for attribute, value in _changes(graph, node, edit).items():
            node.attr[attribute].CopyFrom(value)
    if copy != original:
        copy.signature.name += "_" + digest(copy.SerializeToString(deterministic=True))
        with graph.as_default():
            tf.import_graph_def(holder)
    return str(copy.signature.name)
