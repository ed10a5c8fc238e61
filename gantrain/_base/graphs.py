"""Small tools for working with the `tf.Graph` that the four steps build."""

import contextlib
import threading
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from gantrain._base.devices import on_host

v1 = tf.compat.v1
eagerly = tf.__internal__.eager_context.eager_mode

outside_graphs = v1.executing_eagerly_outside_functions

T = TypeVar("T")
_eager = threading.local()  # Its `graph` holds what `per_graph` gives outside any graph.
# Errors that a monitored session would swallow: it takes the first two for the end of the data, and
# starts a new session at the others.
MISTAKEN = (
    StopIteration,
    tf.errors.OutOfRangeError,
    tf.errors.AbortedError,
    tf.errors.UnavailableError,
)


def root_graph() -> tf.Graph:
    """The graph being built, also from inside one of its functions or `tf.cond` branches."""
    if tf.executing_eagerly():
        raise RuntimeError(
            "gantrain trains in a tf.Graph, but eager execution is on. Put the inputs and all four "
            "steps inside `with tf.Graph().as_default():`."
        )
    graph = v1.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    return graph


def start_eager_model() -> None:
    """Outside a graph, makes the randomness of what follows that of a new graph's first step."""
    if outside_graphs():
        _eager.graph = tf.Graph()


def per_graph(cls: type[T], graph: tf.Graph | None = None) -> T:
    """The graph's one instance of `cls`, which is freed with the graph."""
    if graph is None and outside_graphs():
        graph = vars(_eager).setdefault("graph", tf.Graph())
    # TensorFlow exports only the collections whose key is a string.
    instances: list[T] = (graph or root_graph()).get_collection_ref(cls)
    if not instances:
        instances.append(cls())
    return instances[0]


@contextlib.contextmanager
def at_root(name_scope: str = "") -> Iterator[None]:
    """Leaves any function, control dependency and name scope, for ops that the graph shares."""
    with tf.init_scope(), v1.get_default_graph().name_scope(name_scope and f"{name_scope}/"):
        yield


@contextlib.contextmanager
def restoring_collections(*keys: Any) -> Iterator[None]:
    """Leaves these collections of the graph as they were before the block."""
    graph = v1.get_default_graph()
    before = {key: graph.get_collection(key) for key in keys}
    try:
        yield
    finally:
        for key, items in before.items():
            graph.get_collection_ref(key)[:] = items


def new_variable(name: str, initial_value: Any, **options: Any) -> tf.Variable:
    """A variable, untrainable by default, whose name does not depend on where it was made."""
    with at_root():
        return v1.Variable(
            initial_value, name=name, use_resource=True, **{"trainable": False, **options}
        )


def load(session: tf.compat.v1.Session, variable: tf.Variable, value: Any) -> None:
    """Gives a variable a value, with no op but its initializer."""
    session.run(variable.initializer, {variable.initializer.inputs[1]: value})


def global_step() -> tf.Variable:
    root_graph()
    with at_root(), on_host(), v1.variable_scope(v1.VariableScope(False, use_resource=True)):
        return v1.train.get_or_create_global_step()


def sizes(value: Any) -> tuple[Any, ...]:
    """A shape of known rank as numbers and None, even after a script's `disable_v2_behavior()`."""
    return tuple(map(tf.compat.dimension_value, value.shape))


def as_op(element: Any) -> tf.Operation:
    return element if isinstance(element, tf.Operation) else element.op


def upstream(*elements: Any, fed: Container[str] = ()) -> set[tf.Operation]:
    """Every op that runs when these nests of tensors and ops are fetched, given the `fed` names."""
    flat = tf.nest.flatten(elements, expand_composites=True)
    pending = [as_op(element) for element in flat if element is not None]
    found: set[tf.Operation] = set()
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [t.op for t in op.inputs if not (fed and t.name in fed)] + op.control_inputs
    return found


def attach(element: Any, note: object) -> None:
    """Leaves a note on a tensor or op, which then travels with it in any tuple."""
    op = as_op(element)
    op._gantrain_notes = (*getattr(op, "_gantrain_notes", ()), note)


def attached(cls: type[T], *elements: Any) -> list[T]:
    """The notes of one class on all that the elements are computed from, oldest op first."""
    ops = sorted(upstream(*elements), key=lambda op: op._id)
    notes = (note for op in ops for note in getattr(op, "_gantrain_notes", ()))
    return [note for note in notes if isinstance(note, cls)]


def shared_read(variable: tf.Variable) -> tf.Tensor:
    """The variable's one read, through which all its uses in a run see the same value."""
    if not attached(tf.Tensor, variable.op):
        with at_root(variable.op.name):
            attach(variable.op, variable.read_value())
    return attached(tf.Tensor, variable.op)[0]


def in_scope(element: Any, scope: tf.compat.v1.VariableScope) -> bool:
    """Whether a variable or op is named within `scope`. `G2/w` is not within `G`."""
    return bool(element.name.startswith(f"{scope.name}/"))


def in_this_thread() -> tf.compat.v1.RunOptions:
    """Options for a run so small that waking TensorFlow's threads would be most of its time."""
    return v1.RunOptions(inter_op_thread_pool=-1)


def raw_session(session: Any) -> tf.compat.v1.Session:
    """The session inside a monitored one, which runs ops without running the hooks."""
    if hasattr(session, "run_step_fn"):
        return session.run_step_fn(lambda step_context: step_context.session)
    return session


def named(name: str, nest: Any) -> dict[str, Any]:
    """Each tensor of a nest, under `name` and its path in the nest."""
    return {
        "/".join(filter(None, [name, *map(str, path)])): leaf
        for path, leaf in keras.tree.flatten_with_path(nest)
        if leaf is not None
    }


def numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which a name that comes again gets `_1`, `_2` and so on."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        key, count = name, 0
        while key in found:
            count += 1
            key = f"{name}_{count}"
        found[key] = value
    return found


class Failures(list[Exception]):
    """The errors that are on their way out of a graph's session."""

    @contextlib.contextmanager
    def passing_through_session(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self.append(error)
            # With a StopIteration as its cause, `contextmanager` would raise that instead.
            raise RuntimeError(repr(error)) from None
