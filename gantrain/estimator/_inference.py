"""Sessions that run trained weights, batch by batch, and change nothing."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import eagerly, global_step, per_graph, raw_session, upstream, v1
from gantrain._base.roles import Role, role_of
from gantrain._graph.workers import Workers
from gantrain._loop.run import Run
from gantrain._loop.schedule import RunTrainOpsHook
from gantrain._store.checkpoints import Loader, check_fit
from gantrain._store.folder import RunFolder
from gantrain._store.loss_weights import under_todays_names


class Inference(v1.train.SessionCreator):
    """A session over the current graph with the given values, averaged ones where they exist."""

    def __init__(
        self, folder: RunFolder, saved: dict[str, Any], config: Any, players: Any = None
    ) -> None:
        self.graph, self.workers = v1.get_default_graph(), per_graph(Workers)
        global_step()
        # Counters start at 0, so that every evaluation sees the same batches and noise.
        fresh = Role.COUNTER, Role.POOL, Role.SEED
        loader = Loader(v for v in v1.global_variables() if role_of(v.op.name) not in fresh)
        saved, _ = under_todays_names(saved, {})
        values = {k: saved.get(Role.AVERAGE + k, saved[k]) for k in loader.variables if k in saved}
        check_fit(folder, values, {name: v.shape for name, v in loader.variables.items()})
        scaffold = v1.train.Scaffold(init_fn=lambda _, session: loader.load(session, values))
        self._creator = v1.train.ChiefSessionCreator(scaffold, *self.workers.connect("", config))
        self.run = Run(folder.path, self.workers.is_chief, players, "eval")
        self.graph.get_collection_ref(Run)[:] = [self.run]
        self._started = False

    def create_session(self) -> v1.Session:
        if self._started:
            raise ConnectionError("Lost another worker during evaluation.")
        self._started = True
        session = self._creator.create_session()
        self.workers.align(session)
        return session

    @contextlib.contextmanager
    def rounds(
        self, fetches: list[tf.Tensor], hooks: Sequence[Any] | None
    ) -> Iterator[tuple[v1.Session, Iterator[list[Any]]]]:
        """Yields the session, and an iterator over the value of `fetches` for each batch."""
        with self.graph.as_default():
            idle = tf.no_op()
            session = v1.train.MonitoredSession(self, [*(hooks or ()), RunTrainOpsHook(fetches, 1)])

        def results() -> Iterator[list[Any]]:
            with contextlib.suppress(tf.errors.OutOfRangeError):
                while not self.workers.any(session, session.should_stop())[0]:
                    session.run(idle)
                    yield [self.run.results[id(fetch)] for fetch in fetches]

        # The graph is not left as the default in between, where the caller's own code runs.
        try:
            yield raw_session(session), results()
        finally:
            with self.graph.as_default(), contextlib.closing(self.run):
                session.close()


def can_end(fetches: Any) -> bool:
    """Whether the inputs come from something that can run out."""
    finite = "IteratorGetNext", "QueueDequeue", "EagerPyFunc"
    return any(op.type.startswith(finite) or op.type == "PyFunc" for op in upstream(fetches))


def is_endless(dataset: tf.data.Dataset) -> bool:
    if tf.is_symbolic_tensor(dataset._variant_tensor):
        repeats = [op for op in upstream(dataset._variant_tensor) if op.type == "RepeatDataset"]
        limits = [
            op for op in upstream(dataset._variant_tensor) if op.type.startswith(("Take", "Zip"))
        ]
        return not limits and any(tf.get_static_value(op.inputs[1]) == -1 for op in repeats)
    with eagerly():
        return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)
