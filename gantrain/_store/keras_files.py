"""Serializes Keras models, for `.keras` files and for a run's `gantrain.json`."""

import contextlib
import json
import random
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.graphs import per_graph
from gantrain._base.outputs import mark
from gantrain._graph.network import Network, Networks
from gantrain._keras.mirrors import outside_graph
from gantrain._keras.saving import all_layers, compiled_state
from gantrain._steps.train_op import Player
from gantrain.networks._mixture import without_training_state

# Keras 3.16 writes these options into every configuration, and Keras 3.13 refuses them.
_LATER_DEFAULTS = [
    *((name, None) for name in ("input_axes", "output_axes", "output_padding", "renorm_clipping")),
    ("renorm", False),
    ("renorm_momentum", 0.99),
]
# Suffixes of built-in layers' options that do not affect inference, each with a replacement value.
_FOR_TRAINING = {"initializer": "glorot_uniform", "regularizer": None, "constraint": None}


@contextlib.contextmanager
def portable(model: keras.Layer, *, keep_registered: bool = False) -> Iterator[None]:
    """Temporarily strips a model and its sublayers of what only training needs, in eager mode.

    It strips the optimizer, the loss, and the custom initializers, regularizers and constraints of
    built-in layers, which Keras could not find when it loads the model. `keep_registered` keeps
    those that are registered with Keras, since a script that defines them can load them.
    """
    kept = list(keras.saving.get_custom_objects().values()) if keep_registered else []

    def is_foreign(value: Any) -> bool:
        source = value if hasattr(value, "__name__") else type(value)  # A function, or its class.
        return callable(value) and not _is_stock(source) and source not in kept

    with outside_graph(), contextlib.ExitStack() as stack:
        for layer in all_layers(model):
            _set_for_now(layer, compiled_state(layer), stack)
            for name, value in list(vars(layer).items()) if _is_stock(type(layer)) else ():
                if (kind := name.rpartition("_")[2]) in _FOR_TRAINING and is_foreign(value):
                    _set_for_now(layer, {name: keras.initializers.get(_FOR_TRAINING[kind])}, stack)
        yield


def _set_for_now(layer: keras.Layer, values: dict[str, Any], stack: contextlib.ExitStack) -> None:
    """Sets attributes until `stack` closes, through `vars`, since Keras would track a `setattr`."""
    stack.callback(vars(layer).update, {name: vars(layer)[name] for name in values})
    vars(layer).update(values)


def _is_stock(source: Any) -> bool:
    return str(getattr(source, "__module__", "")).startswith("keras.")


def save(model: keras.Model, path: Path, kind: str, **members: Any) -> None:
    """Writes a `.keras` file with a `mark`, and `members` as JSON files. Checks that it loads."""
    with portable(model), _leaving_no_trace():
        public = without_training_state(model)
        try:
            public.save(path)
            keras.saving.load_model(path, compile=False)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError(
                f"Keras could not open {model.name!r} from a .keras file. Give each class of your "
                "own a `get_config`, and register it, and each function in a `Lambda`, with "
                "`keras.saving.register_keras_serializable`. A SavedModel needs neither."
            ) from error
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.json", json.dumps(content))
        archive.comment = mark(kind).encode()


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Restores the state of `random`, from which new layers and perhaps a run's data both draw."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def readable(config: Any) -> Any:
    """Returns a stored configuration without the entries that could keep it from loading here.

    It drops what `portable` strips, which earlier releases stored, and options at their default
    value that the oldest supported Keras does not have.
    """
    if isinstance(config, list):
        return list(map(readable, config))
    if not isinstance(config, dict):
        return config
    config = {key: readable(value) for key, value in config.items() if key != "compile_config"}
    if config.get("module") in ("keras.layers", "keras.initializers"):
        config["config"] = {
            name: value
            for name, value in config["config"].items()
            if (name, value) not in _LATER_DEFAULTS
            and not (name.rpartition("_")[2] in _FOR_TRAINING and _is_unknown(value))
        }
    return config


def _is_unknown(config: Any) -> bool:
    """Whether a serialized object is neither Keras's own nor registered in this process."""
    if not isinstance(config, dict) or str(config.get("module")).partition(".")[0] == "keras":
        return False
    name = config["config"] if config["class_name"] == "function" else config.get("registered_name")
    return keras.saving.get_registered_object(name) is None


def describe(players: Iterable[Player]) -> dict[str, Any]:
    """Returns the manifest's fields for the players' scopes and for rebuilding Keras generators."""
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
    """Returns the arguments that a model tuple's generator was called with."""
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
    """Returns the tensor behind any identity ops, which carry a network's prints and assertions."""
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in ("Identity", "CheckNumerics"):
        tensor = tensor.op.inputs[0]
    return tensor


def _scopes(player: Player) -> list[str]:
    """Returns a player's scope names. For `create_train_op`, those of the networks it trains."""
    trained = {id(variable) for _, variable in player.gradients}
    scopes = [getattr(model, f"{player.role}_scope") for model in player.models] or [
        n.scope for n in per_graph(Networks) if trained & set(map(id, n.variables))
    ]
    return list(dict.fromkeys(scope.name for scope in scopes if scope))


def _specs(args: Any) -> Any:
    """Returns the arguments' shapes and dtypes, serialized, without any of their data."""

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
