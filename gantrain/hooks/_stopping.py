"""Hooks that end a run after a number of steps or seconds."""

import math
import time

from gantrain._base.checks import check_count
from gantrain._loop.hook import Memory, RoundHook
from gantrain.hooks._checks import check_number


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

    def start(self) -> None:
        if self._end is None:
            self._end = self.step + (self._num_steps or 0)
        self.run.last_step = min(self._end, self.run.last_step or self._end)
        self.after_round()

    def after_round(self) -> None:
        if self._end is not None and self.step >= self._end:
            self.stop()


class StopAfterSeconds(RoundHook):
    """Stops when the run has trained for `seconds` in all, counting the time before a resume.

    Start-up does not count, and nor does the first round, in which TensorFlow optimizes the graph.
    """

    def __init__(self, seconds: float) -> None:
        check_number("seconds", seconds)
        self._seconds = seconds

    def build(self) -> None:
        self._memory = Memory("seconds", 0.0)
        self.before_reading(lambda session: self._memory.set(session, self._spent))

    def start(self) -> None:
        self._spent = float(self._memory.get(self.session))
        self._then: float | None = None
        if self._spent >= self._seconds:
            self.stop()

    def after_round(self) -> None:
        now = time.monotonic()
        self._spent += now - (self._then or now)
        self._then = now
        if math.isfinite(self._seconds):
            self.run.seconds_left = self._seconds - self._spent
        if self._spent >= self._seconds:
            self.stop()
