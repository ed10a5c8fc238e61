"""Wraps the private Keras APIs that are needed to traverse, save and load a model."""

from contextlib import AbstractContextManager
from typing import Any

import keras
from keras.src.saving.serialization_lib import SafeModeScope


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the model and all its nested layers."""
    return list(model._flatten_layers())


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Returns the layer's weights, without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def update_constants(model: Any) -> None:
    """Recomputes the mean and variance that `Normalization` layers cache from their weights."""
    for layer in all_layers(model) if isinstance(model, keras.Layer) else ():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def compiled_state(layer: keras.Layer) -> dict[str, Any]:
    """Returns the attribute values that would make a compiled layer look uncompiled."""
    if not getattr(layer, "compiled", False):
        return {}
    names = "optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker"
    return {"compiled": False} | dict.fromkeys(vars(layer).keys() & names)


def safe_mode() -> AbstractContextManager[Any]:
    """Returns a scope that refuses to deserialize code, even if the process has allowed that."""
    return SafeModeScope(True)  # type: ignore[no-any-return]
