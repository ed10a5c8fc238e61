"""Keras models as they are stored, in `.keras` files and in a run's `gantrain.json`."""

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
# In a stock layer, options with these endings have no part in a call. Each maps to its stand-in.
_FOR_TRAINING = {"initializer": "glorot_uniform", "regularizer": None, "constraint": None}


@contextlib.contextmanager
def portable(model: keras.Layer, *, keep_registered: bool = False) -> Iterator[None]:
    """Hides what only training needs in a model and in those within it, outside the graph.

    That is the optimizer and the loss, and stock layers' initializers and the like that are not
    Keras's, which it could not find when it loads the model. `keep_registered` leaves those that
    are registered with Keras, which a script that defines them can find.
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
    """Keras would track an assignment, so the attributes are changed in their dict."""
    stack.callback(vars(layer).update, {name: vars(layer)[name] for name in values})
    vars(layer).update(values)


def _is_stock(source: Any) -> bool:
    return str(getattr(source, "__module__", "")).startswith("keras.")


def save(model: keras.Model, path: Path, kind: str, **members: Any) -> None:
    """Writes a marked `.keras` file, with each of `members` as JSON, and checks that it opens."""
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
    """New layers draw their seeds from Python's generator, which a run's data may use too."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def readable(config: Any) -> Any:
    """A stored configuration, without what could keep this process from building the model.

    That is what `portable` hides, which earlier releases stored, and options at their default that
    the oldest supported Keras lacks.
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
