"""Runs code that calls Keras layers, with mirrors in place of their variables.

Inside a `keras.StatelessScope`, Keras neither reads nor writes a variable. It asks the scope for
the value, and reports each assignment to it. `Call` is such a scope. It answers with the variable's
mirror, which `Weights` makes on first use, and keeps the assignments for a train op to store.

Keras has no hook for four more things, so these are patched while a `Call` runs:

- `Layer.__call__`, to build a layer before its weights are mirrored, and to default `training`;
- `BatchNormalization.call`, for TensorFlow's fused kernel;
- `Variable.handle`, so that a gradient is taken with respect to the variable's mirror;
- the conversion of an eager tensor, which becomes a constant of the graph.

`patches.py` also replaces `==` on tensors during a `Call`. Inside a layer (`_depth` > 0), `==` is
elementwise, as Keras expects. In a function around layers, `if a == b` also tests identity.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src import backend
from keras.src.backend.common.keras_tensor import any_symbolic_tensors
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.layers.layer import CallSpec
from tensorflow.python.eager import record, tape

from gantrain._base.graphs import at_root, outside_graphs, per_graph, v1
from gantrain._keras import fused, mirrors
from gantrain._keras.patches import elementwise_equality, patched


class Weights:
    """The Keras state that one network uses, mirrored as `scope/model/position_name`.

    `fresh_seed(scope, state)` returns the seed to use in place of a Keras seed generator's state.
    """

    def __init__(self, scope: str, fresh_seed: Callable[[str, keras.Variable], tf.Tensor]) -> None:
        self.scope, self.fresh_seed = scope, fresh_seed
        self.models: list[keras.Layer | keras.Variable] = []  # In the order of first use.
        self.mirrors: dict[int, mirrors.Mirror] = {}
        self.complete = False  # After the first call, no new layers are expected.

    def include(self, model: keras.Layer | keras.Variable) -> None:
        weights = getattr(model, "weights", [model])
        if all(id(weight) in self.mirrors for weight in weights):
            return
        trainable = {id(w) for w in getattr(model, "trainable_weights", weights) if w.trainable}
        for position, weight in enumerate(weights):
            name = f"{self.scope}/{len(self.models)}/{mirrors.positional_name(position, weight)}"
            if id(weight) not in self.mirrors:
                self.mirrors[id(weight)] = self._mirror(weight, name, id(weight) in trainable)
        self.models.append(model)
        if not outside_graphs():
            per_graph(mirrors.Mirrors).models.append(model)

    def _mirror(self, weight: keras.Variable, name: str, trainable: bool) -> mirrors.Mirror:
        if outside_graphs():
            mirrors.make_eager([weight])
            mirror = mirrors.Mirror(weight, weight, weight._value)
        elif (known := per_graph(mirrors.Mirrors).get(weight)) is not None:
            return known
        else:
            mirror = per_graph(mirrors.Mirrors).add(weight, name, trainable=trainable)
        if trainable and weight.regularizer:
            with at_root(f"{name}/Regularizer"):
                _add_regularization(weight.regularizer(mirror.value))
        return mirror


class Call(keras.StatelessScope):
    """One call of a network. Keras asks it for each variable's value, and tells it of updates.

    Attributes:
        state: The new value of each variable that a layer has assigned, by the variable's `id`.
        layers: Each layer that was called, with its arguments and its output.
        inner: The calls of other networks that this one made. They inherit the attributes below.
        substitutes: Values to use in place of variables, by the `id` of each mirror's variable.
        stateless: Whether it is an extra pass, such as a penalty's, whose updates are dropped.
        on_real_data: Whether it is a discriminator's training pass over real data.
    """

    def __init__(
        self,
        weights: Weights,
        training: bool,
        state: dict[int, tf.Tensor],
        stateless: bool = False,
        on_real_data: bool = False,
    ) -> None:
        super().__init__(collect_losses=True, initialize_variables=False)
        self.weights, self.training, self.state = weights, training, state
        self.layers: list[tuple[keras.Layer, Any, Any]] = []
        self.inner: list[Call] = []
        self.graph, self._depth = v1.get_default_graph(), 0
        if outer := current_call():
            outer.inner.append(self)
        self.substitutes: dict[int, tf.Tensor] = outer.substitutes if outer else {}
        self.stateless: bool = stateless or bool(outer and outer.stateless)
        self.on_real_data: bool = on_real_data or bool(outer and outer.on_real_data)

    def run(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with patched(*_METHODS), elementwise_equality(True), fused.fusable_leaky_relu(), self:
            outputs = fn(*args, **kwargs)
        return outputs

    def run_with_momentum(
        self, momentum: tf.Tensor, model: keras.Layer, *args: Any, **kwargs: Any
    ) -> None:
        """Calls a model with `momentum` in place of its batch norm layers' own."""
        norms = [
            x for x in model._flatten_layers() if isinstance(x, keras.layers.BatchNormalization)
        ]
        with patched(*((layer, "momentum", momentum) for layer in norms)):
            self.run(model, *args, **kwargs)

    def assignments(self) -> list[tf.Operation]:
        """Returns ops that write the state that the layers assigned to the mirrors."""
        ops = []
        for key, value in self.state.items():
            mirror = self.weights.mirrors[key]
            with tf.control_dependencies([mirror.value]):
                ops.append(mirror.variable.assign(value, read_value=False))
        return ops

    def get_current_value(self, variable: keras.Variable) -> tf.Tensor:
        if _is_seed(variable):
            # A `tf.function` is traced once, and would give every pass the same dropout mask.
            graph = v1.get_default_graph()
            while graph is not self.graph and getattr(graph, "is_control_flow_graph", False):
                graph = graph.outer_graph
            if graph is not self.graph:
                raise ValueError(_TRACED.format(variable.path))
            return self.weights.fresh_seed(self.weights.scope, variable)
        self.weights.include(variable)
        mirror = self.weights.mirrors[id(variable)]
        if (other := self.substitutes.get(id(mirror.variable))) is not None:
            return other
        return self.state[id(variable)] if id(variable) in self.state else _taped(mirror)

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        variable, value = update
        if not _is_seed(variable):
            if v1.get_default_graph() is not self.graph:
                raise ValueError(_TRACED.format(variable.path))
            self.weights.include(variable)
            self.state[id(variable)] = value

    def add_loss(self, loss: tf.Tensor) -> None:
        _add_regularization(loss)

    def trains(self, layer: keras.Layer) -> bool:
        """Returns the `training` argument for a layer whose caller passes none."""
        return self.training

    def call_layer(self, layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        if self._depth == 0 and kwargs.get("training") is None:
            kwargs["training"] = self.trains(layer)
        if not any(layer is model for model in self.weights.models):
            self._meet(layer, args, kwargs)
        with (
            patched(*self._attributes(layer)),
            contextlib.nullcontext() if self._depth else elementwise_equality(),
        ):
            self._depth += 1
            try:
                outputs = _KERAS_CALL(layer, *args, **kwargs)
            finally:
                self._depth -= 1
        self.layers.append((layer, (args, kwargs), outputs))
        return outputs

    def _attributes(self, layer: keras.Layer) -> list[tuple[keras.Layer, str, Any]]:
        """Returns the layer attributes to override during this call, as arguments of `patched`."""
        if self.stateless and hasattr(layer, "use_cudnn"):
            return [(layer, "use_cudnn", False)]  # cuDNN's LSTM and GRU have no second derivative.
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            # The layer caches these as constants, which would not follow restored weights.
            return [
                (layer, name, tf.reshape(tf.cast(x, layer.compute_dtype), layer.mean.shape))
                for name, x in (("mean", layer.adapt_mean), ("variance", layer.adapt_variance))
            ]
        return []

    def _meet(self, layer: keras.Layer, args: Any, kwargs: Any) -> None:
        """Builds the layer, so that its weights are mirrored in Keras's own order."""
        is_new = not layer.built or any(map(mirrors.is_new, layer.weights))
        if self._depth == 0:
            build_like(layer, args, kwargs)
        if is_new and layer.weights and self.weights.complete:
            raise ValueError(
                f"The network in scope {self.weights.scope!r} made a new Keras layer, "
                f"{layer.name!r}, on a later call, so its calls would not share weights. Create "
                "the layers once, outside the function."
            )
        self.weights.include(layer)


def build_like(layer: keras.Layer, args: Any, kwargs: Any) -> None:
    """Builds a layer eagerly, with all the variables that a call with these arguments needs."""
    mirrors.make_eager(layer.variables)
    args, kwargs = keras.tree.map_structure(_symbolic, (args, kwargs))
    with mirrors.outside_graph():
        layer._maybe_build(
            CallSpec(layer._call_signature, layer._call_context_args, args, dict(kwargs))
        )
        # A symbolic call builds the sublayers that the layer's `build` method left out.
        if not all(part.built for part in layer._flatten_layers()):
            backend.compute_output_spec(layer, *args, **kwargs)


def current_call() -> Call | None:
    scope = get_stateless_scope()
    return scope if isinstance(scope, Call) else None


# Outside a `Call`, and so in other threads, the patched methods call these originals.
_KERAS_CALL = keras.Layer.__call__
_CONVERT = tf.__internal__.EagerTensor.__tf_tensor__


def _call_layer(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    call = current_call()
    if call is None or any_symbolic_tensors(args, kwargs):
        return _KERAS_CALL(layer, *args, **kwargs)
    return call.call_layer(layer, *args, **kwargs)


@functools.wraps(fused.BATCH_NORM)
def _call_batch_norm(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    return (fused.batch_norm if current_call() else fused.BATCH_NORM)(layer, *args, **kwargs)


def _convert_eager(tensor: tf.Tensor, dtype: Any = None, name: str | None = None) -> tf.Tensor:
    """Turns a layer's eager tensors, such as `Normalization`'s mean, into constants."""
    if current_call() is None or tf.executing_eagerly():
        return _CONVERT(tensor, dtype, name)
    if tensor.dtype == tf.resource:
        raise TypeError(
            "A network uses an eager tf.Variable or table, which cannot enter the graph. In a "
            "Keras layer, create state with `self.add_weight`."
        )
    return tf.convert_to_tensor(tf.constant(tensor.numpy(), tensor.dtype), dtype, name=name)


def _handle(variable: keras.Variable) -> tf.Tensor:
    """Returns the handle that TensorFlow differentiates by: during a `Call`, the mirror's."""
    if (call := current_call()) is None or tf.executing_eagerly():
        return variable._value.handle
    call.weights.include(variable)
    return call.weights.mirrors[id(variable)].variable.handle


_METHODS = (
    (backend.Variable, "handle", property(_handle)),
    (keras.Layer, "__call__", _call_layer),
    (keras.layers.BatchNormalization, "call", _call_batch_norm),
    (tf.__internal__.EagerTensor, "__tf_tensor__", _convert_eager),
)


def _taped(mirror: mirrors.Mirror) -> tf.Tensor:
    """Returns the mirror's value, and records it as a variable read on any `GradientTape`."""
    if not (tf.is_symbolic_tensor(mirror.value) and record.could_possibly_record()):
        return mirror.value
    if mirror.variable.trainable:
        tape.variable_accessed(mirror.variable)
    value, handle = tf.identity(mirror.value), mirror.variable.handle
    record.record_operation("ReadVariableOp", [value], [handle], lambda x: [x], lambda x: [x])
    return value


def _symbolic(value: Any) -> Any:
    return keras.KerasTensor(value.shape, value.dtype) if tf.is_tensor(value) else value


def _is_seed(variable: keras.Variable) -> bool:
    return bool(variable.name == "seed_generator_state")


def _add_regularization(loss: tf.Tensor) -> None:
    total = tf.identity(tf.reduce_sum(tf.cast(loss, tf.float32)), name="regularization")
    v1.add_to_collection(v1.GraphKeys.REGULARIZATION_LOSSES, total)


_TRACED = (
    "{!r} changes inside a tf.function, loop or branch of the network, from where the change "
    "cannot reach the train op. Call that layer outside it; the whole network is already traced."
)
