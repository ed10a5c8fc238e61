"""The base class for hooks of your own."""

import collections
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gantrain._base import plain_data
from gantrain._base.graphs import per_graph, v1
from gantrain._keras.mirrors import Mirrors, outside_graph
from gantrain._loop.hook import Memory
from gantrain._loop.run import Run
from gantrain.hooks._callbacks import CallingHook, is_scalar


class Hook(v1.train.SessionRunHook):
    """Override the `on_` methods that you need. They run eagerly, between rounds.

    `state` is a dict that is checkpointed, and restored before `on_start`. It may hold numbers,
    text, None, NumPy arrays, and lists, tuples and dicts of those. A resume finds it by the name of
    the hook's class and its turn among the hooks of that class.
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
        """Brings the Keras models and optimizers up to date, which copies all their weights."""
        self.__driver.sync()

    def log(self, scalars: Mapping[str, Any]) -> None:
        """Logs numbers by name at the current step, as the results of `every` are."""
        with outside_graph():
            if others := [name for name, value in scalars.items() if not is_scalar(value)]:
                raise TypeError(f"`log` takes one number for each name, unlike {others[0]!r}.")
        self.__driver.log(scalars)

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
        self.__driver.calling(self.on_end, self.__driver.step)


def _turns(_: Run) -> collections.Counter[str]:
    return collections.Counter()


class _Driver(CallingHook):
    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    def build(self) -> None:
        name, turns = type(self._hook).__name__, self.run.shared(_turns)
        safe = name.encode("punycode").decode().rstrip("-")  # Names in a graph are ASCII.
        self._memory = Memory(f"{safe}_{turns[name]}/state", np.zeros(0, np.uint8), [None])
        turns[name] += 1
        self._started = False
        self._unread: list[tuple[int, Mapping[str, float]]] = []
        self.run.readers.append(self._read)
        self.run.savers.append(self._save)

    def start(self) -> None:
        super().start()
        per_graph(Mirrors, self.session.graph).hand_back(self.session)  # What a resume restored.
        if len(saved := self._memory.get(self.session)):
            self._hook.state.update(plain_data.loads(saved.tobytes()))
        self.calling(self._hook.on_start, self.step)
        self._started = True
        for logged in self._unread:  # What an earlier hook logged as it started.
            self._read(*logged)
        self._unread.clear()

    def after_round(self) -> None:
        self.calling(self._hook.on_round, self.step)

    def _read(self, step: int, scalars: Mapping[str, float]) -> None:
        if self._started:
            self.calling(self._hook.on_log, step, dict(scalars))
        else:
            self._unread.append((step, scalars))

    def _save(self, *_: Any) -> None:
        try:
            saved = plain_data.dumps(self._hook.state) if self._hook.state else b""
        except TypeError as error:
            raise TypeError(f"The `state` of {type(self._hook).__name__} {error}") from None
        self._memory.set(self.session, np.frombuffer(saved, np.uint8))
