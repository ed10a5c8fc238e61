"""Starts the monitored session: from a checkpoint, from another run's weights, or afresh."""

import dataclasses
import json
from typing import Any

import keras
import tensorflow as tf

from gantrain._checkpoints import Checkpoints, Loader, Saving, load_weights, network_variables
from gantrain._folder import RunFolder
from gantrain._graph import at_root, per_graph, v1
from gantrain._keras.mirrors import Mirrors, bound
from gantrain._network import Networks
from gantrain._players import Players
from gantrain._workers import Workers


@dataclasses.dataclass
class Starter(v1.train.SessionCreator):
    """Called once the hooks have added their variables, and again if a server was lost."""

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
        self._started = False

    def _finish_graph(self) -> None:
        given = self.scaffold.saver or next(iter(v1.get_collection(v1.GraphKeys.SAVERS)), None)
        with at_root("checkpoints"):
            if self.folder and self.wait_seconds is None:
                self.checkpoints = Checkpoints(self.folder, given, self.saving)
            if self.warm_start:
                self._weights = Loader(network_variables())
        with bound(mirror[:2] for mirror in per_graph(Mirrors) if self._saves_objects()):
            self.scaffold.finalize()

    def _saves_objects(self) -> bool:
        return isinstance(self.scaffold.saver, tf.train.Checkpoint)

    def create_session(self) -> v1.Session:
        if not self._started:
            self._finish_graph()
        elif not self.workers.recovers:
            raise ConnectionError("Lost another worker. Restart them all to resume the run.")
        self._started = True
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
        newest = self.folder and self.folder.newest()

        def start(session: v1.Session) -> None:
            if checkpoints and newest:
                checkpoints.restore(session, *newest)
                return
            session.run(scaffold.init_op, scaffold.init_feed_dict)
            if self.warm_start:
                load_weights(self.warm_start, self._weights, session)
            if scaffold.init_fn:
                scaffold.init_fn(session)

        session = manager.prepare_session(self.master, init_fn=start, config=self.config)
        self.workers.align(session)
        if self.folder and self.workers.is_chief:
            self.folder.open_for_writing(_describe_networks())
        return session


def _describe_networks() -> dict[str, Any]:
    """Which scopes the players have, and what `load_generator` needs to rebuild a Keras model."""
    scopes = {
        name: [scope.name for m in player.models if (scope := getattr(m, f"{name}_scope"))]
        for name, player in per_graph(Players).items()
    }
    models: dict[str, Any] = {}
    for network in per_graph(Networks):
        if network.scope.name in scopes.get("generator", ()) and len(network.weights.models) == 1:
            (model,) = network.weights.models
            if inputs := network.inputs_of(model):
                models.setdefault(
                    network.scope.name,
                    {"config": _serialized(model), "inputs": _serialized(_specs(inputs[0]))},
                )
    return {"scopes": scopes, "models": models}


def _specs(args: Any) -> Any:
    def spec(value: Any) -> Any:
        if not tf.is_tensor(value):
            return value
        return keras.KerasTensor((None, *value.shape[1:]) if value.shape else (), value.dtype)

    return keras.tree.map_structure(spec, list(args))


def _serialized(value: Any) -> Any:
    try:
        return json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
    except (NotImplementedError, TypeError, ValueError):
        return None  # Training does not need it; `load_generator` then asks for the model.
