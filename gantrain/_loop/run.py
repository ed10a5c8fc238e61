"""`Run`: the state that the training loop shares with its hooks."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gantrain._base.graphs import global_step, in_this_thread, prepared, v1
from gantrain._loop.probes import Probes
from gantrain._steps.train_op import Player
from gantrain._store import events
from gantrain._store.events import MetricsFile

T = TypeVar("T")


class Run:
    """The state of one `gan_train` call. A hook gets it in `begin`, from `per_graph(Run)`."""

    def __init__(
        self,
        logdir: Path | None = None,
        is_chief: bool = True,
        players: Mapping[str, Player] | None = None,
        mode: str = "train",
    ) -> None:
        self.logdir, self.is_chief = logdir, is_chief
        self.players = players or {}
        self.mode = mode  # In "eval", a round is one batch, and the global step stands still.
        self.probes = Probes()
        self.results: dict[int, Any] = {}  # The latest value of each train op, by its `id`.
        # The latest round's `SessionRunContext`, and the global step after that round.
        self.round: tuple[Any, int] = None, 0
        self.interrupted = False  # Whether a signal ended the run.
        self.intervals: list[int] = []  # The rounds between the calls of each `hooks.every`.
        self.last_step: int | None = None
        self.seconds_left: float | None = None
        self.hooks: list[Any] = []  # The `RoundHook`s, in their order.
        self._claimed: set[tuple[str, str]] = set()
        self.started_at(0)
        self._shared: dict[Any, Any] = {}
        self._writer: events.EventWriter | None = None
        self._cleanup = contextlib.ExitStack()
        self.on_close, self.close = self._cleanup.callback, self._cleanup.close
        self.on_close(self.hooks.clear)  # The hooks' session callables would keep the graph alive.
        self.step_read = read = global_step().read_value()
        self._step_fetch = functools.lru_cache(1)(lambda s: prepared(s, [read], in_this_thread()))
        self.on_close(self._step_fetch.cache_clear)

    def step(self, session: v1.Session) -> int:
        """Reads the global step from a plain session."""
        return int(self._step_fetch(session)()[0])

    def started_at(self, step: int) -> None:
        self._first_step = step
        self._metrics: MetricsFile | None = None

    def shared(self, make: Callable[["Run"], T]) -> T:
        """Returns `make(run)`, computed once per run, so that hooks can share the result."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[no-any-return]

    def folder(self, given: Any, default: str) -> Path:
        """Returns where a hook writes: the `given` path, or else `default` in the run folder."""
        if given is not None:
            return Path(given).expanduser()
        if self.logdir is None:
            raise ValueError(
                "A hook needs a run folder, or a path of its own, but `logdir` is None."
            )
        return self.logdir / default

    def claim(self, kind: str, name: str) -> None:
        """Reserves a name for a hook's output files. Raises if another hook has reserved it."""
        if (kind, name) in self._claimed:
            raise ValueError(f"Two {kind} are named {name!r}. Give one another `name`.")
        self._claimed.add((kind, name))

    @property
    def writer(self) -> events.EventWriter | None:
        if self._writer is None and self.logdir and self.is_chief:
            self._writer = events.EventWriter(self.logdir)
            self.on_close(self._writer.close)
        return self._writer

    def rewind(self, step: int) -> None:
        """Marks the events from `step` on as replaced, since those rounds will be run again."""
        if self.logdir and self.writer:
            events.rewind(self.logdir, self.writer, step)
            self._metrics = self._metrics or MetricsFile(self.logdir, self._first_step)

    def log(self, step: int, scalars: Mapping[str, float], summary: Any = None) -> None:
        """Logs scalars to `metrics.jsonl` and the hooks, and them or `summary` to TensorBoard."""
        if self.logdir and self.writer:
            self.writer.add_summary(summary or events.scalar_summary(scalars), step)
            self._metrics = self._metrics or MetricsFile(self.logdir, self._first_step)
            self._metrics.add(step, scalars)
        for hook in self.hooks:
            hook.on_log(step, scalars)
