"""Calling a loss, which may use Keras layers and variables beside the players' own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import attach, keeping, outside_graphs, per_graph, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import Counters
from gantrain._graph.effects import with_effects
from gantrain._graph.network import Network, Networks
from gantrain._graph.updates import State, new_state
from gantrain._keras.calls import Call, Weights, current_call


class Owned(NamedTuple):
    """What a loss brings to the player that gets it."""

    variables: list[tf.Variable]  # To train.
    state: State  # To store with the step.


class _LossWeights(Weights):
    """The Keras state that a graph's losses use."""

    def __init__(self) -> None:
        super().__init__(Role.LOSS.rstrip("/"), per_graph(Counters).keras_seed)
        self.settled: set[int] = set()  # The weights that are owned, or have had their warning.

    def include(self, model: keras.Layer | keras.Variable) -> None:
        with keeping(v1.GraphKeys.REGULARIZATION_LOSSES):  # Only an owner adds these.
            super().include(model)


class _LossCall(Call):
    """Owned layers train, and the players' run as they do in the model. All others are fixed."""

    def __init__(self, owned: Sequence[Any]) -> None:
        outer = current_call()
        inherits = isinstance(outer, _LossCall)
        self.start = dict(outer.state) if outer and inherits else {}
        self.owned: list[Any] = [*owned, *getattr(outer, "owned", ())]
        self._in_owned_layer = False
        super().__init__(per_graph(_LossWeights), per_graph(Networks).training, dict(self.start))

    def trains(self, layer: keras.Layer) -> bool:
        networks = filter(None, map(_network_of, layer.weights))
        return self.training if self._owns(layer) else any(n.training for n in networks)

    def _owns(self, layer: keras.Layer) -> bool:
        layers = (x for x in self.owned if isinstance(x, keras.Layer))
        return any(layer is part for owned in layers for part in owned._flatten_layers())

    def call_layer(self, layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        outer, self._in_owned_layer = self._in_owned_layer, self._owns(layer)
        try:
            return super().call_layer(layer, *args, **kwargs)
        finally:
            self._in_owned_layer = outer

    def add_loss(self, loss: tf.Tensor) -> None:
        if self._in_owned_layer:
            self.losses.append(loss)

    def changes(self) -> State:
        """The new values of what it owns."""
        owned, state = set(map(id, _weights(self.owned))), []
        for key, value in self.state.items():
            mirror = self.weights.mirrors[key]
            if key in owned and value is not self.start.get(key):
                state.append((mirror.variable, value))
            elif key not in owned and not _network_of(mirror.source):
                warn(
                    f"A loss assigns {mirror.source.path!r}, but the new value is not kept. Wrap "
                    "the loss in `losses.owning(loss_fn, that_variable_or_layer)`."
                )
        return state


def run_loss(loss_fn: Callable[..., Any], *args: Any, owned: Sequence[Any] = ()) -> Any:
    """Calls a loss. What it owns, and their new state, then travel with its value."""
    call, graph = _LossCall(owned), v1.get_default_graph()
    earlier = len(graph.get_operations())
    loss = with_effects(call.run, loss_fn, *args)
    state = call.changes()
    if loss is None or not (owned or state):
        return loss

    loss, weights = tf.convert_to_tensor(loss), per_graph(_LossWeights)
    used = [weights.mirrors[id(w)] for w in _weights(owned) if id(w) in weights.mirrors]
    weights.settled |= {id(mirror.source) for mirror in used}
    trained = [mirror for mirror in used if mirror.variable.trainable]
    penalties = [m.source.regularizer(m.value) for m in trained if m.source.regularizer]
    for penalty in penalties + call.losses:
        loss += tf.cast(tf.reduce_sum(penalty), loss.dtype)
    if not outside_graphs():
        plain = [variable for variable in owned if isinstance(variable, tf.Variable)]
        state += new_state(graph.get_operations()[earlier:], plain)
        variables = [mirror.variable for mirror in trained] + [v for v in plain if v.trainable]
        attach(loss := tf.identity(loss), Owned(variables, state))
    return loss


def warn_of_unowned_layers() -> None:
    weights = per_graph(_LossWeights)
    for model in weights.models:
        trainable = getattr(model, "trainable_weights", [model] if model.trainable else [])
        loose = {id(w) for w in trainable if id(w) not in weights.settled and not _network_of(w)}
        if loose:
            weights.settled |= loose
            warn(
                f"A loss uses {model.name!r}, whose trainable weights nobody trains. Freeze it "
                "with `trainable = False`, or own it with `losses.owning(loss_fn, it)`."
            )


def _weights(things: Iterable[Any]) -> list[keras.Variable]:
    parts = (getattr(thing, "weights", [thing]) for thing in things)
    return list(
        {id(w): w for part in parts for w in part if isinstance(w, keras.Variable)}.values()
    )


def _network_of(weight: keras.Variable) -> Network | None:
    return next((n for n in per_graph(Networks) if id(weight) in n.weights.mirrors), None)
