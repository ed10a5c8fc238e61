"""A history of generated batches, for the discriminator to train on."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from gantrain._base.checks import check_count, check_range
from gantrain._base.devices import on_host
from gantrain._base.graphs import (
    at_root,
    attach,
    load,
    new_variable,
    outside_graphs,
    root_graph,
    upstream,
    v1,
)
from gantrain._base.roles import Role
from gantrain._graph.counters import keras_offset, new_key, random_seed
from gantrain._graph.examples import Withheld, may_hold_examples

# Fragments of op type names: ops that read data, and ops that mix many inputs into each output.
_SOURCES = "PyFunc", "EagerPyFunc", "Iterator", "OneShotIterator", "Queue"
_MIXING = "MatMul", "Conv", "Einsum"


def tensor_pool(
    input_values: Any,
    pool_size: int = 50,
    pooling_probability: float = 0.5,
    name: str = "tensor_pool",
) -> Any:
    """Returns the input, or an earlier one. Shrivastava et al. 2017, SimGAN.

    Each evaluation stores the input. Until the pool is full it returns the input too. After that
    the input replaces a random entry, which is returned with `pooling_probability`. Each call
    has a pool of its own. No gradient flows through it. Outside a graph it returns the input, as
    on the first step.

    An entry is returned only in place of an input of its batch size, and other dimensions may
    differ. An input that is not finite passes through without being stored.

    The pool is checkpointed, except for any training examples in it. A resumed run reads those
    again if they come from `data.batches`, and otherwise never returns their entries.

    Args:
        input_values: A tensor or a nest of tensors, which stay together as one entry. Any of their
            dimensions may be unknown.
        pool_size: How many entries (whole batches) to keep. 0 turns the pool off.
        pooling_probability: The chance of returning an old entry.
        name: The pool's variables go under `pools/<name>`.
    """
    check_count("pool_size", pool_size, minimum=0)
    check_range("pooling_probability", pooling_probability, 0, 1)
    leaves = tf.nest.flatten(input_values)
    if pool_size == 0 or all(leaf is None for leaf in leaves) or outside_graphs():
        return input_values
    graph = root_graph()
    values = [tf.stop_gradient(leaf) for leaf in leaves if leaf is not None]
    with at_root():
        scope = graph.unique_name(Role.POOL + name)
    with tf.name_scope(name):
        results = iter(_Pool(scope, pool_size, values).exchange(pooling_probability))
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(results), input_values)


class _Pool:
    """Stores each input's history in a variable of `size` serialized tensors of any shape."""

    def __init__(self, scope: str, size: int, values: list[tf.Tensor]) -> None:
        self.size, self.values, self.key = size, values, new_key()
        with on_host():
            self.count = new_variable(f"{scope}/count", np.int64(0))  # Entries ever stored.
            self.offset = new_variable(f"{scope}/seed", keras_offset())
            self.texts = list(map(tf.io.serialize_tensor, values))
            self.stores = [self._new_store(f"{scope}/entries_{i}") for i in range(len(values))]
            for i in [i for i, value in enumerate(values) if _holds_examples(value)]:
                self._withhold(i, f"{scope}/positions_{i}")

    def _new_store(self, name: str) -> tf.Variable:
        return new_variable(name, lambda: tf.zeros([self.size], tf.string))

    def _withhold(self, index: int, name: str) -> None:
        """Keeps a tensor that may hold training examples out of checkpoints.

        The counters that determine it, if any, are saved instead, and a resume recomputes it.
        """
        store, text, counters = self.stores[index], self.texts[index], _counters(self.values[index])
        positions = self._new_store(name)
        self.stores.append(positions)
        self.texts.append(tf.io.serialize_tensor(tf.convert_to_tensor(counters, tf.int64)))

        def refill(session: v1.Session) -> None:
            entries = session.run(store)
            for place, position in enumerate(session.run(positions)):
                if position and counters:
                    numbers = tf.make_ndarray(TensorProto.FromString(position))
                    if len(numbers) == len(counters):
                        entries[place] = session.run(
                            text, dict(zip(counters, numbers, strict=True))
                        )
            load(session, store, entries)

        attach(store.op, Withheld(refill))

    def exchange(self, probability: Any) -> list[tf.Tensor]:
        # Inside a `tf.function`, variable reads and writes run in program order.
        swap = tf.function(functools.partial(self._swap, probability), autograph=False)
        with on_host():
            results = swap()
        return [tf.ensure_shape(r, x.shape) for r, x in zip(results, self.values, strict=True)]

    def _swap(self, probability: Any) -> list[tf.Tensor]:
        tf.cond(self.count.is_initialized(), tf.no_op, self._initialize)
        count = self.count.read_value()
        key = random_seed(*self.key, position=count + self.offset)
        place_key, coin_key = tf.unstack(tf.random.split(key))
        full = count >= self.size
        anywhere = tf.random.stateless_uniform([], place_key, 0, self.size, tf.int64)
        place = tf.where(full, anywhere, count)
        floats = [value for value in self.values if value.dtype.is_floating]
        usable = tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(x)) for x in floats)])

        entry = [store.sparse_read(place) for store in self.stores]
        self.count.assign_add(tf.cast(usable, tf.int64), read_value=False)
        for store, old, new in zip(self.stores, entry, self.texts, strict=True):
            updates = tf.where(usable, new, old)[None]
            tf.raw_ops.ResourceScatterUpdate(
                resource=store.handle, indices=place[None], updates=updates
            )

        entry = entry[: len(self.values)]
        is_whole = tf.reduce_all(tf.not_equal(entry, ""))
        wanted = (
            usable & full & is_whole & (tf.random.stateless_uniform([], coin_key) < probability)
        )
        return list(tf.nest.flatten(tf.cond(wanted, lambda: self._old(entry), lambda: self.values)))

    def _initialize(self) -> tf.Operation:
        """Initializes the pool on first use, for a session that has run no initializers."""
        stores = [store.assign(tf.zeros([self.size], tf.string)) for store in self.stores]
        return tf.group(self.count.assign(0), self.offset.assign(keras_offset()), *stores)

    def _old(self, entry: list[tf.Tensor]) -> Any:
        """Returns the stored entry's tensors, or the current input if the batch sizes differ."""
        pairs = [
            (tf.io.parse_tensor(x, v.dtype), v) for x, v in zip(entry, self.values, strict=True)
        ]
        fits = [tf.reduce_all(tf.equal(tf.shape(old)[:1], tf.shape(new)[:1])) for old, new in pairs]
        return tf.cond(tf.reduce_all(fits), lambda: [old for old, _ in pairs], lambda: self.values)


def _holds_examples(tensor: tf.Tensor) -> bool:
    """Returns whether training data can reach the tensor without passing a trainable layer."""
    weights = {variable.op for variable in v1.trainable_variables()}
    if weights.isdisjoint(upstream(tensor)):
        return may_hold_examples(tensor.op.inputs[0])  # Skip the pool's own `stop_gradient`.
    pending, seen = [tensor.op], set()
    while pending:
        op = pending.pop()
        is_lookup = "Gather" in op.type and weights.isdisjoint(upstream(op))  # Reads a data array.
        if (is_lookup or op.type.startswith(_SOURCES)) and any(map(may_hold_examples, op.outputs)):
            return True
        is_layer = any(kind in op.type for kind in _MIXING) and weights & upstream(op)
        if op not in seen and not is_layer and op.type not in ("Shape", "OneHot"):
            seen.add(op)
            pending += [part.op for part in op.inputs]
    return False


def _counters(tensor: tf.Tensor) -> list[tf.Tensor]:
    """Returns the counter reads that determine the tensor, or [] if it depends on other state."""
    ops = sorted(upstream(tensor), key=lambda op: op._id)
    inputs = [op for op in ops if op._is_stateful or op.type == "Placeholder"]
    reads = [op for op in inputs if op.type != "VarHandleOp"]
    counters = [op.outputs[0] for op in reads if op.type == "ReadVariableOp"]
    counters = [x for x in counters if x.dtype == tf.int64 and x.shape.rank == 0]
    return counters if len(counters) == len(reads) else []
