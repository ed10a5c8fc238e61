"""Runs the user's code between rounds: eagerly, and with a way to change variables."""

import contextvars
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import per_graph, v1
from gantrain._graph.failures import MISTAKEN, Failures
from gantrain._keras.mirrors import Mirrors, is_pretrained, outside_graph
from gantrain._keras.replacements import holding
from gantrain._loop.hook import Memory, RoundHook
from gantrain._loop.run import Run

_calling: contextvars.ContextVar["CallingHook"] = contextvars.ContextVar("calling")


def _rates(_: Run) -> dict[tf.Operation, tuple[tf.Variable, Memory]]:
    """A constant learning rate is not checkpointed, so a value that a callback gave it is."""
    local = {variable.op for variable in v1.local_variables()}
    mirrors = (m for m in per_graph(Mirrors) if m.variable.op in local)
    rates = [mirror.variable for mirror in mirrors if not is_pretrained(mirror.source)]
    return {v.op: (v, Memory(f"rates/{v.op.name}", np.zeros(0), [None])) for v in rates}


class CallingHook(RoundHook):
    def begin(self) -> None:
        super().begin()
        self.rates, self._failures = self.run.shared(_rates), per_graph(Failures)

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        for variable, memory in self.rates.values():
            for rate in memory.get(session):
                _load(session, variable, rate)
        super().after_create_session(session, coord)

    def start(self) -> None:
        if self.step:
            self.run.rewind(self.step)  # What a crashed session logged after its checkpoint.

    def calling(self, fn: Callable[..., Any], *args: Any) -> Any:
        with self._failures.carried(*MISTAKEN), holding(_calling, self), outside_graph():
            return fn(*args)

    def log(self, values: Mapping[str, Any]) -> None:
        with outside_graph():
            scalars = {str(name): float(x) for name, x in values.items() if is_scalar(x)}
        if scalars:
            self.run.log(self.step, scalars)


def is_scalar(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.number | np.ndarray | keras.Variable)
    return bool((numeric or tf.is_tensor(value)) and np.ndim(value) == 0)


def assign(variable: Any, value: Any) -> None:
    """Gives a variable a value for the rounds to come, from a `Hook` or a function of `every`.

    Checkpoints keep it, so a resumed run goes on with it. That holds for a learning rate too,
    which otherwise comes from the script.

    Args:
        variable: A Keras variable that a network or loss uses, an optimizer's constant
            `learning_rate`, or a variable of the graph.
        value: Finite numbers of the variable's shape.
    """
    if (hook := _calling.get(None)) is None:
        raise RuntimeError("`hooks.assign` only works in a `hooks.Hook` or in `hooks.every`.")
    mirror = per_graph(Mirrors, hook.session.graph).get(variable)
    if not mirror and not (isinstance(variable, tf.Variable) and variable._in_graph_mode):
        raise ValueError(
            f"`variable` must be one that a network, a loss or an optimizer of this run uses, not "
            f"{variable!r}. A learning rate that follows a schedule is not a variable."
        )
    if mirror and is_pretrained(variable):
        raise ValueError(f"{variable.path!r} is a backbone's, which no checkpoint would keep.")
    target = mirror.variable if mirror else variable
    array = np.asarray(value, target.dtype.as_numpy_dtype)
    if not target.shape.is_compatible_with(array.shape) or not np.isfinite(array).all():
        raise ValueError(f"`value` must be finite, and of shape {target.shape}, not {value!r}.")
    _load(hook.session, target, array)
    if mirror:
        mirror.hand_back(array)
    if target.op in hook.rates:
        hook.rates[target.op][1].set(hook.session, [array])


def _load(session: v1.Session, variable: tf.Variable, value: Any) -> None:
    session.run(variable.initializer, {variable.initializer.inputs[1]: value})
