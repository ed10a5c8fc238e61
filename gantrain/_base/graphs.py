"""Small tools for the `tf.Graph` that a GAN is built in."""

import contextlib
import functools
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from gantrain._base.devices import on_host

v1 = tf.compat.v1
eagerly = tf.__internal__.eager_context.eager_mode

outside_graphs = v1.executing_eagerly_outside_functions

T = TypeVar("T")
Fetch = Callable[[], list[Any]]
_eager = threading.local()  # In eager mode, `per_graph` keeps its instances in `_eager.graph`.
# Errors that a monitored session would swallow: it takes the first two for the end of the data, and
# starts a new session after the other two.
MISTAKEN = (
    StopIteration,
    tf.errors.OutOfRangeError,
    tf.errors.AbortedError,
    tf.errors.UnavailableError,
)


def root_graph() -> tf.Graph:
    """Returns the outermost graph being built, even inside a function or a `tf.cond` branch."""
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
    """In eager mode, resets `per_graph` state, so that randomness restarts as in a new graph."""
    if outside_graphs():
        _eager.graph = tf.Graph()


def per_graph(cls: type[T], graph: tf.Graph | None = None) -> T:
    """Returns the graph's single instance of `cls`, made on first use and freed with the graph."""
    if graph is None and outside_graphs():
        graph = vars(_eager).setdefault("graph", tf.Graph())
    # The key is a class, so the collection is not exported: TensorFlow exports only string keys.
    instances: list[T] = (graph or root_graph()).get_collection_ref(cls)
    if not instances:
        instances.append(cls())
    return instances[0]


@contextlib.contextmanager
def at_root(name_scope: str = "") -> Iterator[None]:
    """Builds ops in the root graph, outside the current control dependencies and name scope."""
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
    """Creates a variable, untrainable by default, whose name ignores the current name scope."""
    with at_root():
        return v1.Variable(
            initial_value, name=name, use_resource=True, **{"trainable": False, **options}
        )


def load(session: tf.compat.v1.Session, variable: tf.Variable, value: Any) -> None:
    """Assigns a value by feeding the variable's initializer, which adds no op to the graph."""
    session.run(variable.initializer, {variable.initializer.inputs[1]: value})


def global_step() -> tf.Variable:
    root_graph()
    with at_root(), on_host(), v1.variable_scope(v1.VariableScope(False, use_resource=True)):
        return v1.train.get_or_create_global_step()


def sizes(value: Any) -> tuple[Any, ...]:
    """Returns the static shape as ints and Nones, even after `disable_v2_behavior()`."""
    return tuple(map(tf.compat.dimension_value, value.shape))


def as_op(element: Any) -> tf.Operation:
    return element if isinstance(element, tf.Operation) else element.op


def upstream(*elements: Any, fed: Container[str] = ()) -> set[tf.Operation]:
    """Returns every op needed to fetch these nests, if the tensors named in `fed` are fed."""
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
    """Stores `note` on the op of a tensor, or on an op.

    A *note* is any object that a later step needs to know of. `attached` finds it from any tensor
    downstream, so a note reaches that step through whatever tuple the user passes on.
    """
    op = as_op(element)
    op._gantrain_notes = (*getattr(op, "_gantrain_notes", ()), note)


def attached(cls: type[T], *elements: Any) -> list[T]:
    """Returns the notes of type `cls` on the elements and all ops upstream, oldest op first."""
    ops = sorted(upstream(*elements), key=lambda op: op._id)
    notes = (note for op in ops for note in getattr(op, "_gantrain_notes", ()))
    return [note for note in notes if isinstance(note, cls)]


def shared_read(variable: tf.Variable) -> tf.Tensor:
    """Returns the variable's one cached read, so all uses in a `session.run` see the same value."""
    if not attached(tf.Tensor, variable.op):
        with at_root(variable.op.name):
            attach(variable.op, variable.read_value())
    return attached(tf.Tensor, variable.op)[0]


def in_scope(element: Any, scope: tf.compat.v1.VariableScope) -> bool:
    """Whether a variable or op is named within `scope`. `G2/w` is not within `G`."""
    return bool(element.name.startswith(f"{scope.name}/"))


def in_this_thread() -> tf.compat.v1.RunOptions:
    """Returns options that run ops in the calling thread. Waking the pool dominates a tiny run."""
    return v1.RunOptions(inter_op_thread_pool=-1)


def prepared(session: tf.compat.v1.Session, fetches: Sequence[Any], options: Any = None) -> Fetch:
    """Returns a function that does `session.run(fetches)` for a flat list, with less overhead.

    `session.make_callable` would still look up its executors by the fetches' names on each call.
    """
    elements = list(map(session.graph.as_graph_element, fetches))
    # A remote session fails on a tensor that is fetched twice.
    tensors = list(dict.fromkeys(x.name for x in elements if isinstance(x, tf.Tensor)))
    targets = [x.name for x in elements if isinstance(x, tf.Operation)]
    names = [x.name for x in elements]
    request = config_pb2.CallableOptions(fetch=tensors, target=targets, run_options=options)
    make = functools.cache(lambda: session._make_callable_from_options(request))

    def run() -> list[Any]:
        values = dict(zip(tensors, make()(), strict=True))
        return [values.get(name) for name in names]

    return run


def raw_session(session: Any) -> tf.compat.v1.Session:
    """Returns the session inside a monitored session. Running ops in it bypasses the hooks."""
    if hasattr(session, "run_step_fn"):
        return session.run_step_fn(lambda step_context: step_context.session)
    return session


def named(name: str, nest: Any) -> dict[str, Any]:
    """Flattens a nest into a dict whose keys are `name/path/in/nest`. Leaves out None."""
    return {
        "/".join(filter(None, [name, *map(str, path)])): leaf
        for path, leaf in keras.tree.flatten_with_path(nest)
        if leaf is not None
    }


def numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the pairs as a dict, adding `_1`, `_2` and so on to repeated names."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        key, count = name, 0
        while key in found:
            count += 1
            key = f"{name}_{count}"
        found[key] = value
    return found


class Failures(list[Exception]):
    """Python errors raised during a `session.run`, kept so that the loop can re-raise them."""

    @contextlib.contextmanager
    def passing_through_session(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self.append(error)
            # `from None`, because `contextmanager` would re-raise a StopIteration cause.
            raise RuntimeError(repr(error)) from None
