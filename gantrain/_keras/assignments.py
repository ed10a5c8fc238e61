"""Assignments to Keras variables while their mirrors are being trained."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend import Variable

from gantrain._base.checks import warn
from gantrain._keras.mirrors import Mirrors
from gantrain._keras.replacements import holding, replaced

_ASSIGN = Variable._direct_assign
# The mirrors that this thread trains, until it has been warned.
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


@contextlib.contextmanager
def noticing_assignments(mirrors: Mirrors) -> Iterator[None]:
    with replaced((Variable, "_direct_assign", _assign)), holding(_training, [mirrors]):
        yield
