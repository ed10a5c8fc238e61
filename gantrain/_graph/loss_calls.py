"""Calls loss functions, which may have Keras state of their own, and evaluates loss weights."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import (
    attach,
    global_step,
    outside_graphs,
    per_graph,
    restoring_collections,
    upstream,
    v1,
)
from gantrain._base.roles import Role
from gantrain._graph.counters import Counters
from gantrain._graph.effects import with_effects
from gantrain._graph.network import Network, Networks
from gantrain._graph.updates import State, are_assignments, new_state
from gantrain._keras.calls import Call, Weights, current_call

_WRITES = "Assign", "ResourceScatter", "ResourceStridedSliceAssign"  # Op type prefixes.


class Owned(NamedTuple):
    """A note on a loss with what it *owns*: variables and state that its player's step updates."""

    variables: list[tf.Variable]  # Trained along with the player's variables.
    state: State  # New values, assigned when the step is applied.


class LossWeights(Weights):
    """The Keras state that a graph's losses use."""

    def __init__(self) -> None:
        super().__init__(Role.LOSS.rstrip("/"), per_graph(Counters).keras_seed)

    def include(self, model: keras.Layer | keras.Variable) -> None:
        with restoring_collections(v1.GraphKeys.REGULARIZATION_LOSSES):  # `run_loss` adds them.
            super().include(model)


class _LossCall(Call):
    """The `Call` of a loss function, which decides each layer's `training` argument.

    Layers that the loss owns follow the graph's mode, and a `Network`'s layers follow that
    network's. All other layers run in inference mode.
    """

    def __init__(self, owned: Sequence[Any]) -> None:
        outer = current_call()
        inherits = isinstance(outer, _LossCall)
        self.start = dict(outer.state) if outer and inherits else {}
        self.owned: list[Any] = [*owned, *getattr(outer, "owned", ())]
        self._layer: keras.Layer | None = None  # The innermost layer that is being called.
        super().__init__(per_graph(LossWeights), per_graph(Networks).training, dict(self.start))

    def trains(self, layer: keras.Layer) -> bool:
        networks = filter(None, map(_network_of, layer.weights))
        return self.training if self._owns(layer) else any(n.training for n in networks)

    def _owns(self, layer: keras.Layer | None) -> bool:
        layers = (x for x in self.owned if isinstance(x, keras.Layer))
        return any(layer is part for owned in layers for part in owned._flatten_layers())

    def call_layer(self, layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        outer, self._layer = self._layer, layer
        try:
            return super().call_layer(layer, *args, **kwargs)
        finally:
            self._layer = outer

    def add_loss(self, loss: tf.Tensor) -> None:
        if self._owns(self._layer):
            self.losses.append(loss)

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, _ = update
        by_its_layer = any(variable is weight for weight in getattr(self._layer, "weights", ()))
        if (network := _network_of(variable)) and not by_its_layer:
            raise ValueError(
                f"A loss assigns {variable.path!r}, which belongs to the network in "
                f"{network.scope.name!r}. Assign it in its layer's `call`, or in a hook."
            )
        super().add_update(update)

    def changes(self) -> State:
        """Returns the loss's assignments, dropping those to the state of any `Network`."""
        assigned = {key: x for key, x in self.state.items() if x is not self.start.get(key)}
        pairs = ((self.weights.mirrors[key], value) for key, value in assigned.items())
        return [(m.variable, value) for m, value in pairs if not _network_of(m.source)]


def run_loss(loss_fn: Callable[..., Any], *args: Any, owned: Sequence[Any] = ()) -> Any:
    """Calls a loss, and attaches an `Owned` note with its owned variables and its assignments."""
    call, graph = _LossCall(owned), v1.get_default_graph()
    earlier = len(graph.get_operations())
    loss = with_effects(call.run, loss_fn, *args)
    state = call.changes()
    if not outside_graphs():
        state += _graph_assignments(graph.get_operations()[earlier:], loss)
    if loss is None or not (owned or state):
        return loss

    loss, weights = tf.convert_to_tensor(loss), per_graph(LossWeights)
    used = [weights.mirrors[id(w)] for w in _weights(owned) if id(w) in weights.mirrors]
    trained = [mirror for mirror in used if mirror.variable.trainable]
    penalties = [m.source.regularizer(m.value) for m in trained if m.source.regularizer]
    for penalty in penalties + call.losses:
        loss += tf.cast(tf.reduce_sum(penalty), loss.dtype)
    if not outside_graphs():
        plain = [variable for variable in owned if isinstance(variable, tf.Variable)]
        variables = [mirror.variable for mirror in trained] + [v for v in plain if v.trainable]
        attach(loss := tf.identity(loss), Owned(variables, state))
    return loss


def _graph_assignments(made: list[tf.Operation], loss: Any) -> State:
    """Returns the values that a loss assigns to graph variables in ops that nothing would run."""
    in_networks = tuple(f"{scope}/" for scope in per_graph(Networks).scopes)
    writes = [
        op for op in made if op.type.startswith(_WRITES) and not op.name.startswith(in_networks)
    ]
    if not writes:
        return []
    variables = v1.global_variables() + v1.local_variables()
    results = [x for x in tf.nest.flatten(loss) if tf.is_symbolic_tensor(x)]
    running = upstream(results, v1.get_collection(v1.GraphKeys.UPDATE_OPS))
    running |= {variable.initializer for variable in variables}
    writes = [op for op in writes if op not in running]
    for op in writes:
        if not are_assignments([op]):
            raise ValueError(
                f"A loss changes a variable with {op.type}, which nothing would run. Use a "
                "`keras.Variable` and its `assign`."
            )
    return new_state(writes, variables)


def _weights(things: Iterable[Any]) -> list[keras.Variable]:
    parts = (getattr(thing, "weights", [thing]) for thing in things)
    return list(
        {id(w): w for part in parts for w in part if isinstance(w, keras.Variable)}.values()
    )


def _network_of(weight: keras.Variable) -> Network | None:
    return next((n for n in per_graph(Networks) if id(weight) in n.weights.mirrors), None)


class _AtGlobalStep(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Callable[[tf.Tensor], Any]) -> None:
        self.schedule = schedule

    def __call__(self, step: Any = None) -> Any:
        if outside_graphs():
            return self.schedule(tf.constant(0, tf.int64) if step is None else step)
        return self.schedule(global_step().read_value())


def follow_global_step(schedule: Callable[[tf.Tensor], Any]) -> Callable[..., Any]:
    """Makes a Keras schedule, or any function of a step, follow the global step (the rounds).

    An optimizer counts its own updates, which is five times too fast for a discriminator with
    five steps a round. Pass the result as a learning rate to either kind of optimizer, or call
    it with no argument for the current value, to weight a loss.

    Args:
        schedule: A function from an integer scalar tensor to a number or a scalar tensor.
    """
    return _AtGlobalStep(schedule)


def check_weight(name: str, weight: Any) -> Any:
    """Returns a loss weight's value. It may be a number, a tensor or variable, or a schedule."""
    if isinstance(weight, keras.Variable):
        weight = run_loss(tf.convert_to_tensor, weight)
    elif callable(weight):
        weight = follow_global_step(weight)()
    message = f"`{name}` must not be negative"
    if tf.is_tensor(weight):
        weight = tf.cast(weight, tf.float32)
        check = tf.raw_ops.Assert(condition=tf.reduce_all(weight >= 0), data=[message])
        with tf.control_dependencies([check]):
            return tf.identity(weight)
    if weight is not None and not 0 <= weight < np.inf:
        raise ValueError(f"{message}, NaN or infinite, but is {weight}.")
    return weight
