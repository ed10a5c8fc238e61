"""Runs the user's code between rounds: eagerly, and with a way to change variables."""

import contextvars
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import MISTAKEN, Failures, load, per_graph, v1
from gantrain._keras.assignments import forwarding_assignments
from gantrain._keras.mirrors import Mirror, Mirrors, is_pretrained, outside_graph, sync
from gantrain._keras.patches import set_for_block
from gantrain._loop.hook import Memory, RoundHook
from gantrain._loop.run import Run

_calling: contextvars.ContextVar["Callbacks"] = contextvars.ContextVar("calling")


class AssignedRates(RoundHook):
    """Checkpoints learning rates that callbacks assign. A constant one is not otherwise saved."""

    def __init__(self, _: Run) -> None:
        self.rates: dict[tf.Operation, tuple[Mirror, Memory]] = {}

    def build(self) -> None:
        local = {variable.op for variable in v1.local_variables()}
        for mirror in per_graph(Mirrors):
            if (op := mirror.variable.op) in local and not is_pretrained(mirror.source):
                self.rates[op] = mirror, Memory(f"rates/{op.name}", np.zeros(0), [None])

    def on_start(self) -> None:
        for mirror, memory in self.rates.values() if self.step else ():
            for rate in memory.get(self.session):
                load(self.session, mirror.variable, rate)
                with outside_graph():
                    mirror.hand_back(rate)


class Callbacks:
    """Calls the user's functions for a hook whose session has started."""

    def __init__(self, hook: RoundHook) -> None:
        self._hook, self.run, self.session = hook, hook.run, hook.session
        self._failures = per_graph(Failures, self.session.graph)
        self._mirrors = per_graph(Mirrors, self.session.graph)
        self._synced: list[tuple[Mirror, Any]] = []  # Weights and learning rates as last synced.
        if hook.step:
            self.run.rewind(hook.step)  # Drop what a crashed session logged after its checkpoint.

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        with (
            self._failures.passing_through_session(*MISTAKEN),
            set_for_block(_calling, self),
            outside_graph(),
        ):
            with forwarding_assignments(self._forward):
                result = fn(*args)
            self._forward_trained_weights()
            return result

    def sync(self) -> None:
        self._forward_trained_weights()
        sync(self.session)
        with outside_graph():
            rates = self.run.shared(AssignedRates).rates
            watched = [m for m in self._mirrors if m.variable.trainable or m.variable.op in rates]
            self._synced = [(mirror, mirror.source.numpy()) for mirror in watched]

    def _forward(self, variable: keras.Variable, value: Any) -> None:
        """Applies a Keras variable's `assign` to its mirror, the graph variable that is trained."""
        if not (mirror := self._mirrors.get(variable)):
            return
        if not tf.executing_eagerly():
            raise ValueError(f"A hook must assign {variable.path!r} outside any `tf.function`.")
        if not self._synced and _differs(mirror, self.session.run(mirror.value)):
            raise ValueError(
                f"A hook assigns {variable.path!r}, but training has changed it since the Keras "
                "variable was brought up to date. Call `self.sync()` first, or use `hooks.assign` "
                "for a value that does not depend on the old one."
            )
        assign(variable, value)

    def _forward_trained_weights(self) -> None:
        """Forwards changes that bypassed Keras's `assign`, such as an eager optimizer's updates."""
        while self._synced:
            mirror, value = self._synced.pop()
            if _differs(mirror, value):
                self.set(mirror.variable, mirror.source.numpy())

    def set(self, variable: tf.Variable, value: Any) -> None:
        load(self.session, variable, value)
        if rate := self.run.shared(AssignedRates).rates.get(variable.op):
            rate[1].set(self.session, [value])

    def log(self, values: Mapping[str, Any]) -> None:
        with outside_graph():
            scalars = {str(name): float(x) for name, x in values.items() if is_scalar(x)}
        if scalars:
            self.run.log(self._hook.step, scalars)


def is_scalar(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.number | np.ndarray | keras.Variable)
    return bool((numeric or tf.is_tensor(value)) and np.ndim(value) == 0)


def assign(variable: Any, value: Any) -> None:
    """Sets a variable for the following rounds. Call it from a `Hook` or a function of `every`.

    The value is checkpointed, so a resumed run keeps it. That holds for a learning rate too, which
    otherwise comes from the script. A Keras variable's own `assign` does the same, but in a
    `Hook` it needs `sync` first if training changes that variable.

    Args:
        variable: A Keras variable that a network or loss uses, an optimizer's constant
            `learning_rate`, or a variable of the graph.
        value: Finite numbers of the variable's shape.
    """
    if (callbacks := _calling.get(None)) is None:
        raise RuntimeError("`hooks.assign` only works in a `hooks.Hook` or in `hooks.every`.")
    mirror = per_graph(Mirrors, callbacks.session.graph).get(variable)
    if not mirror and not (isinstance(variable, tf.Variable) and variable._in_graph_mode):
        raise ValueError(
            f"`variable` must be one that a network, a loss or an optimizer of this run uses, not "
            f"{variable!r}. A learning rate that follows a schedule is not a variable."
        )
    if mirror and is_pretrained(variable):
        raise ValueError(f"{variable.path!r} is in a backbone, which checkpoints leave out.")
    target = mirror.variable if mirror else variable
    array = np.asarray(value, target.dtype.as_numpy_dtype)
    if not target.shape.is_compatible_with(array.shape) or not np.isfinite(array).all():
        raise ValueError(f"`value` must be finite, and of shape {target.shape}, not {value!r}.")
    callbacks.set(target, array)
    if mirror:
        mirror.hand_back(array)


def _differs(mirror: Mirror, value: Any) -> bool:
    return bool(np.asarray(mirror.source.numpy()).tobytes() != np.asarray(value).tobytes())


class _Every(RoundHook):
    def __init__(self, steps: int, fn: Callable[[int], Any], at_end: bool = False) -> None:
        check_count("steps", steps)
        if not callable(fn):
            raise TypeError(f"`fn` must be a function of the step, not {fn!r}.")
        self._steps, self._fn, self._at_end = steps, fn, at_end

    def build(self) -> None:
        self.run.intervals.append(self._steps)

    def on_start(self) -> None:
        self.callbacks = Callbacks(self)

    def on_round(self) -> None:
        if self.passed(self._steps):
            self.call()

    def end(self, session: Any) -> None:
        if self._at_end and self.ends_with_new_weights() and not self.passed(self._steps):
            self.call()

    def call(self) -> None:
        self.callbacks.sync()
        result = self.callbacks.call(self._fn, self.step)
        name = getattr(self._fn, "__name__", "value").strip("<>")
        self.callbacks.log(result if isinstance(result, Mapping) else {name: result})


def every(
    steps: int, fn: Callable[[int], Any], *, at_end: bool = False
) -> tf.compat.v1.train.SessionRunHook:
    """Returns a hook that syncs the Keras objects and calls `fn(step)` eagerly, every `steps`.

    The scalars in a dict that `fn` returns are logged, and go to `KeepBest` and `EarlyStopping`. A
    lone scalar takes the function's name. What `fn` assigns to a Keras variable reaches training.
    With `at_end`, it is also called after the last round and its checkpoint.
    """
    return _Every(steps, fn, at_end)
