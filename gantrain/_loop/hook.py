"""The base of the library's hooks, and their checkpointed state."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import new_variable, per_graph, v1
from gantrain._base.roles import Role
from gantrain._keras.mirrors import Mirrors
from gantrain._loop.run import Run


class RoundHook(v1.train.SessionRunHook):
    """The base of all the library's hooks. It knows the `run`, the `session` and the global `step`.

    Attributes:
        watches: For a hook that only observes training, the `Run.mode`s in which it runs, on the
            chief alone. None for a hook that runs on every worker and in every mode.
        rounds: How many rounds this session has finished.
    """

    watches: tuple[str, ...] | None = None

    def begin(self) -> None:
        self.run = run = per_graph(Run)
        self._is_active = not self.watches or (run.is_chief and run.mode in self.watches)
        if self._is_active:
            run.hooks.append(self)
            self.build()

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        self.session, self.rounds = session, 0
        self.stop: Callable[[], None] = coord.request_stop
        self.step = self.previous_step = self.first_step = self.run.step(session)
        if self._is_active:
            self.on_start()

    def before_run(self, run_context: Any) -> None:
        if self._is_active:
            if not self.rounds:
                self.before_first_round()
            self.before_round()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self.run.round[0] is not run_context:  # The first hook reads the step for all.
            self.run.round = run_context, self.run.step(self.session)
        self.previous_step, self.step = self.step, self.run.round[1]
        if self._is_active:
            self.on_round()
        self.rounds += 1

    def passed(self, interval: int) -> bool:
        """Whether the global step reached or crossed a multiple of `interval` in the last round."""
        return self.step // interval > self.previous_step // interval

    def due(self, interval: int) -> bool:
        """Whether the coming round starts at a multiple of `interval`, or just past one."""
        return self.step % interval == 0 or self.passed(interval)

    def ends_with_new_weights(self) -> bool:
        """Whether end-of-run work is due: False after a signal or a resume with no rounds."""
        return not self.run.interrupted and bool(self.rounds or not self.step)

    def before_sync(self, refresh: Callable[[v1.Session], None]) -> None:
        """Has `refresh(session)` called before each sync and each checkpoint of this run."""
        refreshers = per_graph(Mirrors).refreshers
        refreshers.append(refresh)
        self.run.on_close(refreshers.remove, refresh)

    def build(self) -> None:
        """Adds ops to the graph."""

    def on_start(self) -> None:
        """Runs once the variables are initialized or restored."""

    def before_first_round(self) -> None:
        """Runs before a session's first round, if any. Drop a crashed session's output here."""

    def before_round(self) -> None:
        """Runs before each round. Override it to call `Watch.ask` for the round's tensors."""

    def on_round(self) -> None:
        """Runs after the round that started at `previous_step`."""

    def on_log(self, step: int, scalars: Mapping[str, float]) -> None:
        """Gets every scalar that the run logs."""

    def before_save(self, last: bool) -> None:
        """Runs before each checkpoint. `last` says whether it ends the run."""


def _memories(_: Run) -> dict[str, tf.Tensor]:
    """Returns the dict for every `Memory`'s value. TensorFlow compiles each distinct fetch anew."""
    return {}


class Memory:
    """A hook's own array, which is checkpointed with the weights."""

    def __init__(self, name: str, initial: Any, shape: Any = None) -> None:
        name = Role.HOOK + name
        known = [variable for variable in v1.global_variables() if variable.op.name == name]
        self.variable = known[0] if known else new_variable(name, np.asarray(initial), shape=shape)
        self.value = self.variable.read_value()
        self._all = per_graph(Run).shared(_memories)
        self._all[name] = self.value
        self._new = v1.placeholder(self.variable.dtype, self.variable.shape)
        self._assign = self.variable.assign(self._new, read_value=False)

    def get(self, session: v1.Session) -> Any:
        return session.run(self._all)[self.variable.op.name]

    def set(self, session: v1.Session, value: Any) -> None:
        session.run(self._assign, {self._new: value})


class Watch:
    """Fetches a nest of tensors from the rounds for which `ask` is called."""

    def __init__(self, run: Run, tensors: Any) -> None:
        self._run, self._tensors = run, tensors
        self._values: dict[str, Any] | None = None

    def ask(self) -> None:
        """Requests the values from the next round. Call `take` after that round."""
        values = self._values = {}
        wanted = [tensor for tensor in tf.nest.flatten(self._tensors) if tensor is not None]
        self._run.probes.request(wanted, lambda tensor, x: values.update({tensor.name: x}))

    def take(self) -> Any:
        """Returns the values, with None for any unfetchable one. Without an `ask`, returns None."""
        values, self._values = self._values, None
        if values is None:
            return None
        return tf.nest.map_structure(
            lambda t: t if t is None else values.get(t.name), self._tensors
        )
