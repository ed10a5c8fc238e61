"""Graph variables that stand in for Keras variables."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from gantrain._base.devices import session_config
from gantrain._base.graphs import (
    at_root,
    eagerly,
    new_variable,
    per_graph,
    raw_session,
    root_graph,
    shared_read,
    upstream,
    v1,
)
from gantrain._keras.patches import patched
from gantrain._keras.saving import update_constants


class Mirror(NamedTuple):
    source: keras.Variable
    variable: tf.Variable
    # All uses in a `session.run` share this one read, so none can see a half-applied update.
    value: tf.Tensor

    def hand_back(self, value: Any) -> None:
        if not (is_trained(self.source) or np.array_equal(self.source._value, value)):
            self.source.gantrain_trained = True
        self.source._value.assign(value)


class Mirrors:
    """All of a graph's mirrors."""

    def __init__(self) -> None:
        self._mirrors: dict[int, Mirror] = {}
        self.models: list[Any] = []  # The Keras models that own the mirrored variables.
        # Functions of a session that update derived variables (an EMA) before a sync or a save.
        self.refreshers: list[Callable[[v1.Session], None]] = []

    def __iter__(self) -> Iterator[Mirror]:
        return iter(self._mirrors.values())

    def get(self, source: keras.Variable) -> Mirror | None:
        return self._mirrors.get(id(source))

    def has(self, variable: tf.Variable) -> bool:
        return any(mirror.variable is variable for mirror in self)

    def add(self, source: keras.Variable, name: str, **options: Any) -> Mirror:
        make_eager([source])
        # If a graph has this method, TensorFlow calls it with each variable that is read.
        root_graph().watch_variable = _refuse_eager_variable
        if is_pretrained(source):
            options["collections"] = [v1.GraphKeys.LOCAL_VARIABLES]
        with at_root(name + "_start"):
            start = from_python(lambda: source._value.numpy(), source._value.dtype, source.shape)
        variable = new_variable(name, start, constraint=source.constraint, **options)
        if variable.op.name != name:
            raise ValueError(
                f"The graph already has a variable named {name!r}, from another network. Give "
                "each network a scope of its own, or build each GAN in a new tf.Graph. Replicas "
                "share their Keras models, so create those outside `build`."
            )
        mirror = self._mirrors[id(source)] = Mirror(source, variable, shared_read(variable))
        return mirror

    def refresh(self, session: v1.Session) -> None:
        for refresher in self.refreshers:
            refresher(session)

    def hand_back(self, session: v1.Session) -> None:
        values = session.run([mirror.value for mirror in self])
        with outside_graph():
            for mirror, value in zip(self, values, strict=True):
                mirror.hand_back(value)
            for model in self.models:
                update_constants(model)


def _refuse_eager_variable(variable: tf.Variable) -> None:
    """Raises a helpful error in place of TensorFlow's own about capturing an eager tensor."""
    in_a_network = global_state.get_global_attribute("stateless_scope") is not None
    if not (variable._in_graph_mode or tf.executing_eagerly() or in_a_network):
        raise RuntimeError(
            f"{variable.name!r} is an eager variable, which a graph cannot use directly. Call a "
            "player as `model.generator_fn` or `model.discriminator_fn`, and any other Keras model "
            "through `gantrain.network(model, scope)`, or in a loss function given to `gan_loss`."
        )


def sync(session: Any) -> None:
    """Copies a session's values into the Keras models and optimizers that its graph uses.

    `gan_train` does this however it ends. Call it yourself in a loop of your own.

    Args:
        session: A `tf.compat.v1.Session`, or a monitored one.
    """
    session = raw_session(session)
    mirrors = per_graph(Mirrors, session.graph)
    mirrors.refresh(session)
    mirrors.hand_back(session)


def positional_name(position: int, variable: keras.Variable) -> str:
    """Returns `position_name` without Keras's numeric suffix, which changes on each rebuild."""
    return f"{position}_{re.sub(r'_[0-9]+$|[^A-Za-z0-9_]', '', variable.name)}"


def from_python(read: Callable[[], Any], dtype: tf.DType, shape: Any) -> tf.Tensor:
    """Returns a tensor that calls `read` when run, so the value is not stored in the GraphDef."""

    def call() -> Any:
        with eagerly():
            return read()

    tensor = tf.numpy_function(call, [], dtype)
    tensor.set_shape(shape)
    return tensor


@contextlib.contextmanager
def outside_graph() -> Iterator[None]:
    """Enters eager mode and leaves any stateless scope, so that Keras uses its real variables."""
    scope = global_state.get_global_attribute("stateless_scope")
    global_state.set_global_attribute("stateless_scope", None)
    try:
        with eagerly():
            yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


def bound_to_mirrors(
    pairs: Iterable[tuple[keras.Variable, tf.Variable]],
) -> AbstractContextManager[None]:
    """Makes Keras variables read and write the given graph variables."""
    changes = []
    for source, variable in pairs:
        # Optimizers find a variable's slots by this id.
        changes += [
            (variable, "_unique_id", source._value._unique_id),
            (source, "_value", variable),
        ]
    return patched(*changes)


def mark_pretrained(variable: keras.Variable) -> None:
    """Marks a variable as fixed and pretrained. A run stores its hash instead of its value."""
    variable.gantrain_pretrained = True


def is_pretrained(variable: keras.Variable) -> bool:
    return hasattr(variable, "gantrain_pretrained")


def is_trained(variable: keras.Variable) -> bool:
    """Whether a run in this process has changed the variable."""
    return hasattr(variable, "gantrain_trained")


def is_new(variable: keras.Variable) -> bool:
    """Whether the variable was made during a network's call, and has no value yet."""
    return variable._value is None


def make_eager(variables: Iterable[keras.Variable]) -> None:
    """Gives an eager value to variables that were made inside the graph or during a call."""
    with outside_graph(), keras.StatelessScope():
        pass  # On leaving its outermost scope, Keras initializes the variables that it deferred.
    for variable in variables:
        old = variable._value
        if old._in_graph_mode:
            start = _last_assigned(variable)
            for key in (v1.GraphKeys.GLOBAL_VARIABLES, v1.GraphKeys.TRAINABLE_VARIABLES):
                collection = old.graph.get_collection_ref(key)
                collection[:] = [other for other in collection if other is not old]
            with outside_graph():
                variable._initialize(start)
            variable._value._unique_id = old._unique_id


def _last_assigned(variable: keras.Variable) -> Any:
    """Returns the value last assigned to a graph variable, by its initializer or `load_weights`."""
    writes = [op for op in variable._value.handle.consumers() if op.type == "AssignVariableOp"]
    value = max(writes, key=lambda op: op._id).inputs[1]
    if (known := tf.get_static_value(value)) is not None:
        return known
    ops = upstream(value)
    if any(op.type == "VarHandleOp" for op in ops):
        raise ValueError(_CALLED_DIRECTLY.format(variable.path))
    definition = v1.GraphDef(node=[op.node_def for op in ops])
    for node in definition.node:
        node.attr.pop("_class", None)
    with tf.Graph().as_default(), v1.Session(config=session_config()) as session:
        return session.run(tf.import_graph_def(definition, return_elements=[value.name])[0])


def refuse_direct_calls(*fetched: Any) -> None:
    """Raises if a stateful Keras layer was called directly in the graph: its updates never run."""
    known = upstream(fetched, v1.get_collection(v1.GraphKeys.UPDATE_OPS))
    mirrored = {mirror.variable.op for mirror in per_graph(Mirrors)}
    for variable in v1.global_variables():
        stateful = variable.op.name.endswith(("moving_mean", "seed_generator_state"))
        if stateful and variable.op not in mirrored:
            users = set(variable.op.outputs[0].consumers()) - {variable.initializer}
            writes = {op for op in users if op.type == "AssignVariableOp"}
            if writes and writes.isdisjoint(known):
                raise ValueError(_CALLED_DIRECTLY.format(variable.op.name))


_CALLED_DIRECTLY = (
    "The Keras layer that owns {!r} was called straight in the graph, where its batch statistics "
    "and dropout masks would never change. Call it through `gantrain.network(model, scope)`. "
    "In place of `keras.random`, take noise from `gantrain.data.noise`."
)
