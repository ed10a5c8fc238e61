"""`Hook`, the base class for your own hooks. Its state is stored as JSON, never as a pickle."""

import collections
import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from gantrain._base.graphs import per_graph, v1
from gantrain._keras.mirrors import Mirrors, outside_graph
from gantrain._loop.hook import Memory, RoundHook
from gantrain._loop.run import Run
from gantrain.hooks._callbacks import Callbacks, is_scalar


class Hook(v1.train.SessionRunHook):
    """Override the `on_` methods that you need. They run eagerly, between rounds.

    `state` is a dict that is checkpointed, and restored before `on_start`. It may hold numbers,
    text, None, NumPy arrays, and lists, tuples and dicts of those. A resumed run matches it to a
    hook by the name of the hook's class and its position among the hooks of that class.
    """

    @functools.cached_property
    def state(self) -> dict[Any, Any]:
        return {}

    def on_start(self, step: int) -> None:
        """Runs before the first round, at global step 0 or that of the checkpoint."""

    def on_round(self, step: int) -> None:
        """Runs after each round, with the global step that it has reached."""

    def on_log(self, step: int, scalars: dict[str, float]) -> None:
        """Gets every scalar that the run logs, by name. It may be called twice for a step."""

    def on_end(self, step: int) -> None:
        """Runs after the last checkpoint, unless an error ended the run."""

    def sync(self) -> None:
        """Copies all current weights from the session into the Keras models and optimizers."""
        self.__driver.callbacks.sync()

    def log(self, scalars: Mapping[str, Any]) -> None:
        """Logs numbers by name at the current step, as the results of `every` are."""
        with outside_graph():
            if others := [name for name, value in scalars.items() if not is_scalar(value)]:
                raise TypeError(f"`log` takes one number for each name, unlike {others[0]!r}.")
        self.__driver.callbacks.log(scalars)

    def stop(self) -> None:
        """Ends the run after this round, with a checkpoint."""
        self.__driver.stop()

    def begin(self) -> None:
        # A separate object, so that a subclass is free to have attributes of any name.
        self.__driver = _Driver(self)
        self.__driver.begin()

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        self.__driver.after_create_session(session, coord)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self.__driver.after_run(run_context, run_values)

    def end(self, session: v1.Session) -> None:
        self.__driver.callbacks.call(self.on_end, self.__driver.step)


def _turns(_: Run) -> collections.Counter[str]:
    return collections.Counter()


class _Driver(RoundHook):
    """Calls a `Hook`'s methods, and checkpoints its state."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    def build(self) -> None:
        name, turns = type(self._hook).__name__, self.run.shared(_turns)
        safe = name.encode("punycode").decode().rstrip("-")  # Names in a graph are ASCII.
        self._memory = Memory(f"{safe}_{turns[name]}/state", np.zeros(0, np.uint8), [None])
        turns[name] += 1
        self._started = False
        self._unread: list[tuple[int, Mapping[str, float]]] = []

    def on_start(self) -> None:
        self.callbacks = Callbacks(self)
        per_graph(Mirrors, self.session.graph).hand_back(self.session)  # Sync the restored values.
        if len(saved := self._memory.get(self.session)):
            self._hook.state.update(loads(saved.tobytes()))
        self.callbacks.call(self._hook.on_start, self.step)
        self._started = True
        for logged in self._unread:  # Scalars that earlier hooks logged in their `on_start`.
            self.on_log(*logged)
        self._unread.clear()

    def on_round(self) -> None:
        self.callbacks.call(self._hook.on_round, self.step)

    def on_log(self, step: int, scalars: Mapping[str, float]) -> None:
        if not self.run.is_chief:
            return
        if self._started:
            self.callbacks.call(self._hook.on_log, step, dict(scalars))
        else:
            self._unread.append((step, scalars))

    def before_save(self, last: bool) -> None:
        try:
            saved = dumps(self._hook.state) if self._hook.state else b""
        except TypeError as error:
            raise TypeError(f"The `state` of {type(self._hook).__name__} {error}") from None
        self._memory.set(self.session, np.frombuffer(saved, np.uint8))


def dumps(value: Any) -> bytes:
    return json.dumps(_tagged(value)).encode()


def loads(text: bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        is_array = isinstance(value, np.ndarray)
        return {"numpy": [value.ravel().tolist(), value.dtype.str, value.shape, is_array]}
    if type(value) is dict:
        return {"dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if type(value) in (list, tuple):
        return {type(value).__name__: list(map(_tagged, value))}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"holds a {type(value).__name__}, which cannot be stored. Use numbers, text, NumPy arrays, "
        "lists, tuples and dicts."
    )


def _untagged(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag == "numpy":
        values, dtype, shape, is_array = content
        array = np.array(values, dtype).reshape(shape)
        return array if is_array else array[()]
    return {"dict": dict, "list": list, "tuple": tuple}[tag](content)
