"""Sets op attributes so that a run repeats bit for bit, and a resumed run draws new noise."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from gantrain._base.files import digest
from gantrain._base.graphs import v1

# From an op's definition to new values for some of its attributes.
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

    _edit_graph(graph, "N", edit)


def reseed(graph: tf.Graph, step: int) -> None:
    """Gives each seeded `tf.random` op a sequence that depends on the global step.

    Such an op starts its sequence anew in each session, so every resume would repeat the noise.
    """

    def edit(node: v1.NodeDef) -> dict[str, v1.AttrValue]:
        seeds = [node.attr[name].i for name in ("seed", "seed2") if name in node.attr]
        if len(seeds) < 2 or not any(seeds):
            return {}
        (mixed,) = np.random.SeedSequence([seeds[1] % 2**64, step]).generate_state(1)
        return {"seed2": v1.AttrValue(i=int(mixed) + 1)}

    _edit_graph(graph, "seed2", edit)


def _edit_graph(graph: tf.Graph, attribute: str, edit: Edit) -> None:
    """Edits the ops that have `attribute`, in branches, loops and `tf.function`s too."""
    concerned: dict[str, bool] = {}  # By op type. Reading every op's definition would be slow.
    for op in graph.get_operations():
        if op.type not in concerned:
            concerned[op.type] = any(
                x.name == attribute or "func" in x.type for x in op.op_def.attr
            )
        if concerned[op.type]:
            for name, value in _changes(graph, op.node_def, edit).items():
                op._set_attr(name, value)


def _changes(graph: tf.Graph, node: v1.NodeDef, edit: Edit) -> dict[str, v1.AttrValue]:
    """The node's new attributes, among them the edited copies of the functions that it calls."""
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
    """A graph's functions cannot change, so this adds an edited copy, and returns its name."""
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
