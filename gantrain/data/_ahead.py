"""Each batch is read and copied to the GPU during the step before its own."""

from collections.abc import Callable

import tensorflow as tf

from gantrain._base.devices import on_host
from gantrain._base.graphs import per_graph
from gantrain._graph.counters import Counters
from gantrain._graph.holders import Holder


def copied_ahead(read: Callable[[tf.Tensor], list[tf.Tensor]], count: tf.Tensor) -> list[tf.Tensor]:
    """The same as `read(count)`, whether or not the last step has prepared it.

    Args:
        read: Gives the batch of a number, as tensors on the host. For -1 it reads nothing.
        count: This batch's number.
    """
    device = tf.no_op().device
    with on_host():
        number = Holder(tf.int64, [], tf.no_op().device)  # That of the batch that is held.
        is_held = tf.cond(number.is_set(), lambda: tf.equal(number.get(), count), lambda: False)
        fresh = read(tf.where(is_held, tf.constant(-1, tf.int64), count))
    holders = [Holder(part.dtype, None, device) for part in fresh]
    batch = tf.cond(is_held, lambda: [h.get() for h in holders], lambda: fresh)
    batch = tf.nest.flatten(batch)

    # A step that fails halfway must not leave the old number on a new batch.
    with tf.control_dependencies(batch), on_host():
        cleared = number.set(tf.constant(-1, tf.int64))
    with tf.control_dependencies([cleared]), on_host():
        following = count + 1
        copies = [holder.set(x) for holder, x in zip(holders, read(following), strict=True)]
    with tf.control_dependencies(copies):
        preparation = number.set(following)
    for part in batch:
        per_graph(Counters).prepare_next(part, preparation)
    return list(batch)
