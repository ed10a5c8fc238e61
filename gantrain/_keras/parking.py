"""Keeps Keras's copy of the optimizers' slots off the GPU while their mirrors are trained.

Models stay where they were built: a hook may call one, and XLA reads no other device's weights.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from gantrain._base.devices import on_host
from gantrain._base.graphs import attached, per_graph
from gantrain._keras.mirrors import Mirrors, outside_graph
from gantrain._keras.optimizers import Slot
from gantrain._keras.replacements import replaced


@contextlib.contextmanager
def slots_on_host() -> Iterator[None]:
    """Moves Keras's own copy of the optimizers' slots to the CPU, for the block.

    Afterwards each slot is the same `tf.Variable` as before, since traced functions may hold it.
    """
    with contextlib.ExitStack() as stack:
        for source, variable, _ in per_graph(Mirrors):
            own = source._value
            if not own.device.endswith("CPU:0") and attached(Slot, variable.op):
                with outside_graph(), on_host():
                    parked = tf.Variable(own.numpy(), trainable=False)
                stack.enter_context(replaced((source, "_value", parked)))
                stack.callback(_fill, own, parked)
                _fill(own, [])
        yield


def _fill(variable: tf.Variable, value: tf.Variable | list[float]) -> None:
    """Unlike `assign`, it takes any shape."""
    with outside_graph(), tf.device(variable.device):
        tensor = tf.convert_to_tensor(value, variable.dtype)
        tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tensor)
