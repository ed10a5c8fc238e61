"""A Keras optimizer behind the `tf.compat.v1.train.Optimizer` interface."""

import collections
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain._base.graphs import attach, attached, per_graph, v1
from gantrain._base.roles import Role
from gantrain._keras import mirrors
from gantrain._keras.fused import fused_adam
from gantrain._keras.patches import elementwise_equality, patched

Gradients = list[tuple[Any, tf.Variable]]


class Claims(dict[keras.Optimizer, list[tuple[keras.Variable, tf.Variable]]]):
    """Maps each Keras optimizer in a graph to the (Keras, graph) variable pairs that it trains."""


class Slot(NamedTuple):
    """A note on a *slot*: a state variable of a Keras optimizer, such as a weight's momentum."""

    owner: str  # The name of the trained variable that the slot belongs to, or "" if none.


class KerasOptimizer(v1.train.Optimizer):
    """Runs the user's own optimizer object on mirrors, so that all its options keep working."""

    def __init__(self, optimizer: keras.Optimizer) -> None:
        super().__init__(use_locking=False, name=type(optimizer).__name__)
        self.optimizer = optimizer

    def build(self, variables: list[tf.Variable]) -> None:
        claims = per_graph(Claims)
        if self.optimizer not in claims:
            claims[self.optimizer] = self._build(variables, f"{Role.OPTIMIZER}{len(claims)}")
        claimed = {variable.ref() for _, variable in claims[self.optimizer]}
        if not claimed.issuperset(variable.ref() for variable in variables):
            raise self._shared()

    def _build(self, variables: list[tf.Variable], scope: str) -> list[Any]:
        optimizer, known = self.optimizer, per_graph(mirrors.Mirrors)
        mirrors.make_eager(optimizer.variables)
        twins = {mirror.variable.ref(): mirror.source for mirror in known}
        with mirrors.outside_graph():
            # A `get_variable` variable gets a stand-in Keras variable, which later graphs reuse.
            earlier = {variable.path: variable for variable in optimizer._trainable_variables}
            sources = [
                twins[v.ref()] if v.ref() in twins else _stand_in(v, earlier) for v in variables
            ]
            if not optimizer.built:
                optimizer.build(sources)
                optimizer.built = True
            if not {*map(id, sources)} <= {*map(id, optimizer._trainable_variables)}:
                raise self._shared()
        position, owners = (
            0,
            _owners(optimizer, dict(zip(map(id, sources), variables, strict=True))),
        )
        for variable in optimizer.variables:
            if known.get(variable):
                raise ValueError(
                    f"A loss or a network uses the optimizer's {variable.name!r}, and would have a "
                    "copy that never updates. Take the step from `gantrain.follow_global_step`, "
                    "and change the learning rate with a schedule or in a hook."
                )
            if variable.name == "learning_rate":
                # The learning rate is not checkpointed: a resumed run takes it from the script.
                local = [v1.GraphKeys.LOCAL_VARIABLES]
                known.add(variable, f"{scope}/rate_{position}", collections=local)
            else:
                name = f"{scope}/{position}_{variable.name.rpartition('_')[2]}"
                attach(known.add(variable, name).variable, Slot(owners.get(id(variable), "")))
                position += 1
        return list(zip(sources, variables, strict=True))

    def _shared(self) -> ValueError:
        return ValueError(
            f"The Keras optimizer {self.optimizer.name!r} already belongs to other variables. "
            "Each player, and each rebuilt network, needs an optimizer object of its own."
        )

    def _bound(self) -> Any:
        known = per_graph(mirrors.Mirrors)
        own = [m[:2] for variable in self.optimizer.variables if (m := known.get(variable))]
        return mirrors.bound_to_mirrors(own + per_graph(Claims)[self.optimizer])

    def learning_rate(self) -> tf.Tensor | None:
        with self._bound():
            rate = getattr(self.optimizer, "learning_rate", None)  # A MultiOptimizer has none.
            return None if rate is None else tf.convert_to_tensor(rate)

    def _loss_scale(self) -> Any:
        with self._bound():
            return self.optimizer.scale_loss(1.0)

    def compute_gradients(
        self, loss: tf.Tensor, var_list: list[tf.Variable] | None = None, **options: Any
    ) -> Gradients:
        """Returns unscaled gradients. The backward pass runs at the optimizer's loss scale."""
        self.build(var_list or v1.trainable_variables())
        scale = self._loss_scale()
        pairs = super().compute_gradients(_times(loss, scale), var_list, **options)
        return [(_times(gradient, 1 / scale), variable) for gradient, variable in pairs]

    def apply_gradients(
        self, grads_and_vars: Gradients, global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        gradients, variables = zip(*grads_and_vars, strict=True)
        self.build(list(variables))
        twins = {v.ref(): source for source, v in per_graph(Claims)[self.optimizer]}
        scale = self._loss_scale()
        gradients = tuple(_times(tf.convert_to_tensor(gradient), scale) for gradient in gradients)

        # A `tf.function` runs Keras's assignments, in program order. A plain graph would skip them.
        @tf.function(autograph=False)
        def apply() -> tf.Tensor:
            self.optimizer.apply(list(gradients), [twins[v.ref()] for v in variables])
            if global_step is not None:
                global_step.assign_add(1)
            return tf.constant(True)

        # The gradients are already reduced over replicas, so Keras's all-reduce is disabled. It
        # uses `tf.custom_gradient`, which in TensorFlow 2.21 keeps the graph from being freed.
        inner = unwrapped(self.optimizer)
        summed = patched((inner, "_all_reduce_sum_gradients", list))
        with self._bound(), elementwise_equality(), fused_adam(inner), summed:
            return tf.group(apply(), name=name)


def unwrapped(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Returns the optimizer inside a `LossScaleOptimizer`, or else the optimizer itself."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def slot_owners() -> dict[str, str]:
    """Maps the name of each Keras optimizer slot to the name of the variable it belongs to."""
    return {v.op.name: slot.owner for v in v1.global_variables() for slot in attached(Slot, v)}


def moving_averages() -> dict[tf.Operation, tf.Tensor]:
    """Returns the EMA that an optimizer with `use_ema` keeps of each variable, by variable op."""
    known, averages = per_graph(mirrors.Mirrors), {}
    for optimizer, pairs in per_graph(Claims).items():
        inner = unwrapped(optimizer)
        for source, variable in pairs if inner.use_ema else ():
            slot = inner._model_variables_moving_average[inner._get_variable_index(source)]
            average, count = known.get(slot), known.get(inner._iterations)
            assert average
            assert count
            # The slot holds zeros until the first update.
            averages[variable.op] = tf.where(count.value > 0, average.value, variable)
    return averages


def finalize_averages(graph: tf.Graph) -> None:
    """Copies the optimizers' EMA weights into the Keras models. Call it after `sync`."""
    with mirrors.outside_graph():
        for optimizer in per_graph(Claims, graph):
            inner = unwrapped(optimizer)
            if inner.use_ema and inner._iterations.numpy():
                inner.finalize_variable_values(inner._trainable_variables)


def _owners(optimizer: keras.Optimizer, trained: dict[int, tf.Variable]) -> dict[int, str]:
    """Maps each slot's `id` to its variable's name. Slot names start with the variable's path."""
    by_path = collections.defaultdict(list)
    for source in optimizer._trainable_variables:
        by_path[source.path.replace("/", "_") + "_"].append(trained.get(id(source)))
    owners, seen = {}, collections.Counter[str]()
    for slot in optimizer.variables:
        if path := max(filter(slot.name.startswith, by_path), key=len, default=None):
            # Two variables may have the same path. Their slots then come in the variables' order.
            owner = by_path[path][seen[slot.name] % len(by_path[path])]
            owners[id(slot)] = "" if owner is None else owner.op.name
            seen[slot.name] += 1
    return owners


def _times(value: Any, scale: Any) -> Any:
    if value is None or (not tf.is_tensor(scale) and scale == 1):
        return value
    return tf.scalar_mul(tf.cast(scale, value.dtype), value)


def _stand_in(variable: tf.Variable, earlier: dict[str, keras.Variable]) -> keras.Variable:
    name = variable.op.name.replace("/", ".")
    if name in earlier and earlier[name].shape == variable.shape:
        return earlier[name]
    stand_in = keras.Variable("zeros", variable.shape, variable.dtype.base_dtype.name, name=name)
    stand_in.constraint = variable.constraint
    return stand_in
