"""Changes that a hook makes to Keras objects while the graph trains their mirrors."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
from keras.src.backend import Variable
from keras.src.backend.common import global_state

from gantrain._base.graphs import per_graph
from gantrain._keras.mirrors import Mirrors
from gantrain._keras.optimizers import Claims, unwrapped
from gantrain._keras.patches import patched, set_for_block

Forward = Callable[[keras.Variable, Any], None]
_ASSIGN = Variable._direct_assign
_forward: contextvars.ContextVar[Forward | None] = contextvars.ContextVar("forward", default=None)


def _assign(variable: keras.Variable, value: Any) -> None:
    # Skips assignments inside a layer, as to batch statistics when a hook samples in training mode.
    in_a_layer = global_state.get_global_attribute("current_call_ctx") is not None
    if (forward := _forward.get()) and not in_a_layer:
        forward(variable, value)
    _ASSIGN(variable, value)


@contextlib.contextmanager
def forwarding_assignments(forward: Forward) -> Iterator[None]:
    """Calls `forward(variable, value)` before each assignment that this thread makes."""
    with patched((Variable, "_direct_assign", _assign)), set_for_block(_forward, forward):
        yield


class Structure:
    """A snapshot of Keras settings fixed in the graph: trainable flags, schedules and floats."""

    def __init__(self, layers: Iterable[keras.Layer]) -> None:
        optimizers = map(unwrapped, per_graph(Claims))
        self._flags = [(m.source, m.source.trainable) for m in per_graph(Mirrors)]
        self._settings = [
            (owner, name, value)
            for owner in [*dict.fromkeys(layers), *optimizers]
            for name, value in vars(owner).items()
            if name == "_learning_rate" or (isinstance(value, float) and name[0] != "_")
        ]

    def change(self) -> str | None:
        """Returns a description of a setting that has changed since the snapshot, or None."""
        for variable, trainable in self._flags:
            if variable.trainable != trainable:
                return f"{'frozen' if trainable else 'thawed'} {variable.path!r}"
        for owner, name, value in self._settings:
            if (now := getattr(owner, name)) is not value:
                if name == "_learning_rate":
                    return f"given {owner.name!r} a learning rate schedule"
                if now != value:
                    return f"set `{name}` of {owner.name!r}, a number that is no variable"
        return None
