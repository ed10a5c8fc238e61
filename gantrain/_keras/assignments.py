"""Assignments to Keras variables while their mirrors are being trained."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend import Variable
from keras.src.optimizers.base_optimizer import BaseOptimizer

from gantrain._base.checks import warn
from gantrain._keras.mirrors import Mirrors
from gantrain._keras.replacements import holding, replaced

_ASSIGN = Variable._direct_assign
_RATE, _TRAINABLE = BaseOptimizer.learning_rate, Variable.trainable
# The mirrors of the run in this thread. The first warning empties the list, so that there is only
# one.
_training: contextvars.ContextVar[list[Mirrors]] = contextvars.ContextVar("training")


def _assign(variable: keras.Variable, value: Any) -> None:
    watched = _training.get([])
    if watched and watched[0].get(variable):
        watched.clear()
        warn(
            f"A callback has changed {variable.path!r}, but training has a copy of its own, which "
            "will overwrite it. To change that, use `hooks.assign(variable, value)`."
        )
    _ASSIGN(variable, value)


def _set_rate(optimizer: keras.Optimizer, rate: Any) -> None:
    """A number is assigned to a variable, but a schedule takes that variable's place."""
    watched = _training.get([])
    if callable(rate) and watched and any(map(watched[0].get, optimizer.variables)):
        watched.clear()
        warn(
            f"A callback has given {optimizer.name!r} a schedule, which this run will not follow. "
            "Give it before the train ops are built, or use `hooks.assign` on a constant rate."
        )
    _RATE.fset(optimizer, rate)


def _set_trainable(variable: keras.Variable, trainable: bool) -> None:
    watched = _training.get([])
    if watched and watched[0].get(variable) and trainable != variable.trainable:
        watched.clear()
        warn(
            f"A callback has frozen or thawed {variable.path!r}, which this run will not follow. "
            "Stop the run, and resume it in a new graph."
        )
    _TRAINABLE.fset(variable, trainable)


_METHODS = (
    (Variable, "trainable", _TRAINABLE.setter(_set_trainable)),
    (Variable, "_direct_assign", _assign),
    (BaseOptimizer, "learning_rate", _RATE.setter(_set_rate)),
)


@contextlib.contextmanager
def noticing_assignments(mirrors: Mirrors) -> Iterator[None]:
    with replaced(*_METHODS), holding(_training, [mirrors]):
        yield
