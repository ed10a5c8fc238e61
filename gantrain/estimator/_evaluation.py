"""The graph of an evaluation, and the hook that runs one at each checkpoint."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import attached, per_graph, v1
from gantrain._graph.terms import Term
from gantrain._graph.workers import Replicas, Workers
from gantrain._loop.hook import RoundHook
from gantrain._steps.distribute import Build, each_replica
from gantrain._steps.ownership import PLAYERS, sides
from gantrain._steps.train_op import Player


def loss_metrics(build: Build, replicas: Replicas | None) -> tuple[Any, Any, Any]:
    """Returns the model over all replicas' batches, the players, and their losses as metrics."""
    built = list(each_replica(replicas, build)) if replicas else [build()]
    rows = []
    for model, loss in built:
        pairs = sides(model, loss)
        size = tf.cast(tf.shape(tf.nest.flatten(pairs[0][0].real_data)[0])[0], tf.float32)
        totals = [sum(tf.cast(side[i], tf.float32) for _, side in pairs) for i in range(2)]
        rows.append([size, *(size * total for total in totals)])
    size, *totals = replicas.reduce("SUM", rows) if replicas else rows[0]
    metrics = {
        f"{name}_loss": v1.metrics.mean(total / size, size)
        for name, total in zip(PLAYERS, totals, strict=True)
    }

    metrics["loss"] = metrics["discriminator_loss"]  # As in TF-GAN.

    models, losses = zip(*sides(*built[0]), strict=True)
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
    """Evaluates the values that are about to be saved, and tells the hooks that steer by them."""

    def __init__(
        self, evaluate: Callable[[dict[str, Any]], dict[str, Any]], throttle_secs: float
    ) -> None:
        self._evaluate, self._throttle_secs = evaluate, throttle_secs
        self.latest: dict[str, Any] = {}

    def build(self) -> None:
        self._workers = per_graph(Workers)
        self._evaluated_at = -np.inf
        self.run.before_checkpoint.append(self._consider)

    def _consider(self, read: Callable[[], dict[str, Any]], last: bool) -> None:
        rested = self.run.is_chief and time.monotonic() - self._evaluated_at >= self._throttle_secs
        (due,) = self._workers.any(self.session, last or (rested and self.step > 0))
        if due and self.latest.get("global_step") != self.step:
            self.latest = self._evaluate(read())
            self._evaluated_at = time.monotonic()
            for listener in self.run.listeners:
                listener(self.step, scalars_of(self.latest))
