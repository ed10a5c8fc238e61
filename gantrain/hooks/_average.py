"""The moving average of a generator's weights."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import at_root, keeping, per_graph, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import Counters
from gantrain._graph.network import Networks
from gantrain._keras.calls import Call, Weights, build_like
from gantrain._keras.mirrors import Mirror, Mirrors
from gantrain._loop.hook import Memory, RoundHook, Watch
from gantrain.hooks._checks import check_number

_BATCHES = 16


class AverageWeights(RoundHook):
    """After each round, `averaged = decay * averaged + (1 - decay) * generator`. Checkpointed.

    The average starts from the generator's own weights. Batch statistics are not averaged, since
    the live ones do not fit the averaged weights. Whenever the average is synced or saved, they
    are measured anew on the run's first 16 batches of generator inputs. With `decay` 0, the
    average is a plain copy.

    Args:
        generator: The Keras model that is being trained.
        averaged: Another of the same architecture, such as `keras.models.clone_model(generator)`.
        decay: From 0 to 1, or a function of the global step, which it gets as a float32 tensor.
    """

    def __init__(
        self,
        generator: keras.Layer,
        averaged: keras.Layer,
        decay: float | Callable[[Any], Any] = 0.999,
    ) -> None:
        if not (isinstance(generator, keras.Layer) and isinstance(averaged, keras.Layer)):
            raise TypeError("`generator` and `averaged` must be Keras models.")
        if not callable(decay):
            check_number("decay", decay, high=1)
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
            self._copy_all, self._copy_state = (
                tf.group([mean.variable.assign(live.value) for live, mean in group])
                for group in (pairs, [pair for pair in pairs if not pair[0].variable.trainable])
            )
            self._update = tf.group([_blend(mean, live, decay) for live, mean in trained])
            self._inputs: list[tuple[tf.Tensor, Memory]] = []
            if self._decay != 0 and any(not live.variable.trainable for live, _ in pairs):
                self._build_measurement(name, *calls[0])
        self.before_reading(self._refresh)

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
        for weight, mean in zip(live, means, strict=True):
            mirror = known.get(weight)
            assert mirror
            name = Role.AVERAGE + mirror.variable.op.name
            if not known.get(mean) and any(other.variable.op.name == name for other in known):
                raise ValueError("A generator can have one `AverageWeights`, and this one has two.")
            pairs.append((mirror, known.get(mean) or known.add(mean, name)))
        return pairs

    def _build_measurement(self, name: str, args: Any, kwargs: Any) -> None:
        """An op that runs the average in training mode on fed inputs, and keeps its statistics."""

        def remembered(value: Any) -> Any:
            if not tf.is_symbolic_tensor(value):
                return value
            shape = tf.TensorShape([None]).concatenate(value.shape[1:])
            empty = np.zeros([n or 0 for n in shape], value.dtype.as_numpy_dtype)
            self._inputs.append(
                (value, Memory(f"average/{name}/input_{len(self._inputs)}", empty, shape))
            )
            self._feeds.append(v1.placeholder(value.dtype, value.shape))
            return self._feeds[-1]

        self._feeds: list[tf.Tensor] = []
        args, kwargs = keras.tree.map_structure(remembered, (args, kwargs))
        self._sizes = Memory(f"average/{name}/batch_sizes", np.zeros(0, np.int64), [None])
        self._momentum = v1.placeholder(tf.float32, [])
        call = Call(
            Weights(Role.AVERAGE + name, per_graph(Counters).keras_seed), training=True, state={}
        )
        with keeping(v1.GraphKeys.REGULARIZATION_LOSSES):
            call.run_with_momentum(self._momentum, self._averaged, *args, **kwargs)
        self._measure = tf.group(call.assignments())

    def start(self) -> None:
        if not self._started.get(self.session):
            self.session.run(self._copy_all)
            self._started.set(self.session, True)
        self._step_average = self.session.make_callable(self._update)
        self._kept = _BATCHES
        if self._inputs:
            sizes = self._sizes.get(self.session)
            if self._inputs[0][0].shape[0] not in (None, *sizes[:1]):  # The batch size has changed.
                for memory in self._sizes, *(memory for _, memory in self._inputs):
                    memory.set(self.session, memory.get(self.session)[:0])
            self._kept = len(self._sizes.get(self.session))
        self._watch = Watch(self.run, [tensor for tensor, _ in self._inputs])

    def before_run(self, run_context: Any) -> None:
        if self._kept < _BATCHES:
            self._watch.ask()

    def after_round(self) -> None:
        self._step_average()
        if (batch := self._watch.take()) and all(part is not None for part in batch):
            for new, (_, memory) in zip(batch, self._inputs, strict=True):
                old = memory.get(self.session)
                memory.set(self.session, np.concatenate([old, new]) if len(old) else new)
            self._sizes.set(self.session, np.append(self._sizes.get(self.session), len(new)))
            self._kept += 1

    def _refresh(self, session: v1.Session) -> None:
        session.run(self._copy_state)
        if self._inputs and self._kept:
            ends = np.cumsum(self._sizes.get(session))[:-1]
            batches = zip(
                *(np.split(memory.get(session), ends) for _, memory in self._inputs), strict=True
            )
            for count, batch in enumerate(batches):
                # This momentum makes a moving average the plain mean of all batches so far.
                feeds = dict(zip(self._feeds, batch, strict=True))
                session.run(self._measure, feeds | {self._momentum: count / (count + 1)})


def _in_range(decay: Any) -> tf.Tensor:
    """Checks that a decay is from 0 to 1. Any other would spoil the average that is exported."""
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
