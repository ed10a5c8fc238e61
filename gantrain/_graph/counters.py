"""Checkpointed counters that determine every batch and every random number.

A counter advances only when a train op that reads it runs. So any other fetch sees the next
training batch without consuming it, and a restored run continues with the same batches and noise.
Counters live on the host CPU, as do the ops that read them, so that no read waits for a GPU.
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph

from gantrain._base.devices import on_host
from gantrain._base.graphs import (
    at_root,
    new_variable,
    outside_graphs,
    per_graph,
    root_graph,
    shared_read,
    v1,
)
from gantrain._base.roles import Role
from gantrain._keras import mirrors


class Counters:
    """A graph's counters, and which replica is being built."""

    def __init__(self) -> None:
        self.replica, self.replicas = 0, 1
        self.passes = 0  # Finished epochs over a finite `tf.data` dataset.
        self.moving: set[str] = set()  # The names of the counters that a train op advances.
        self._counters: dict[str, tuple[tf.Variable, tf.Tensor]] = {}
        self._iterators: dict[tf.Operation, tuple[tf.Operation, str]] = {}
        self._uses: collections.Counter[str] = collections.Counter()
        self._keras_seeds: dict[str, tuple[tf.Variable, dict[int, int]]] = {}

    def ordinal(self, kind: str) -> int:
        """Returns 0, 1, 2... on successive calls with `kind`, restarting for each replica."""
        self._uses[kind] += 1
        return self._uses[kind] - 1

    def read(self, name: str) -> tf.Tensor:
        if outside_graphs():
            return tf.constant(0, tf.int64)
        if name not in self._counters:
            with on_host():
                variable = new_variable(Role.COUNTER + name, np.int64(0))
                self._counters[name] = variable, shared_read(variable)
        return self._counters[name][1]

    def new(self, kind: str) -> tf.Tensor:
        """Reads a new counter, which the same call in every other replica reads too."""
        return self.read(f"{kind}_{self.ordinal(kind)}")

    def variable(self, name: str) -> tf.Variable:
        self.read(name)
        return self._counters[name][0]

    @functools.cached_property
    def offset(self) -> tf.Variable:
        """The variable with `keras_offset()`. It is checkpointed, so a resume keeps the seed."""
        with on_host():
            return new_variable(Role.COUNTER + "seed", keras_offset())

    def position(self) -> tf.Tensor:
        """Returns the run's position in the random sequences: the "random" counter + `offset`."""
        with on_host():
            offset = keras_offset() if outside_graphs() else shared_read(self.offset)
            return self.read("random") + offset

    def iterators(self) -> list[tuple[tf.Operation, tf.Operation, tf.Variable]]:
        """Returns each iterator that training reads, with an op that reads it, and its counter."""
        return [(it, draw, self.variable(name)) for it, (draw, name) in self._iterators.items()]

    def _steps(self, ops: set[tf.Operation]) -> collections.Counter[str]:
        """Returns how much one run of `ops` should add to each counter."""
        steps = collections.Counter(name for name, (v, _) in self._counters.items() if v.op in ops)
        draws = collections.Counter[str]()
        for iterator in sorted(filter(is_iterator, ops), key=lambda op: op._id):
            for draw in ops.intersection(iterator.outputs[0].consumers()):
                new = draw, f"iterator_{len(self._iterators)}"
                draws[self._iterators.setdefault(iterator, new)[1]] += 1
        return steps | draws

    def stuck(self, ops: set[tf.Operation]) -> bool:
        """Whether `ops` read a counter without advancing it."""
        written = {op.inputs[0].op for op in ops if op.type == "AssignVariableOp"}
        return any(self.variable(name).op not in written for name in self._steps(ops))

    def advance(self, ops: set[tf.Operation]) -> list[tf.Operation]:
        """Returns ops that advance the counters that `ops` read, and always the "random" one."""
        steps = self._steps(ops | {self.variable("random").op})
        self.moving |= {Role.COUNTER + name for name in steps}
        # Two train ops in one run share a batch, so the counter must move by one in all. With
        # `assign_add` it would move by two.
        with on_host():
            return [
                self.variable(name).assign(self.read(name) + step, read_value=False)
                for name, step in steps.items()
            ]

    def keras_seed(self, scope: str, state: keras.Variable) -> tf.Tensor:
        """Returns a new seed to use in place of a Keras seed generator's `state`.

        Each scope checkpoints one number: the sum of its seed generators' initial seeds.
        """
        if outside_graphs():
            return tf.cast(seed(), tf.int64) + tf.cast(state._value, tf.int64) * [1, 0]
        if scope not in self._keras_seeds:
            seeds: dict[int, int] = {}
            with at_root(f"{scope}/seed_start"):
                start = mirrors.from_python(lambda: np.int64(sum(seeds.values())), tf.int64, [])
            with on_host():
                self._keras_seeds[scope] = new_variable(scope + Role.SEED, start), seeds
        offset, seeds = self._keras_seeds[scope]
        mirrors.make_eager([state])
        with mirrors.outside_graph():
            seeds[id(state)] = int(state.numpy()[0])
        return tf.cast(seed(), tf.int64) + tf.stack([shared_read(offset), 0])

    def start_replica(self, replica: int, replicas: int) -> None:
        self.replica, self.replicas = replica, replicas
        self._uses.clear()


def is_iterator(op: tf.Operation) -> bool:
    return op.type in ("IteratorV2", "OneShotIterator")


def random_seed(*key: int, position: Any = None) -> tf.Tensor:
    """Returns an `int32[2]` seed that is independent for each key and each loop iteration.

    The seed changes with `position`, by default the counter that every train op advances.
    """
    (stream,) = np.random.SeedSequence([part % 2**64 for part in key]).generate_state(1)
    with on_host():
        position = per_graph(Counters).read("random") if position is None else position
        position = tf.cast(position, tf.int32)
    result = tf.stack([tf.constant(stream.view(np.int32)), position])
    for iteration in _iterations():
        result = tf.random.fold_in(result, iteration)
    return result


def _iterations() -> Iterator[tf.Tensor]:
    """Yields the iteration number of each `tf.while_loop` whose body is being built."""
    graph = v1.get_default_graph()
    if (flow := graph._get_control_flow_context()) and flow.GetWhileContext():
        raise ValueError(
            "Under TensorFlow 1's control flow, a dropout layer or `data.seed()` would draw the "
            "same numbers in each iteration of a loop. Call `tf.compat.v1.enable_control_flow_v2`."
        )
    while graph.building_function:
        if isinstance(graph, WhileBodyFuncGraph):
            yield graph.get_operations()[0].outputs[0]  # The body's first argument.
        graph = graph.outer_graph


def new_key() -> tuple[int, ...]:
    """Returns a key for `random_seed` that differs for each call, replica and graph seed."""
    counters = per_graph(Counters)
    graph_seed = 0 if outside_graphs() else root_graph().seed or 0
    return 0, graph_seed, counters.ordinal("seed"), counters.replica


def keras_offset() -> np.int64:
    """Returns the counter offset for `keras.utils.set_random_seed`'s seed; 0 in a seeded graph."""
    # Outside a graph, that function sets TensorFlow's eager seed.
    chosen = context.global_seed() if outside_graphs() or root_graph().seed is None else 0
    # Multiplying by a large odd number spreads nearby seeds far apart, and keeps 0 at 0.
    return np.int64((chosen or 0) * 0x9E3779B1 % 2**32)


def seed() -> tf.Tensor:
    """Returns an `int32[2]` seed for your own stateless random ops.

    It differs for each call, train op run, replica and iteration of a loop, and repeats exactly
    when a run resumes. `keras.utils.set_random_seed` picks another sequence, and so does
    `tf.compat.v1.set_random_seed` inside the graph.
    """
    return random_seed(*new_key(), position=per_graph(Counters).position())
