"""Checkpointed counters, on which all batches and all randomness are keyed.

A counter only moves when a train op that reads it runs. So any other fetch sees the next
training batch without using it up, and a restored run goes on with the same draws.
Counters live on the host, where their readers run, so that none has to wait for a GPU.
"""

import collections

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.devices import on_host
from gantrain._base.graphs import (
    at_root,
    new_variable,
    outside_graphs,
    per_graph,
    root_graph,
    shared_read,
)
from gantrain._base.roles import Role
from gantrain._keras import mirrors


class Counters:
    """A graph's counters, and which replica is being built."""

    def __init__(self) -> None:
        self.replica, self.replicas = 0, 1
        self.moving: set[str] = set()  # The names of those that a train op moves on.
        self._counters: dict[str, tuple[tf.Variable, tf.Tensor]] = {}
        self._preparations: list[tuple[tf.Operation, tf.Operation]] = []
        self._uses: collections.Counter[str] = collections.Counter()
        self._keras_seeds: dict[str, tuple[tf.Variable, dict[int, int]]] = {}

    def ordinal(self, kind: str) -> int:
        """Numbers the uses of `kind` within a replica, from 0."""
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

    def stuck(self, ops: set[tf.Operation]) -> bool:
        """Whether `ops` read a counter that they do not move on."""
        written = {op.inputs[0].op for op in ops if op.type == "AssignVariableOp"}
        return any(now.op in ops and v.op not in written for v, now in self._counters.values())

    def prepare_next(self, value: tf.Tensor, preparation: tf.Operation) -> None:
        """Has each train op that needs `value` run `preparation` as well."""
        self._preparations.append((value.op, preparation))

    def preparations(self, ops: set[tf.Operation]) -> list[tf.Operation]:
        return [preparation for op, preparation in self._preparations if op in ops]

    def advance(self, ops: set[tf.Operation]) -> list[tf.Operation]:
        """Ops that move on the counters that `ops` read, and the one behind all randomness."""
        ops = ops | {self.read("random").op}
        # Two train ops in one run share a batch, so the counter must move by one in all. With
        # `assign_add` it would move by two.
        pairs = [(v, now) for v, now in self._counters.values() if now.op in ops]
        self.moving |= {v.op.name for v, _ in pairs}
        with on_host():
            return [v.assign(now + 1, read_value=False) for v, now in pairs]

    def keras_seed(self, scope: str, state: keras.Variable) -> tf.Tensor:
        """A fresh seed. One checkpointed number stands for all of a scope's seed generators."""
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


def random_seed(*key: int) -> tf.Tensor:
    """An `int32[2]` seed that is unrelated for each key, and moves on with each train op."""
    (stream,) = np.random.SeedSequence([part % 2**64 for part in key]).generate_state(1)
    with on_host():
        position = tf.cast(per_graph(Counters).read("random"), tf.int32)
    return tf.stack([tf.constant(stream.view(np.int32)), position])


def seed() -> tf.Tensor:
    """Returns an `int32[2]` seed for your own stateless random ops.

    It differs for each call, train op run and replica, and repeats exactly when a run resumes.
    `tf.compat.v1.set_random_seed`, called inside the graph, picks another sequence.
    """
    counters = per_graph(Counters)
    graph_seed = 0 if outside_graphs() else root_graph().seed or 0
    return random_seed(0, graph_seed, counters.ordinal("seed"), counters.replica)
