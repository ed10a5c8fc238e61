"""Hooks that end a run after a number of steps or seconds, and a progress bar."""

import math
import sys
import time
from typing import Any

from tqdm import tqdm

from gantrain._base.checks import check_count, check_range
from gantrain._loop.hook import Memory, RoundHook


class StopAtStepHook(RoundHook):
    """Stops after `num_steps` more rounds, or at the global step `last_step`. Give one of them.

    Unlike TensorFlow's, it trains no extra round on a finished run, and can be used again.
    """

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Give exactly one of `num_steps` and `last_step`.")
        name, count = ("last_step", last_step) if num_steps is None else ("num_steps", num_steps)
        check_count(name, count, minimum=0)
        self._num_steps, self._last_step = num_steps, last_step

    def build(self) -> None:
        self._end = self._last_step

    def on_start(self) -> None:
        if self._end is None:
            self._end = self.step + (self._num_steps or 0)
        self.run.last_step = min(self._end, self.run.last_step or self._end)
        self.on_round()

    def on_round(self) -> None:
        if self._end is not None and self.step >= self._end:
            self.stop()


class StopAfterSeconds(RoundHook):
    """Stops when the run has trained for `seconds` in all, counting the time before a resume.

    Start-up does not count, and nor does the first round, in which TensorFlow optimizes the graph.
    """

    def __init__(self, seconds: float) -> None:
        check_range("seconds", seconds, 0)
        self._seconds = seconds
        self._spent_before = 0.0  # On fitting a new run's networks to the data.

    def build(self) -> None:
        self._memory = Memory("seconds", 0.0)

    def before_save(self, last: bool) -> None:
        self._memory.set(self.session, self._spent)

    def on_start(self) -> None:
        self._spent = float(self._memory.get(self.session)) or self._spent_before
        self._then: float | None = None
        if self._spent >= self._seconds:
            self.stop()

    def on_round(self) -> None:
        now = time.monotonic()
        self._spent += now - (self._then or now)
        self._then = now
        if math.isfinite(self._seconds):
            self.run.seconds_left = self._seconds - self._spent
        if self._spent >= self._seconds:
            self.stop()


class ProgressBar(RoundHook):
    """Shows the step, steps per second, both losses and the time left, on standard error.

    If standard error is not a terminal, it prints a plain line every `seconds` and at the end.
    """

    def __init__(self, *, seconds: float = 10) -> None:
        check_range("seconds", seconds, 0)
        self._seconds = seconds

    def build(self) -> None:
        self.run.on_close(self._close)
        self._began: tuple[int, float] | None = None
        self._bar: tqdm[Any] | None = None

    def on_round(self) -> None:
        now = time.monotonic()
        if not self.run.is_chief:
            return
        if self._began is None:  # The first round is slow, and would skew the steps per second.
            self._began, self._shown = (self.step, now), (-1, now)
            if sys.stderr.isatty():
                self._bar = tqdm(
                    total=1, bar_format="{percentage:3.0f}% |{bar}| {desc}", dynamic_ncols=True
                )
        elif now - self._shown[1] >= (0.2 if self._bar is not None else self._seconds):
            self._show()

    def _show(self) -> None:
        assert self._began
        now, last_step = time.monotonic(), self.run.last_step
        self._shown = self.step, now
        first_step, began = self._began
        rate = (self.step - first_step) / max(now - began, 1e-9)
        parts = [f"step {self.step}" + (f"/{last_step}" if last_step else "")]
        parts += [f"{rate:.1f} steps/s"] if rate else []  # Unknown after only one round.
        for name, player in self.run.players.items():
            losses = [
                self.run.results[id(op)] for op in player.train_ops if id(op) in self.run.results
            ]
            if losses:
                parts.append(f"{name[0].upper()} loss {sum(losses):.3f}")
        left = [] if self.run.seconds_left is None else [max(self.run.seconds_left, 0)]
        left += [max(last_step - self.step, 0) / rate] if last_step and rate else []
        if left:
            parts.append(f"{tqdm.format_interval(min(left))} left")
        if self._bar is None:
            print(", ".join(parts), file=sys.stderr, flush=True)
        else:
            self._bar.n = self.step / max(self.step + min(left) * rate, 1) if left else 0
            self._bar.set_description_str(", ".join(parts))

    def _close(self) -> None:
        if self._began and self._shown[0] != self.step:
            self._show()
        if self._bar is not None:
            self._bar.close()
