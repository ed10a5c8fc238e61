"""The exponential moving average (EMA) of a generator's weights, by a hook or by its optimizer."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import (
    at_root,
    new_variable,
    per_graph,
    prepared,
    restoring_collections,
    v1,
)
from gantrain._base.roles import Role, role_of
from gantrain._graph.counters import Counters
from gantrain._graph.examples import may_hold_examples
from gantrain._graph.network import Networks
from gantrain._keras.calls import Call, Weights, build_like
from gantrain._keras.mirrors import Mirror, Mirrors
from gantrain._keras.optimizers import finalize_averages, moving_averages
from gantrain._loop.hook import Memory, RoundHook, Watch

_BATCHES = 16  # Input batches that are kept for recomputing the EMA model's batch statistics.
_MOMENTUM = 0.9  # For the batch statistics, where they are updated each round instead.


class AverageWeights(RoundHook):
    """Keeps a checkpointed exponential moving average (EMA) of the generator's weights.

    After each round, `averaged = decay * averaged + (1 - decay) * generator`, starting from the
    generator's weights. Batch norm statistics are not averaged, since the generator's do not fit
    the averaged weights. If the generator's inputs are noise and class labels, checkpoints keep the
    first 16 batches, and the statistics are recomputed on them at each sync or save. Other inputs,
    such as images, are never stored: `averaged` then runs on each round's batch, which costs a
    forward pass. With `decay` 0, `averaged` is a plain copy.

    Args:
        generator: The Keras model that is being trained.
        averaged: A model of the same architecture, such as `keras.models.clone_model(generator)`.
        decay: From 0 to 1, or a function of the global step, which it gets as a float32 tensor.
    """

    def __init__(
        self,
        generator: keras.Layer,
        averaged: keras.Layer,
        decay: float | Callable[[Any], Any] = 0.999,
    ) -> None:
        if not callable(decay):
            check_range("decay", decay, 0, 1)
        self._generator, self._averaged, self._decay = generator, averaged, decay

    def build(self) -> None:
        calls = [i for network in per_graph(Networks) if (i := network.inputs_of(self._generator))]
        if not calls or not self._generator.weights:
            raise ValueError(
                f"`generator` ({self._generator.name!r}) has no weights in this graph."
            )
        pairs = self._mirror(*calls[0])
        name = pairs[0][0].variable.op.name.rpartition("/")[0]
        self._started = Memory(f"average/{name}/started", False)

        with at_root("average"):
            step = tf.cast(v1.train.get_global_step(), tf.float32)
            decay = _in_range(self._decay(step)) if callable(self._decay) else self._decay
            trained = [pair for pair in pairs if pair[0].variable.trainable]
            state = [pair for pair in pairs if not pair[0].variable.trainable]
            self._update = tf.group([_blend(mean, live, decay) for live, mean in trained])
            self._copy_all, self._copy_state = _copy(pairs), _copy(state)
            self._inputs: list[tf.Tensor] = []
            self._kept: _KeptBatches | None = None
            measured = (
                self._build_measurement(name, *calls[0]) if state and self._decay != 0 else []
            )
            if not measured:  # State that no forward pass updates, like frozen weights, is copied.
                self._inputs = []
            self._copy_unmeasured = _copy([x for x in state if id(x[1].source) not in measured])
            if self._inputs and not any(map(may_hold_examples, self._inputs)):
                self._kept = _KeptBatches(f"average/{name}", self._inputs)
        self.before_sync(self._refresh)

    def _mirror(self, args: Any, kwargs: Any) -> list[tuple[Mirror, Mirror]]:
        build_like(self._averaged, args, kwargs)
        live, means = self._generator.weights, self._averaged.weights
        shapes = [[tuple(weight.shape) for weight in weights] for weights in (live, means)]
        if shapes[0] != shapes[1] or not {*map(id, live)}.isdisjoint(map(id, means)):
            raise ValueError(
                f"`averaged` needs weights of its own, with the generator's shapes {shapes[0]}, "
                f"but has {shapes[1]}. Use `keras.models.clone_model(generator)`."
            )
        known, pairs = per_graph(Mirrors), []
        known.models.append(self._averaged)
        for weight, mean in zip(live, means, strict=True):
            mirror = known.get(weight)
            assert mirror
            name = Role.AVERAGE + mirror.variable.op.name
            if not known.get(mean) and any(other.variable.op.name == name for other in known):
                raise ValueError("A generator can have one `AverageWeights`, and this one has two.")
            pairs.append((mirror, known.get(mean) or known.add(mean, name)))
        return pairs

    def _build_measurement(self, name: str, args: Any, kwargs: Any) -> list[int]:
        """Builds an op that updates the EMA model's batch statistics from fed inputs.

        Returns the ids of the variables that the op assigns.
        """

        def fed(value: Any) -> Any:
            if not tf.is_symbolic_tensor(value):
                return value
            self._inputs.append(value)
            self._feeds.append(v1.placeholder(value.dtype, value.shape))
            return self._feeds[-1]

        self._feeds: list[tf.Tensor] = []
        args, kwargs = keras.tree.map_structure(fed, (args, kwargs))
        self._momentum = v1.placeholder(tf.float32, [])
        call = Call(
            Weights(Role.AVERAGE + name, per_graph(Counters).keras_seed), training=True, state={}
        )
        with restoring_collections(v1.GraphKeys.REGULARIZATION_LOSSES):
            call.run_with_momentum(self._momentum, self._averaged, *args, **kwargs)
        self._measurement = tf.group(call.assignments())
        return list(call.state)

    def on_start(self) -> None:
        if not self._started.get(self.session):
            self.session.run(self._copy_all)
            self._started.set(self.session, True)
        self._step_average = prepared(self.session, [self._update])
        self._watch = Watch(self.run, self._inputs)
        if self._kept:
            self._kept.start(self.session)

    def before_round(self) -> None:
        if self._inputs and not (self._kept and self._kept.count >= _BATCHES):
            self._watch.ask()

    def on_round(self) -> None:
        self._step_average()
        if not (batch := self._watch.take()):
            return
        if any(part is None for part in batch):  # The inputs cannot be watched.
            self.session.run(self._copy_state)
        elif self._kept:
            self._kept.add(self.session, batch)
        else:
            self.session.run(self._copy_unmeasured)
            self._measure(self.session, batch, min(1 - 1 / self.step, _MOMENTUM))

    def _refresh(self, session: v1.Session) -> None:
        if self._inputs and not self._kept:  # Each round has left the statistics up to date.
            session.run(self._copy_unmeasured)
            return
        session.run(self._copy_state)
        for count, batch in enumerate(self._kept.batches(session) if self._kept else ()):
            # This momentum makes a moving average the plain mean of all batches so far.
            self._measure(session, batch, count / (count + 1))

    def _measure(self, session: v1.Session, batch: Sequence[Any], momentum: float) -> None:
        feeds = dict(zip(self._feeds, batch, strict=True))
        session.run(self._measurement, feeds | {self._momentum: momentum})


class _KeptBatches:
    """Checkpointed batches of the generator's inputs, joined along the first axis."""

    def __init__(self, name: str, inputs: list[tf.Tensor]) -> None:
        self._size = inputs[0].shape[0]
        self._sizes = Memory(f"{name}/batch_sizes", np.zeros(0, np.int64), [None])
        self._parts = []
        for index, tensor in enumerate(inputs):
            shape = tf.TensorShape([None]).concatenate(tensor.shape[1:])
            empty = np.zeros([n or 0 for n in shape], tensor.dtype.as_numpy_dtype)
            self._parts.append(Memory(f"{name}/input_{index}", empty, shape))

    def start(self, session: v1.Session) -> None:
        earlier = self._sizes.get(session)
        if self._size and len(earlier) and earlier[0] != self._size:
            for memory in self._sizes, *self._parts:
                memory.set(session, memory.get(session)[:0])
        self.count = len(self._sizes.get(session))

    def add(self, session: v1.Session, batch: Sequence[Any]) -> None:
        for new, memory in zip(batch, self._parts, strict=True):
            old = memory.get(session)
            memory.set(session, np.concatenate([old, new]) if len(old) else new)
        self._sizes.set(session, np.append(self._sizes.get(session), len(new)))
        self.count += 1

    def batches(self, session: v1.Session) -> list[Sequence[Any]]:
        if not self.count:
            return []
        ends = np.cumsum(self._sizes.get(session))[:-1]
        return list(zip(*(np.split(part.get(session), ends) for part in self._parts), strict=True))


def _copy(pairs: list[tuple[Mirror, Mirror]]) -> tf.Operation:
    return tf.group([mean.variable.assign(live.value) for live, mean in pairs])


def _in_range(decay: Any) -> tf.Tensor:
    """Returns `decay`, asserted to be in [0, 1]. Any other value would corrupt the EMA."""
    value = tf.cast(decay, tf.float32)
    check = tf.raw_ops.Assert(
        condition=tf.reduce_all((value >= 0) & (value <= 1)),
        data=["`decay` must return a number from 0 to 1, not", value],
    )
    with tf.control_dependencies([check]):
        return tf.identity(decay)


def _blend(mean: Mirror, live: Mirror, decay: Any) -> tf.Operation:
    decay = tf.cast(decay, mean.value.dtype)
    return mean.variable.assign(live.value + decay * (mean.value - live.value), read_value=False)


class _Averages(list[tf.Operation]):
    """The ops that copy the optimizers' EMA slots into checkpointed variables."""


class OptimizerAverage(RoundHook):
    """Checkpoints the EMA of a Keras optimizer with `use_ema`, under `AverageWeights`' names.

    When training ends, it copies the EMA weights into the Keras models.
    """

    def build(self) -> None:
        averages, copies = moving_averages(), {}
        known = {variable.op.name: variable for variable in v1.global_variables()}
        averaged = [n for n in per_graph(Networks) if any(v.op in averages for v in n.variables)]
        for variable in (v for network in averaged for v in network.own_variables):
            name = Role.AVERAGE + variable.op.name
            is_stored = variable.op.name in known and role_of(variable.op.name) is Role.MODEL
            if is_stored and name not in known:  # An `AverageWeights` takes precedence.
                with at_root("average"):
                    copy = new_variable(name, tf.zeros(variable.shape, variable.dtype.base_dtype))
                    known[name] = copy
                    copies[name] = copy.assign(averages.get(variable.op, variable)).op
        # A second run on this graph finds the variables, and needs the ops too.
        refresh = per_graph(_Averages)
        refresh += copies.values()
        self.before_sync(lambda session: session.run(list(refresh)))

    def end(self, session: Any) -> None:
        finalize_averages(session.graph)
