"""A history of generated batches, for the discriminator to train on."""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import at_root, new_variable, outside_graphs, root_graph
from gantrain._base.roles import Role
from gantrain._graph.counters import seed


def tensor_pool(
    input_values: Any,
    pool_size: int = 50,
    pooling_probability: float = 0.5,
    name: str = "tensor_pool",
) -> Any:
    """Returns the input, or an earlier one. Shrivastava et al. 2017, SimGAN.

    Each evaluation stores the input. Until the pool is full it returns the input too. After that
    the input replaces a random entry, which is returned with `pooling_probability`. Each call
    has a pool of its own, which is checkpointed. No gradient flows through it. Outside a graph
    it returns the input, as on the first step.

    The result always has the input's shape. A batch that is smaller than the stored ones passes
    through without being stored, as does one that is not finite. A larger one restarts the pool.

    Args:
        input_values: A tensor or a nest of tensors, which stay together as one entry. Only their
            first dimension may be unknown.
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
        results = iter(_Pool(scope, pool_size, values).exchange(values, pooling_probability))
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(results), input_values)


class _Pool:
    """For each tensor, a `[size, ...]` variable that is read and written one entry at a time."""

    def __init__(self, scope: str, size: int, values: list[tf.Tensor]) -> None:
        self.size = size
        self.count = new_variable(f"{scope}/count", np.int64(0))  # Entries ever stored.
        self.stores = [self._new_store(f"{scope}/values_{i}", v) for i, v in enumerate(values)]

    def _new_store(self, name: str, value: tf.Tensor) -> tf.Variable:
        if value.shape.rank is None or None in value.shape.as_list()[1:]:
            raise ValueError(
                "Only the first dimension of `input_values` may be unknown, but one has shape "
                f"{value.shape}. Use `tf.ensure_shape`."
            )
        shape = [self.size, *value.shape]
        return new_variable(
            name, lambda: tf.zeros([length or 0 for length in shape], value.dtype), shape=shape
        )

    def exchange(self, values: list[tf.Tensor], probability: Any) -> list[tf.Tensor]:
        key = seed()
        usable = tf.reduce_all([True, *(_finite(v) for v in values if v.dtype.is_floating)])
        if not all(value.shape.is_fully_defined() for value in values):
            usable = tf.cond(usable, lambda: self._make_room(values), lambda: tf.constant(False))
        results = tf.cond(usable, lambda: self._swap(values, probability, key), lambda: values)
        results = tf.nest.flatten(results)  # `tf.cond` unpacks a list of one.
        return [tf.ensure_shape(r, value.shape) for r, value in zip(results, values, strict=True)]

    def _make_room(self, values: list[tf.Tensor]) -> tf.Tensor:
        """Restarts the pool if the values are larger than its entries. Returns whether they fit."""
        given = tf.concat([tf.shape(value) for value in values], 0)
        held = tf.concat([tf.raw_ops.VariableShape(input=s.handle)[1:] for s in self.stores], 0)

        def restart() -> tf.Tensor:
            writes = [self.count.assign(0, read_value=False)]
            for store, value in zip(self.stores, values, strict=True):
                empty = tf.zeros(tf.concat([[self.size], tf.shape(value)], 0), value.dtype)
                writes.append(store.assign(empty, read_value=False))
            with tf.control_dependencies(writes):
                return tf.constant(True)

        return tf.cond(
            tf.reduce_any(given > held), restart, lambda: tf.reduce_all(tf.equal(given, held))
        )

    def _swap(self, values: list[tf.Tensor], probability: Any, key: tf.Tensor) -> list[tf.Tensor]:
        count = self.count.read_value()
        # The count keeps the choices fresh in a loop that runs no train op.
        place_key, coin_key = tf.unstack(tf.random.split(tf.random.fold_in(key, count)))
        full = count >= self.size
        anywhere = tf.random.stateless_uniform([], place_key, 0, self.size, tf.int64)
        place = tf.where(full, anywhere, count)
        use_old = full & (tf.random.stateless_uniform([], coin_key) < probability)

        entry = [store.sparse_read(place) for store in self.stores]
        with tf.control_dependencies(entry):
            writes = [self.count.assign(count + 1, read_value=False)] + [
                tf.raw_ops.ResourceScatterUpdate(
                    resource=store.handle, indices=place[None], updates=value[None]
                )
                for store, value in zip(self.stores, values, strict=True)
            ]
        with tf.control_dependencies(writes):
            return [tf.where(use_old, old, new) for old, new in zip(entry, values, strict=True)]


def _finite(value: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(value))
