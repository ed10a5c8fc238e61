"""What the hooks that watch a round have in common."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from gantrain._graph import per_graph
from gantrain._run import RoundHook, Run


class Watch:
    """A nest of tensors, whose values a round delivers if it is asked to."""

    def __init__(self, run: Run, tensors: Any) -> None:
        self._run, self._tensors = run, tensors
        self._values: dict[str, Any] | None = None

    def ask(self) -> None:
        """Call it before the round."""
        values = self._values = {}
        wanted = [tensor for tensor in tf.nest.flatten(self._tensors) if tensor is not None]
        self._run.watchers.request(wanted, lambda tensor, x: values.update({tensor.name: x}))

    def take(self) -> Any:
        """The nest's values, with None for any that cannot be watched. None if nobody asked."""
        values, self._values = self._values, None
        if values is None:
            return None
        return tf.nest.map_structure(
            lambda t: t if t is None else values.get(t.name), self._tensors
        )


class _Claims(set[tuple[str, str]]):
    """The names under which a run's hooks write."""


class WatchHook(RoundHook):
    """A hook for the chief, which also knows when a session is about to redo earlier steps."""

    modes: tuple[str, ...] = ("train",)

    def build(self) -> None:
        self._active = self.run.is_chief and self.run.mode in self.modes
        if self._active:
            self.prepare()

    def start(self) -> None:
        self.rounds = 0  # Those of this session.

    def before_run(self, run_context: Any) -> None:
        if self._active:
            if not self.rounds:  # Not at the start, since a finished run must stay as it is.
                self.rewind()
            self.ask()

    def after_round(self) -> None:
        if self._active:
            self.write()
            self.rounds += 1

    def due(self, interval: int) -> bool:
        """Whether the coming round starts at a multiple of `interval`, or just past one."""
        return self.step % interval == 0 or self.passed(interval)

    @property
    def logdir(self) -> Path:
        if self.run.logdir is None:
            raise ValueError(f"A {type(self).__name__} needs a run folder, but `logdir` is None.")
        return self.run.logdir

    def claim(self, kind: str, name: str) -> None:
        """Makes sure that no other hook writes the same files."""
        claims = per_graph(_Claims)
        self.run.on_close(claims.clear)
        if (kind, name) in claims:
            raise ValueError(f"Two {kind} are named {name!r}. Give one another `name`.")
        claims.add((kind, name))

    def prepare(self) -> None:
        """Adds ops to the graph."""

    def rewind(self) -> None:
        """Drops what an earlier session wrote after the checkpoint that this one starts from."""

    def ask(self) -> None:
        """Runs before each round."""

    def write(self) -> None:
        """Runs after each round, which started at `previous_step`."""
