"""What `gantrain.json` says about a run's networks."""

import json
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import per_graph
from gantrain._graph.network import Network, Networks
from gantrain._steps.train_op import Player
from gantrain._store.keras_files import portable


def describe(players: Iterable[Player]) -> dict[str, Any]:
    """Which scopes the players have, and what `load_generator` needs to rebuild a Keras model."""
    scopes: dict[str, list[str]] = {}
    tuples: list[Any] = []
    for player in players:
        scopes.setdefault(player.role, []).extend(_scopes(player))
        tuples += player.models
    models: dict[str, Any] = {}
    for network in per_graph(Networks):
        if network.scope.name in scopes.get("generator", ()) and len(network.weights.models) == 1:
            (model,) = network.weights.models
            if inputs := network.inputs_of(model):
                with portable(model, keep_registered=True):
                    entry = {"config": _serialized(model), "inputs": _specs(inputs[0])}
                if _is_wrapped(network, model, tuples):
                    entry["wrapped"] = True
                models.setdefault(network.scope.name, entry)
    arguments = {
        gan.generator_scope.name: _specs(_arguments(gan)) for gan in tuples if gan.generator_scope
    }
    return {"scopes": scopes, "models": models, "inputs": arguments}


def _arguments(gan: Any) -> list[Any]:
    """What a model tuple's generator was called with."""
    if hasattr(gan, "generator_inputs"):
        return [gan.generator_inputs]
    return [gan.input_data, gan.generated_data_domain_target]


def _is_wrapped(network: Network, model: Any, tuples: list[Any]) -> bool:
    """Whether a function does more than hand the model its inputs and return its outputs."""

    def tensors(nest: Any) -> list[int]:
        return [id(_uncopied(part)) for part in keras.tree.flatten(nest) if tf.is_tensor(part)]

    def passes_through(arguments: Any, outputs: Any, gan: Any) -> bool:
        args, kwargs = arguments
        given = tensors([value for name, value in gan._asdict().items() if "input" in name])
        given += tensors(getattr(gan, "generated_data_domain_target", None))
        return (
            kwargs.keys() <= {"training"}
            and set(tensors(args)) <= set(given)
            and tensors(outputs) == tensors(gan.generated_data)
        )

    return network.fn is not model and not any(
        layer is model and passes_through(arguments, outputs, gan)
        for call in network.calls
        for layer, arguments, outputs in call.layers
        for gan in tuples
    )


def _uncopied(tensor: Any) -> Any:
    """Prints and assertions hang on copies of a network's outputs, which change no value."""
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Identity", "CheckNumerics"):
        tensor = tensor.op.inputs[0]
    return tensor


def _scopes(player: Player) -> list[str]:
    """Its models' scopes. An op from `create_train_op` has those of the networks that it trains."""
    trained = {id(variable) for _, variable in player.gradients}
    scopes = [getattr(model, f"{player.role}_scope") for model in player.models] or [
        n.scope for n in per_graph(Networks) if trained & set(map(id, n.variables))
    ]
    return list(dict.fromkeys(scope.name for scope in scopes if scope))


def _specs(args: Any) -> Any:
    """The arguments' shapes and types, serialized, without any of their data."""

    def spec(value: Any) -> Any:
        if not (tf.is_tensor(value) or isinstance(value, np.ndarray)):
            return value
        return keras.KerasTensor((None, *value.shape[1:]) if len(value.shape) else (), value.dtype)

    try:
        return _serialized(keras.tree.map_structure(spec, list(args)))
    except (TypeError, ValueError):  # Such as a tensor of unknown rank.
        return None


def _serialized(value: Any) -> Any:
    try:
        return json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
    except (NotImplementedError, TypeError, ValueError):
        return None  # Training does not need it; `load_generator` then asks for the model.
