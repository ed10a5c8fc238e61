"""What the hooks that watch a round have in common."""

from pathlib import Path
from typing import Any

from gantrain._loop.hook import RoundHook
from gantrain._loop.run import Run


def _claimed(_: Run) -> set[tuple[str, str]]:
    """The names under which a run's hooks write."""
    return set()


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
            # This waits for the first round, so that opening a finished run changes none of its
            # files.
            if not self.rounds:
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
        claims = self.run.shared(_claimed)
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
