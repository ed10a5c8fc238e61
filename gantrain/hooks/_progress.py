"""A progress bar."""

import sys
import time
from typing import Any

from tqdm import tqdm

from gantrain._loop.hook import RoundHook
from gantrain.hooks._checks import check_number


class ProgressBar(RoundHook):
    """Shows the step, the rate, both losses and the time left, on standard error.

    Where that is no terminal, it prints a plain line every `seconds` and at the end.
    """

    def __init__(self, *, seconds: float = 10) -> None:
        check_number("seconds", seconds)
        self._seconds = seconds

    def build(self) -> None:
        self.run.on_close(self._close)
        self._began: tuple[int, float] | None = None
        self._bar: tqdm[Any] | None = None

    def after_round(self) -> None:
        now = time.monotonic()
        if not self.run.is_chief:
            return
        if self._began is None:  # The first round is slow, and would spoil the rate.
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
        parts += [f"{rate:.1f} steps/s"] if rate else []  # One round gives none.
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
