"""What `gan_train` and its hooks share."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._graph import global_step, in_this_thread, new_variable, per_graph, v1
from gantrain._keras.mirrors import Mirrors
from gantrain._watchers import Watchers


class Run:
    """One call of `gan_train`. Hooks find it with `per_graph(Run)`."""

    def __init__(
        self, logdir: Path | None = None, is_chief: bool = True, mode: str = "train"
    ) -> None:
        self.logdir, self.is_chief = logdir, is_chief
        self.mode = mode  # In "eval", a round is one batch, and the global step stands still.
        self.watchers = Watchers()
        self.results: dict[int, Any] = {}  # The latest value of each train op, by its `id`.
        self.round: tuple[Any, int] = None, 0  # The last one's context, and the step after it.
        self.last_step: int | None = None
        self.seconds_left: float | None = None
        self.listeners: list[Callable[[int, Mapping[str, float]], None]] = []
        # Each gets a function that reads the values to be saved, and whether they are the last.
        self.before_checkpoint: list[Callable[[Callable[[], dict[str, Any]], bool], None]] = []
        self._writer: v1.summary.FileWriter | None = None
        self._cleanup = contextlib.ExitStack()
        self.on_close, self.close = self._cleanup.callback, self._cleanup.close

    def folder(self, given: Any, default: str) -> Path:
        """Where a hook writes: the path that it was given, or else one in the run folder."""
        if given is not None:
            return Path(given).expanduser()
        if self.logdir is None:
            raise ValueError(f"There is no `logdir` to hold {default!r}. Give the hook a path.")
        return self.logdir / default

    @property
    def writer(self) -> v1.summary.FileWriter | None:
        if self._writer is None and self.logdir and self.is_chief:
            self._writer = event_writer(self.logdir)
            self.on_close(self._writer.close)
        return self._writer

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        """Sends metrics to TensorBoard, and to the hooks that steer by them."""
        if self.writer:
            self.writer.add_summary(scalar_summary(scalars), step)
        for listener in self.listeners:
            listener(step, scalars)


def event_writer(folder: Path) -> v1.summary.FileWriter:
    # Without a suffix, two writers that start within one second overwrite each other's file.
    return v1.summary.FileWriter(str(folder), flush_secs=10, filename_suffix=f".{time.time_ns()}")


def scalar_summary(scalars: Mapping[str, float]) -> v1.Summary:
    return v1.Summary(value=[{"tag": tag, "simple_value": x} for tag, x in scalars.items()])


class RoundHook(v1.train.SessionRunHook):
    """A hook that knows the run and the global step, and starts afresh in each session."""

    def begin(self) -> None:
        self.run = per_graph(Run)
        self._global_step = global_step().read_value()
        self.build()

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        self.session = session
        self.stop: Callable[[], None] = coord.request_stop
        self._read_step = session.make_callable(self._global_step, accept_options=True)
        self.step = self.previous_step = int(self._read_step())
        self.start()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self.run.round[0] is not run_context:  # The first hook reads the step for all.
            self.run.round = run_context, int(self._read_step(in_this_thread()))
        self.previous_step, self.step = self.step, self.run.round[1]
        self.after_round()

    def passed(self, interval: int) -> bool:
        """Whether the last round reached a multiple of `interval`, or other workers passed one."""
        return self.step // interval > self.previous_step // interval

    def before_reading(self, refresh: Callable[[v1.Session], None]) -> None:
        """Has `refresh(session)` called before each sync and each checkpoint of this run."""
        refreshers = per_graph(Mirrors).refreshers
        refreshers.append(refresh)
        self.run.on_close(refreshers.remove, refresh)

    def build(self) -> None:
        """Adds ops to the graph."""

    def start(self) -> None:
        """Runs once the variables are initialized or restored."""

    def after_round(self) -> None:
        """Runs when the global step has been incremented."""


class _Remembered(dict[str, tf.Variable]):
    pass


class Memory:
    """A hook's own array, which is checkpointed with the weights."""

    def __init__(self, name: str, initial: Any, shape: Any = None) -> None:
        variables = per_graph(_Remembered)
        if name not in variables:
            variables[name] = new_variable(f"hooks/{name}", np.asarray(initial), shape=shape)
        self.variable = variables[name]
        self.value = self.variable.read_value()
        self._new = v1.placeholder(self.variable.dtype, self.variable.shape)
        self._assign = self.variable.assign(self._new, read_value=False)

    def get(self, session: v1.Session) -> Any:
        return session.run(self.value)

    def set(self, session: v1.Session, value: Any) -> None:
        session.run(self._assign, {self._new: value})
