"""Networks in variable scopes: Keras models, functions of them, and `get_variable` code."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops.variable_scope import EagerVariableStore

from gantrain._base.checks import warn
from gantrain._base.graphs import (
    in_scope,
    outside_graphs,
    per_graph,
    restoring_collections,
    root_graph,
    v1,
)
from gantrain._graph.counters import Counters
from gantrain._graph.effects import LOGGED, with_effects
from gantrain._graph.updates import owned_by
from gantrain._keras.calls import Call, Weights, current_call

# The collections that a network's pass may add to.
_OF_A_PASS = v1.GraphKeys.UPDATE_OPS, v1.GraphKeys.REGULARIZATION_LOSSES, *LOGGED


class Networks(list["Network"]):
    """The networks that have been called in a graph."""

    def __init__(self) -> None:
        self.training = True  # The default `training` argument of Keras layers.
        self.scopes: set[str] = set()  # The scopes of all calls, including stateless ones.


class Network:
    """A network in a variable scope. Calls after the first reuse its variables."""

    def __init__(self, fn: Callable[..., Any], scope: Any, training: bool | None = None) -> None:
        self.training = per_graph(Networks).training if training is None else training
        if scope == "":
            raise ValueError(
                "A network's scope needs a name, which tells its variables from others."
            )
        with v1.variable_scope(scope, use_resource=True, auxiliary_name_scope=False) as self.scope:
            self.fn = fn
        self.weights = Weights(self.scope.name, per_graph(Counters).keras_seed)
        self.calls: list[Call] = []
        self.own_variables: list[tf.Variable] = []  # Trainable or not, without optimizer slots.
        self._state: dict[int, tf.Tensor] = {}
        self._assignments: list[tf.Operation] = []
        # Outside a graph, `get_variable` only finds a variable again with a store, and the
        # regularization losses travel on the scope, since collections would never be freed.
        self._store = EagerVariableStore() if outside_graphs() else None
        self.scope.regularization = []

    @property
    def variables(self) -> list[tf.Variable]:
        """The trainable variables, in the graph."""
        if not self.calls:
            raise ValueError(f"Call the network in {self.scope.name!r} before using its variables.")
        return [variable for variable in self.own_variables if variable.trainable]

    @property
    def update_ops(self) -> list[tf.Operation]:
        """The ops that update its state, such as batch norm statistics, for all calls so far."""
        return owned_by(self.scope)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._new_call(), args, kwargs)

    def stateless(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the network without updating its state or adding regularization losses."""
        return self._run(self._new_call(stateless=True), args, kwargs)

    def on_real_data(self, *args: Any) -> Any:
        """Calls a discriminator in its training pass over real data; see `judging_real_data`."""
        return self._run(self._new_call(on_real_data=True), args, {})

    def _new_call(self, **kind: bool) -> Call:
        # Each call starts from the layer state that the previous one left. So storing the last
        # call's state stores the effect of them all.
        return Call(self.weights, self.training, dict(self._state), **kind)

    def _run(self, call: Call, args: Any, kwargs: Any) -> Any:
        # A second model in the same scopes shares the first one's `get_variable` weights.
        scopes = per_graph(Networks).scopes
        reuse = self.weights.complete or (self.scope.name in scopes and v1.AUTO_REUSE)
        scopes.add(self.scope.name)
        with (
            restoring_collections(*_OF_A_PASS if call.stateless else ()),
            self._eagerly(call) if self._store else contextlib.nullcontext(),
            v1.variable_scope(
                self.scope,
                reuse=reuse,
                auxiliary_name_scope=False,
                custom_getter=_substituting(call),
            ),
            v1.get_default_graph().name_scope(f"{self.scope.name}/"),
        ):
            outputs = with_effects(call.run, self.fn, *args, **kwargs)
            self.weights.complete = True
            if not call.stateless:
                self._record(call)
        return outputs

    @contextlib.contextmanager
    def _eagerly(self, call: Call) -> Iterator[None]:
        assert self._store
        known = len(v1.get_collection(key := v1.GraphKeys.REGULARIZATION_LOSSES))
        variables = v1.GraphKeys.GLOBAL_VARIABLES, v1.GraphKeys.TRAINABLE_VARIABLES
        with restoring_collections(*_OF_A_PASS, *variables), self._store.as_default():
            yield
            if not call.stateless:
                self.scope.regularization += map(
                    tf.convert_to_tensor, v1.get_collection(key)[known:]
                )

    def inputs_of(self, layer: Any) -> tuple[Any, Any] | None:
        """Returns the `(args, kwargs)` of this network's first call of a Keras layer, or None."""
        found = (
            inputs for call in self.calls for known, inputs, _ in call.layers if known is layer
        )
        return next(found, None)

    def _record(self, call: Call) -> None:
        if call.state and not self._store and v1.get_default_graph() is not root_graph():
            raise ValueError(
                f"The network in {self.scope.name!r} updates its state inside a tf.cond, loop or "
                "function, which would lose the update. Call it outside, or with training=False."
            )
        if not self.calls:
            per_graph(Networks).append(self)
        self.calls.append(call)
        mirrored = [mirror.variable for mirror in self.weights.mirrors.values()]
        candidates = self._store.variables() if self._store else v1.global_variables()
        scoped = [variable for variable in candidates if in_scope(variable, self.scope)]
        self.own_variables = list({id(v): v for v in mirrored + scoped}.values())
        self._state = call.state
        if self._store:
            return  # Only a train op stores the new state.

        updates = v1.get_collection_ref(v1.GraphKeys.UPDATE_OPS)
        updates[:] = [op for op in updates if not any(op is old for old in self._assignments)]
        self._assignments = call.assignments()
        updates += self._assignments


def _substituting(call: Call) -> Callable[..., Any] | None:
    """Returns a `custom_getter` that replaces variables by the call's substitutes, if any."""

    def getter(get: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        variable = get(*args, **kwargs)
        if id(variable) not in call.substitutes and not isinstance(variable, tf.Variable):
            raise ValueError("`model_at` cannot replace the weights behind a `custom_getter`.")
        return call.substitutes.get(id(variable), variable)

    return getter if call.substitutes else None


def with_substitutes(fn: Callable[..., Any], values: dict[int, tf.Tensor]) -> Callable[..., Any]:
    """Wraps `fn` so that its networks read `values[id(variable)]` in place of each variable."""

    def substituted(*args: Any, **kwargs: Any) -> Any:
        call = Call(Weights("", per_graph(Counters).keras_seed), True, {}, stateless=True)
        call.substitutes = call.substitutes | values
        return call.run(fn, *args, **kwargs)

    return substituted


def network(keras_model: Callable[..., Any], scope: Any, *, training: bool = True) -> Network:
    """Brings another Keras model into the graph: an encoder, a classifier, a perceptual network.

    The result is called like the model. Once called, it has `.variables` (the trainable ones)
    and `.update_ops`, both for `create_train_op`. Its state is checkpointed and synced.

    Args:
        keras_model: A Keras model or layer, or a function that calls some.
        scope: The name that its variables go under.
        training: What the layers get for `training`. Pass False for a fixed network.
    """
    return Network(keras_model, scope, training and per_graph(Networks).training)


def scopes_of(model: Any, player: str) -> list[v1.VariableScope]:
    """Returns a player's scope, and the scope of each other network whose variables it trains."""
    own = getattr(model, f"{player}_scope")
    trained = set(map(id, getattr(model, f"{player}_variables") or ()))
    others = [n.scope for n in per_graph(Networks) if not trained.isdisjoint(map(id, n.variables))]
    return list({scope.name: scope for scope in [own, *others] if scope is not None}.values())


def as_discriminator(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Adapts a bare Keras model to the signature `(data, generator_inputs)`, passing only data."""
    if isinstance(fn, keras.Layer):
        return lambda data, _: fn(data)
    return fn


def discriminate(fn: Any, scope: Any, data: Any, inputs: Any, *, penalty: bool = False) -> Any:
    """Calls a discriminator again, without updating state. `fn` may be from a hand-built tuple."""
    if fn is None:
        raise ValueError("This needs to call the model's `discriminator_fn`, which is None.")
    with v1.variable_scope(scope or v1.get_variable_scope(), reuse=v1.AUTO_REUSE) as reused:
        again = Network(as_discriminator(fn), reused)
    outputs = again._run(call := again._new_call(stateless=True), (data, inputs), {})
    if penalty:
        _warn_of_batch_norm([call, *call.inner], again.scope)
    return outputs


def _warn_of_batch_norm(calls: list[Call], scope: v1.VariableScope) -> None:
    names = [
        layer.name
        for call in calls
        for layer, _, _ in call.layers
        if isinstance(layer, keras.layers.BatchNormalization)
        and id(layer.moving_mean) in call.state
    ] + [
        variable.op.name.removesuffix("/moving_mean")
        for variable in v1.global_variables()
        if in_scope(variable, scope) and variable.op.name.endswith("/moving_mean")
    ]
    if names:
        warn(
            f"The discriminator has batch norm ({', '.join(names)}), so each logit depends on the "
            "whole batch. The gradient penalty is on the gradient of all logits' sum, as in "
            "TF-GAN. To bound each example's own slope, use layer norm or no normalization."
        )


def judging_real_data() -> bool:
    """Whether a layer is being called in the discriminator's training pass over real data.

    A layer that keeps statistics of real data alone updates them only then.
    """
    call = current_call()
    return bool(call and call.on_real_data)


def get_variables(
    scope: Any = None, suffix: str | None = None, collection: str = "variables"
) -> list[tf.Variable]:
    """Returns a list of the default graph's variables.

    Args:
        scope: A `VariableScope`, which matches whole parts of the path, or a regular expression for
            the start of the name. So `"G"` also finds `G2`, and `"G/"` does not.
        suffix: A regular expression for the end of the name.
        collection: The key of the graph collection to search.
    """
    if isinstance(scope, v1.VariableScope):
        scope = scope.name and re.escape(f"{scope.name}/")
    if suffix is not None:
        scope = f"{scope or ''}.*{suffix if ':' in suffix else suffix + ':'}"
    return list(v1.get_collection(collection, scope))


def get_trainable_variables(scope: Any = None, suffix: str | None = None) -> list[tf.Variable]:
    """Returns a list of the default graph's trainable variables.

    Args:
        scope: A `VariableScope` or a regular expression, as in `get_variables`.
        suffix: A regular expression for the end of the name.
    """
    return get_variables(scope, suffix, v1.GraphKeys.TRAINABLE_VARIABLES)


def get_variables_by_name(given_name: str, scope: Any = None) -> list[tf.Variable]:
    """Returns the variables in `scope` whose name, after the last slash, is `given_name`."""
    pattern = re.compile(f"(.*/)?({given_name})")
    return [variable for variable in get_variables(scope) if pattern.fullmatch(variable.op.name)]
