"""The private names of Keras that walking, saving and loading a model need."""

from contextlib import AbstractContextManager
from typing import Any

import keras
from keras.src.saving.serialization_lib import SafeModeScope


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model, and its layers at any depth."""
    return list(model._flatten_layers())


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """The layer's weights, without those of the layers inside it."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def update_constants(model: Any) -> None:
    """After weights have changed, updates the constants that `Normalization` computes with."""
    for layer in all_layers(model) if isinstance(model, keras.Layer) else ():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def compiled_state(layer: keras.Layer) -> dict[str, Any]:
    """The attributes that `compile` has set, each with a value that holds nothing."""
    if not getattr(layer, "compiled", False):
        return {}
    names = "optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker"
    return {"compiled": False} | dict.fromkeys(vars(layer).keys() & names)


def safe_mode() -> AbstractContextManager[Any]:
    """Refuses stored code, even in a process that has enabled unsafe deserialization."""
    return SafeModeScope(True)  # type: ignore[no-any-return]
