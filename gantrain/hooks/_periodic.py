"""A function of the trained Keras objects, called every so many rounds."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.hooks._callbacks import CallingHook


class _Every(CallingHook):
    def __init__(self, steps: int, fn: Callable[[int], Any]) -> None:
        check_count("steps", steps)
        if not callable(fn):
            raise TypeError(f"`fn` must be a function of the step, not {fn!r}.")
        self._steps, self._fn = steps, fn

    def build(self) -> None:
        self.run.intervals.append(self._steps)

    def after_round(self) -> None:
        if self.passed(self._steps):
            self.call()

    def call(self) -> None:
        self.sync()
        result = self.calling(self._fn, self.step)
        name = getattr(self._fn, "__name__", "value").strip("<>")
        self.log(result if isinstance(result, Mapping) else {name: result})


def every(steps: int, fn: Callable[[int], Any]) -> tf.compat.v1.train.SessionRunHook:
    """Returns a hook that syncs the Keras objects and calls `fn(step)` eagerly, every `steps`.

    The scalars in a dict that `fn` returns are logged, and go to `KeepBest` and `EarlyStopping`. A
    lone scalar takes the function's name. What `fn` assigns to a Keras variable reaches training.
    """
    return _Every(steps, fn)
