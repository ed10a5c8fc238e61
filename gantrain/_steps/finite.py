"""The check that a step is finite, which names the first thing that is not."""

import re
import uuid
from collections.abc import Mapping, Sequence

import tensorflow as tf

from gantrain._base.devices import on_host
from gantrain._base.graphs import v1
from gantrain._graph.terms import Term

MESSAGE = re.compile(
    r"(?P<failure>The (?P<player>\w+) [\w ]+ is not finite at global step (?P<step>\d+)\. "
    r"The step was not applied\.) The first value that is not finite is (?P<first>.*?)\.\]"
)


def assertion(
    player: str,
    terms: Sequence[Term],
    losses: Sequence[tf.Tensor],
    others: Sequence[tuple[str, tf.Tensor]],
) -> tf.Operation:
    """Fails if a loss or one of the named `others` is not finite. Terms only help to say where."""
    loss = tf.add_n([tf.cast(loss, tf.float32) for loss in losses])
    # A sum of squares is one kernel a tensor, and also catches what would overflow inside Adam.
    checked = [("the loss", loss)] + [
        (name, tf.nn.l2_loss(tf.cast(t, tf.float32))) for name, t in others if t.dtype.is_floating
    ]
    scalars = [term for term in terms if term.value.shape.rank == 0]
    named = [(f"the term {t.name!r}", tf.cast(t.value, tf.float32)) for t in scalars] + checked
    values = tf.stack([value for _, value in named])
    # On the host, the check waits for a single copy from the GPU: that of `values`.
    with on_host():
        return _assert_sum(player, [name for name, _ in named], values, len(scalars))


def _assert_sum(player: str, names: list[str], values: tf.Tensor, start: int) -> tf.Operation:
    """Checks the values from `start` on, of which the first is the loss."""
    total = tf.reduce_sum(values[start:])
    bad = ~tf.math.is_finite(tf.concat([values, [total]], 0))
    what = tf.where(bad[start], "loss", "gradient or layer state")
    step = v1.train.get_global_step()
    message = [
        *(f"The {player} ", what, " is not finite at global step "),
        "0" if step is None else tf.as_string(step),
        ". The step was not applied. The first value that is not finite is ",
        *(tf.gather([*names, "the sum of the squared gradients"], tf.argmax(bad)), "."),
    ]
    return tf.raw_ops.Assert(condition=tf.math.is_finite(total), data=[tf.strings.join(message)])


def kept(
    inputs: Mapping[str, tf.Tensor], needed: set[tf.Operation]
) -> tuple[dict[str, tf.Tensor], list[tf.Operation]]:
    """Tensors that give a step's inputs after it has failed, and the ops that hold on to them.

    An iterator would give the next batch by then. Holding a tensor in a variable copies nothing.
    """
    later, holds = dict(inputs), []
    for name, tensor in inputs.items():
        if tensor.op in needed:
            hold, later[name] = _held(tensor)
            holds.append(hold)
    return later, holds


def _held(tensor: tf.Tensor) -> tuple[tf.Operation, tf.Tensor]:
    """An op that puts the tensor in a variable that nothing initializes or saves, and a read."""
    # Leaving the caller's device scopes keeps the variable off any parameter server.
    with tf.device(None), tf.device(tensor.device):
        # Sessions on one server share whatever has the same name.
        options = {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": uuid.uuid4().hex}
        handle = tf.raw_ops.VarHandleOp(**options, name="held")
        hold = tf.raw_ops.AssignVariableOp(resource=handle, value=tensor)
        return hold, tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype)
