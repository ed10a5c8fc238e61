"""Starts the monitored session, and explains the error of a step that failed in it."""

import codecs
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.files import atomic_write
from gantrain._base.graphs import at_root, per_graph, raw_session, v1
from gantrain._base.roles import Role
from gantrain._graph import repeatability
from gantrain._graph.workers import Workers
from gantrain._keras.mirrors import Mirrors, bound_to_mirrors
from gantrain._loop.iterators import PASSES
from gantrain._loop.run import Run
from gantrain._steps.train_op import MESSAGE
from gantrain._store.changes import describe_graph, extend_history
from gantrain._store.checkpoints import Checkpoints, Loader, Saving, load_weights, network_variables
from gantrain._store.folder import RunFolder
from gantrain._store.frozen import FrozenWeights
from gantrain._store.keras_files import describe

_TRIES = 5
_MISFIT = re.compile(r"Incompatible shapes|ConcatOp|Input to reshape|Matrix size-incompatible")


class Session(v1.train.MonitoredSession):
    """A monitored session that recovers from a lost server. With no `master`, it never retries."""

    def __init__(self, starter: "Starter", hooks: Sequence[Any]) -> None:
        # A SyncReplicasOptimizer's thread never ends, and by default is awaited for two minutes.
        super(v1.train.MonitoredSession, self).__init__(
            starter, hooks, should_recover=bool(starter.master), stop_grace_period_secs=2
        )


def default_scaffold(waits: bool) -> v1.train.Scaffold:
    """Returns a scaffold with the slow-to-build checks for readiness only if this worker waits."""
    missing = None if waits else tf.constant([], tf.string)
    return v1.train.Scaffold(ready_op=missing, ready_for_local_init_op=missing)


@dataclasses.dataclass
class Starter(v1.train.SessionCreator):
    """Creates the session, after the hooks have added their variables and after a lost server."""

    run: Run
    folder: RunFolder | None
    warm_start: RunFolder | None
    scaffold: v1.train.Scaffold
    saving: Saving
    master: str
    config: Any
    wait_seconds: float | None  # For a worker whose variables another one initializes.

    def __post_init__(self) -> None:
        self.workers = per_graph(Workers)
        self.master, self.config = self.workers.connect(self.master, self.config)
        self.checkpoints: Checkpoints | None = None
        self._starts: list[int] = []  # The global step reached before each session's start.

    def _finish_graph(self, newest: tuple[int, dict[str, Any]] | None) -> None:
        given = self.scaffold.saver or next(iter(v1.get_collection(v1.GraphKeys.SAVERS)), None)
        with at_root("checkpoints"):
            if self.folder and self.wait_seconds is None:
                self.checkpoints = Checkpoints(self.folder, given, self.saving, self.run.is_chief)
            if self.warm_start:
                self._weights = Loader(network_variables())
        repeatability.fix_order_of_sums(v1.get_default_graph())
        if self.folder and (step := max(self.folder.steps(), default=0)):
            passes = newest[1].get(Role.HOOK + PASSES, 0) if newest else 0
            repeatability.reseed(v1.get_default_graph(), step, int(passes))
        with bound_to_mirrors(mirror[:2] for mirror in per_graph(Mirrors) if self._saves_objects()):
            self.scaffold.finalize()

    def _saves_objects(self) -> bool:
        return isinstance(self.scaffold.saver, tf.train.Checkpoint)

    def create_session(self) -> v1.Session:
        newest = self.folder.newest() if self.folder and self.wait_seconds is None else None
        if not self._starts:
            self._finish_graph(newest)
        elif not self.workers.recovers:
            raise ConnectionError("Lost another worker. Restart them all to resume the run.")
        self._starts.append(max([self.run.round[1], *self._starts]))
        if self._starts.count(self._starts[-1]) > _TRIES:
            raise ConnectionError(
                f"The session on {self.master} failed {_TRIES} times in a row, without passing "
                f"step {self._starts[-1]}. TensorFlow's log has the errors."
            )
        scaffold, checkpoints = self.scaffold, self.checkpoints
        manager = v1.train.SessionManager(
            local_init_op=scaffold.local_init_op,
            local_init_feed_dict=scaffold.local_init_feed_dict,
            ready_op=scaffold.ready_op,
            ready_for_local_init_op=scaffold.ready_for_local_init_op,
            recovery_wait_secs=1,
        )
        if self.wait_seconds is not None:
            return manager.wait_for_session(self.master, self.config, self.wait_seconds)
        record = describe_graph(self.run.players)

        def start(session: v1.Session) -> None:
            if checkpoints and newest:
                checkpoints.restore(session, *newest, record)
                return
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if self.warm_start:
                load_weights(self.warm_start, self._weights, session)
            if scaffold.init_fn:
                scaffold.init_fn(session)

        session = manager.prepare_session(self.master, init_fn=start, config=self.config)
        self.workers.align(session)
        self.run.started_at(newest[0] if newest else 0)
        if self.folder and self.workers.is_chief:
            assert checkpoints
            frozen = per_graph(FrozenWeights).to_record(session, checkpoints.frozen_before)
            after = newest[0] if newest else -1
            history = extend_history(self.folder.history(), after, record._replace(frozen=frozen))
            manifest = describe(self.run.players.values()) | {"history": history}
            manifest |= checkpoints.retention()
            self.folder.open_for_writing(manifest)
        return session


@contextlib.contextmanager
def explaining_failures(starter: Starter, session: Any) -> Iterator[None]:
    """Rewrites TensorFlow's error for a non-finite step or a short batch, to name the cause."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := MESSAGE.search(error.message):
            message = _not_finite(starter, raw_session(session), found)
            raise tf.errors.InvalidArgumentError(None, None, message) from None
        ops = v1.get_default_graph().get_operations()
        if _MISFIT.search(error.message) and any("IteratorGetNext" in op.type for op in ops):
            advice = "If the data's last batch is short, use `batch(size, drop_remainder=True)`."
            message = f"{error.message}\n{advice}"
            raise tf.errors.InvalidArgumentError(error.node_def, error.op, message) from None
        raise


def _not_finite(starter: Starter, session: v1.Session, found: re.Match[str]) -> str:
    inputs = {}
    for name, tensor in getattr(starter.run.players.get(found["player"]), "inputs", {}).items():
        if _is_local(starter, tensor):
            # An iterator that the step did not draw from may have ended.
            with contextlib.suppress(tf.errors.OpError):
                inputs[name] = _storable(session.run(tensor))
    paths = {mirror.variable.op.name: mirror.source.path for mirror in per_graph(Mirrors)}
    weights = session.run({variable.op.name: variable for variable in v1.trainable_variables()})
    causes = [f"the variable {name}" for name, value in weights.items() if not _is_finite(value)]
    # The assertion's message is C-escaped.
    first = [*causes, codecs.escape_decode(found["first"])[0].decode()][0]
    first += f" ({paths[name]})" if (name := first.split()[-1]) in paths else ""
    message = f"{found['failure']} {found['step']}. The step was not applied. "
    message += f"The first value that is not finite is {first}."
    if spoilt := [name for name, value in inputs.items() if not _is_finite(value)]:
        message += f" Nor is the step's {' or '.join(spoilt)}, so check the data."
    else:
        message += " Check its formula, lower the learning rate, or add a penalty."
    if starter.folder and starter.checkpoints and starter.run.is_chief and inputs:
        folder = RunFolder(starter.folder.path / f"not_finite_{found['step']}")
        try:
            if not folder.manifest and any(folder.path.glob("[!.]*")):
                raise FileExistsError(f"{folder.path} holds files that are not gantrain's.")
            folder.open_for_writing(starter.folder.manifest)
            with atomic_write(folder.path / "inputs.npz") as partial:
                np.savez(partial, **inputs)
            if not causes:
                starter.checkpoints.write(session, folder, int(found["step"]))
            message += f" To replay the step, see {folder.path}, which holds its batch of data."
        except OSError as error:
            message += f" Its inputs could not be kept: {error}"
    return message


def _is_local(starter: Starter, tensor: tf.Tensor) -> bool:
    """Whether this worker can fetch the tensor alone. A multi-worker iterator needs all workers."""
    return starter.workers.recovers or tensor.op.type == "ReadVariableOp"


def _storable(value: Any) -> Any:
    """Returns an array that `np.savez` can store: bfloat16 as float32, object strings as bytes."""
    array = np.asarray(value)
    return array.astype({"V": np.float32, "O": bytes}.get(array.dtype.kind, array.dtype))


def _is_finite(value: Any) -> bool:
    array = _storable(value)
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())
