"""Using a checkpoint's weights without changing them: to evaluate, to predict and to export."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import (
    attached,
    eagerly,
    global_step,
    load,
    per_graph,
    raw_session,
    upstream,
    v1,
)
from gantrain._base.roles import Role, role_of
from gantrain._graph.effects import Term
from gantrain._graph.workers import Replicas, Workers
from gantrain._loop.hook import RoundHook
from gantrain._loop.run import Run
from gantrain._loop.schedule import RunTrainOpsHook
from gantrain._steps.distribute import Build, each_replica
from gantrain._steps.players import PLAYERS, models_and_losses
from gantrain._steps.train_op import Player
from gantrain._store import folder, saved_model
from gantrain._store.changes import under_todays_names
from gantrain._store.checkpoints import Loader, check_fit
from gantrain._store.folder import RunFolder


class Inference(v1.train.SessionCreator):
    """Creates a session for the current graph from `saved`, using EMA weights where they exist."""

    def __init__(
        self, folder: RunFolder, saved: dict[str, Any], config: Any, players: Any = None
    ) -> None:
        self.graph, self.workers = v1.get_default_graph(), per_graph(Workers)
        global_step()
        # Counters start at 0, so that every evaluation sees the same batches and noise.
        fresh = Role.COUNTER, Role.POOL, Role.SEED
        loader = Loader(v for v in v1.global_variables() if role_of(v.op.name) not in fresh)
        saved, _ = under_todays_names(saved, [], 0)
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

        # The caller's own code runs during the yield, so the graph must not be the default then.
        try:
            yield raw_session(session), results()
        finally:
            with self.graph.as_default(), contextlib.closing(self.run):
                session.close()


def can_end(fetches: Any) -> bool:
    """Whether `fetches` depend on an input that can run out: an iterator, queue or `py_func`."""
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


def loss_metrics(build: Build, replicas: Replicas | None) -> tuple[Any, Any, Any]:
    """Returns the model over all replicas' batches, the players, and their losses as metrics."""
    built = list(each_replica(replicas, build)) if replicas else [build()]
    rows = []
    for model, loss in built:
        pairs = models_and_losses(model, loss)
        size = tf.cast(tf.shape(tf.nest.flatten(pairs[0][0].real_data)[0])[0], tf.float32)
        totals = [sum(tf.cast(side[i], tf.float32) for _, side in pairs) for i in range(2)]
        rows.append([size, *(size * total for total in totals)])
    size, *totals = replicas.reduce("SUM", rows) if replicas else rows[0]
    metrics = {
        f"{name}_loss": v1.metrics.mean(total / size, size)
        for name, total in zip(PLAYERS, totals, strict=True)
    }

    metrics["loss"] = metrics["discriminator_loss"]  # As in TF-GAN.

    models, losses = zip(*models_and_losses(*built[0]), strict=True)
    players = {
        name: Player(name, list(own), attached(Term, own), models)
        for name, own in zip(PLAYERS, zip(*losses, strict=True), strict=True)
    }
    if replicas is None:
        return built[0][0], players, metrics
    replicas.share([v1.train.get_or_create_global_step()])  # Waits for every worker to start.

    def joined(*parts: Any) -> Any:
        is_batch = tf.is_symbolic_tensor(parts[0]) and parts[0].shape.rank
        return replicas.gather(parts) if is_batch else parts[0]

    return tf.nest.map_structure(joined, *(model for model, _ in built)), players, metrics


def scalars_of(metrics: dict[str, Any]) -> dict[str, float]:
    numbers = {name: np.asarray(value) for name, value in metrics.items() if name != "global_step"}
    return {name: float(x) for name, x in numbers.items() if x.ndim == 0 and x.dtype.kind in "fiub"}


class EvaluateAtCheckpoints(RoundHook):
    """Evaluates before a checkpoint is saved, and passes the metrics to each hook's `on_log`."""

    def __init__(
        self, evaluate: Callable[[dict[str, Any]], dict[str, Any]], throttle_secs: float
    ) -> None:
        self._evaluate, self._throttle_secs = evaluate, throttle_secs
        self.latest: dict[str, Any] = {}

    def build(self) -> None:
        self._workers = per_graph(Workers)
        self._evaluated_at = -np.inf

    def before_save(self, last: bool) -> None:
        if self.run.interrupted:  # There may be no time for an evaluation.
            return
        rested = self.run.is_chief and time.monotonic() - self._evaluated_at >= self._throttle_secs
        (due,) = self._workers.any(self.session, last or (rested and self.step > 0))
        if due and self.latest.get("global_step") != self.step:
            variables = self.session.graph.get_collection(v1.GraphKeys.GLOBAL_VARIABLES)
            self.latest = self._evaluate(self.session.run({v.op.name: v for v in variables}))
            self._evaluated_at = time.monotonic()
            for hook in self.run.hooks:
                hook.on_log(self.step, scalars_of(self.latest))


def saved_values(model_dir: str, checkpoint_path: Any = None) -> dict[str, Any]:
    """Returns the variables' values in the given checkpoint, or else in the run's newest."""
    if not checkpoint_path:
        return RunFolder(model_dir).read()[1]
    prefix = Path(checkpoint_path).expanduser()
    if not Path(f"{prefix}.index").exists():
        raise ValueError(
            f"`checkpoint_path` must name a checkpoint, such as {model_dir}/model.ckpt-100, but "
            f"there is no {prefix}.index."
        )
    try:
        return dict(folder.values(str(prefix)))
    except folder.DamagedError as error:
        raise ValueError(f"The checkpoint {prefix} is damaged: {error}") from error


def new_folder(path: str | os.PathLike[str]) -> str:
    """Returns the resolved `path`. Raises if it exists already."""
    given = folder = os.fspath(path)
    if "://" not in given:
        # `new/../old` does not exist, and yet leads into `old` once `new` has been made.
        folder = str(Path(given).expanduser().resolve())
    if os.path.lexists(given) or tf.io.gfile.exists(folder):
        raise FileExistsError(f"{folder} exists. Choose another path.")
    return folder


def write_saved_model(folder: str, session: v1.Session, inputs: Any, outputs: Any) -> None:
    named = [
        {f"{side}_{i}": tensor for i, tensor in enumerate(tf.nest.flatten(nest))}
        for side, nest in [("input", inputs), ("output", outputs)]
    ]
    used = upstream(outputs)
    saved_model.check_servable(v1.GraphDef(node=[op.node_def for op in used]))
    # Zero the variables that the outputs do not use. Some, such as a `Mixture`'s axes, could leak
    # information about the training data.
    for variable in v1.global_variables():
        if variable.op not in used and variable.dtype.is_floating:
            load(session, variable, np.zeros_like(session.run(variable)))
    session.graph._unsafe_unfinalize()  # Saving adds ops.
    signature = v1.saved_model.predict_signature_def(*named)
    with tempfile.TemporaryDirectory() as temporary:
        builder = v1.saved_model.Builder(temporary)
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
        if "://" in folder:
            _upload(Path(temporary), folder)
        else:
            saved_model.publish(temporary, Path(folder))


def _upload(saved: Path, url: str) -> None:
    """Uploads a SavedModel, `saved_model.pb` last, so that a partial one never looks complete."""
    for path in sorted(saved.rglob("*"), key=lambda path: path.name == "saved_model.pb"):
        target = f"{url}/{path.relative_to(saved).as_posix()}"
        if path.is_dir():
            tf.io.gfile.makedirs(target)
        else:
            tf.io.gfile.copy(str(path), target)
