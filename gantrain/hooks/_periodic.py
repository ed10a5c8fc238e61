"""Hooks that do eager work on the trained Keras objects, every so many rounds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._keras.mirrors import outside_graph, sync
from gantrain._loop.hook import RoundHook


class _Every(RoundHook):
    def __init__(self, steps: int, fn: Callable[[int], Any]) -> None:
        check_count("steps", steps)
        if not callable(fn):
            raise TypeError(f"`fn` must be a function of the step, not {fn!r}.")
        self._steps, self._fn = steps, fn

    def start(self) -> None:
        if self.step:
            self.run.rewind(self.step)  # What a crashed session logged after its checkpoint.

    def after_round(self) -> None:
        if self.passed(self._steps):
            self.call()

    def call(self) -> None:
        sync(self.session)
        with outside_graph():
            result = self._fn(self.step)
            if not isinstance(result, Mapping):
                result = {getattr(self._fn, "__name__", "value").strip("<>"): result}
            scalars = {name: float(x) for name, x in result.items() if _is_scalar(x)}
        if scalars:
            self.run.log(self.step, scalars)


def _is_scalar(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.number | np.ndarray) or tf.is_tensor(value)
    return bool(numeric and np.ndim(value) == 0)


def every(steps: int, fn: Callable[[int], Any]) -> tf.compat.v1.train.SessionRunHook:
    """Returns a hook that syncs the Keras objects and calls `fn(step)` eagerly, every `steps`.

    The scalars in a dict that `fn` returns go to TensorBoard, and to `KeepBest` and
    `EarlyStopping`. A lone scalar takes the function's name. What `fn` does to the Keras objects
    does not reach training.
    """
    return _Every(steps, fn)
