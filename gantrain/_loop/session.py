"""Starts the monitored session: from a checkpoint, from another run's weights, or afresh."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import at_root, per_graph, v1
from gantrain._graph import repeatability
from gantrain._graph.workers import Workers
from gantrain._keras.mirrors import Mirrors, bound
from gantrain._loop.run import Run
from gantrain._store.changes import describe_graph, extended
from gantrain._store.checkpoints import Checkpoints, Loader, Saving, load_weights, network_variables
from gantrain._store.folder import RunFolder
from gantrain._store.frozen import FrozenWeights
from gantrain._store.manifest import describe

_TRIES = 5


class Session(v1.train.MonitoredSession):
    """Starts again after losing a server. With no server to lose, every error is the caller's."""

    def __init__(self, starter: "Starter", hooks: Sequence[Any]) -> None:
        # A SyncReplicasOptimizer's thread never ends, and by default is awaited for two minutes.
        super(v1.train.MonitoredSession, self).__init__(
            starter, hooks, should_recover=bool(starter.master), stop_grace_period_secs=2
        )


@dataclasses.dataclass
class Starter(v1.train.SessionCreator):
    """Called once the hooks have added their variables, and again if a server was lost."""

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
        self._starts: list[int] = []  # The step that the run had reached at each.

    def _finish_graph(self) -> None:
        given = self.scaffold.saver or next(iter(v1.get_collection(v1.GraphKeys.SAVERS)), None)
        with at_root("checkpoints"):
            if self.folder and self.wait_seconds is None:
                self.checkpoints = Checkpoints(self.folder, given, self.saving, self.run.is_chief)
            if self.warm_start:
                self._weights = Loader(network_variables())
        repeatability.fix_order_of_sums(v1.get_default_graph())
        if self.folder and (step := max(self.folder.steps(), default=0)):
            repeatability.reseed(v1.get_default_graph(), step)
        with bound(mirror[:2] for mirror in per_graph(Mirrors) if self._saves_objects()):
            self.scaffold.finalize()

    def _saves_objects(self) -> bool:
        return isinstance(self.scaffold.saver, tf.train.Checkpoint)

    def create_session(self) -> v1.Session:
        if not self._starts:
            self._finish_graph()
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
        newest = self.folder.newest() if self.folder else None
        now = describe_graph(self.run.players) if self.folder else {}

        def start(session: v1.Session) -> None:
            if checkpoints and newest:
                checkpoints.restore(session, *newest, now)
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
            now["frozen"] = per_graph(FrozenWeights).to_record(session, checkpoints.frozen_before)
            history = extended(self.folder.history(), newest[0] if newest else -1, now)
            manifest = describe(self.run.players.values()) | {"history": history}
            manifest |= checkpoints.retention()
            self.folder.open_for_writing(manifest)
        return session
