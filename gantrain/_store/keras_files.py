"""Keras models as they are stored: without what only training needs, and sure to open."""

import contextlib
import json
import random
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from gantrain._base.faults import fault_in
from gantrain._base.outputs import mark
from gantrain._keras.mirrors import outside_graph
from gantrain._keras.saving import all_layers, compiled_state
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
            if fault_in(error):
                raise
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
