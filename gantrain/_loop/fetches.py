"""Keeps the fetches of a user's `SessionRunHook` from consuming training's batches and noise."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from gantrain._base.graphs import per_graph, upstream, v1
from gantrain._keras.assignments import forwarding_assignments
from gantrain._keras.mirrors import Mirrors
from gantrain._keras.patches import patched
from gantrain._loop.probes import uses_data
from gantrain._loop.run import Run

_EAGERLY = "To run Keras code or assign a variable, use `gantrain.hooks.every` or `hooks.Hook`."


class WithoutDraws(v1.train.SessionRunHook):
    """Wraps a hook so that its fetches share the round's draws, as defined in `probes.py`."""

    def __init__(self, hook: v1.train.SessionRunHook) -> None:
        self._hook = hook

    def begin(self) -> None:
        self._probes, self._graph = per_graph(Run).probes, v1.get_default_graph()
        self._hook.begin()

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        with self._guarded(session):
            self._hook.after_create_session(session, coord)

    def before_run(self, run_context: Any) -> Any:
        with self._guarded(run_context.session):
            asked = self._hook.before_run(run_context)
        self._fetches = None
        self._values: dict[str, Any] = {}
        if asked is None or not (drawing := self._drawing(asked.fetches)):
            return asked
        if (fed := _names(asked.feed_dict)) and fed & {
            tensor.name for op in upstream(drawing) for tensor in op.outputs
        }:
            self._refuse_batches(drawing, asked.feed_dict)  # No sub-step has those feeds.
            return asked
        self._fetches = asked.fetches
        self._probes.request(drawing, lambda x, got: self._values.update({x.name: got}), must=True)
        return asked._replace(fetches=_map(lambda x: [] if self._drawing(x) else x, asked.fetches))

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._fetches is not None:
            results = _map(self._result, self._fetches, run_values.results)
            run_values = run_values._replace(results=results)
        with self._guarded(run_context.session):
            self._hook.after_run(run_context, run_values)

    def end(self, session: v1.Session) -> None:
        self._hook.end(session)

    def _result(self, fetch: Any, value: Any) -> Any:
        for element in self._drawing(fetch):
            if element.name not in self._values:
                raise self._refusal(element, "Fetch each player's tensors on their own.")
            return self._values[element.name]
        return value

    def _drawing(self, fetches: Any) -> list[Any]:
        """Returns the tensors and ops in `fetches` that would consume one of training's draws."""
        elements = []

        def note(fetch: Any) -> None:
            with contextlib.suppress(TypeError):  # Such as None, or a sparse tensor.
                elements.append(self._graph.as_graph_element(fetch))

        _map(note, fetches)
        return [element for element in elements if self._probes.draws(element)]

    @contextlib.contextmanager
    def _guarded(self, session: v1.Session) -> Iterator[None]:
        """Refuses a hook's own `session.run` of a training batch, and its Keras assignments."""
        run = session.run

        def guarded(fetches: Any, feed_dict: Any = None, *args: Any, **kwargs: Any) -> Any:
            self._refuse_batches(self._drawing(fetches), feed_dict)
            return run(fetches, feed_dict, *args, **kwargs)

        guards = [(session, "run", guarded)] if self._probes.uses_data else []
        with patched(*guards), forwarding_assignments(self._refuse_assignment):
            try:
                yield
            except RuntimeError as error:
                if "Graph is finalized" in str(error):
                    error.add_note(_EAGERLY)
                raise

    def _refuse_batches(self, elements: list[Any], feed_dict: Any) -> None:
        for element in elements:
            if any(map(uses_data, self._probes.draws(element, _names(feed_dict)))):
                fix = "Return it from `before_run`, in a `SessionRunArgs` that feeds none of it."
                raise self._refusal(element, fix)

    def _refuse_assignment(self, variable: Any, _: Any) -> None:
        if per_graph(Mirrors, self._graph).get(variable):
            raise ValueError(f"The graph would not see the new {variable.path!r}. {_EAGERLY}")

    def _refusal(self, element: Any, fix: str) -> ValueError:
        return ValueError(
            f"The hook {type(self._hook).__name__} fetches {element.name!r}, which would take a "
            f"batch away from training or its pool. {fix}"
        )


def _names(feed_dict: Any) -> frozenset[str]:
    return frozenset(getattr(key, "name", key) for key in feed_dict or ())


def _map(fn: Callable[..., Any], *nests: Any) -> Any:
    """As `tf.nest.map_structure`, which cannot sort the tensors that a hook may use as keys."""
    first = nests[0]
    if isinstance(first, dict):
        return {key: _map(fn, *(nest[key] for nest in nests)) for key in first}
    if isinstance(first, list | tuple):
        parts = (_map(fn, *items) for items in zip(*nests, strict=True))
        return getattr(first, "_make", type(first))(parts)
    return fn(*nests)
