"""Keras models as they are stored: without what `compile` gave them, which no GAN step uses."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from gantrain._keras.mirrors import outside_graph

# Keras 3.16 writes these options into every configuration, and Keras 3.13 refuses them.
_LATER_DEFAULTS = [
    *((name, None) for name in ("input_axes", "output_axes", "output_padding", "renorm_clipping")),
    ("renorm", False),
    ("renorm_momentum", 0.99),
]


@contextlib.contextmanager
def uncompiled(model: keras.Layer) -> Iterator[None]:
    """Hides the optimizer and the loss of a model and of those in it, outside the graph."""
    with outside_graph(), contextlib.ExitStack() as stack:
        for part in _models(model):
            if part.compiled:
                # Keras would track an assignment, so the attributes are changed in their dict.
                stack.callback(vars(part).update, compiled=True, optimizer=part.optimizer)
                vars(part).update(compiled=False, optimizer=None)
        yield


def _models(layer: keras.Layer) -> Iterator[keras.Model]:
    if isinstance(layer, keras.Model):
        yield layer
        for part in layer.layers:
            yield from _models(part)


def without_compilation(config: Any) -> Any:
    """The same for a configuration that was stored with them."""
    if isinstance(config, dict):
        return {k: without_compilation(x) for k, x in config.items() if k != "compile_config"}
    return list(map(without_compilation, config)) if isinstance(config, list) else config


def without_later_defaults(config: Any) -> Any:
    """A configuration that the oldest supported Keras reads too, unless it needs a newer one."""
    if isinstance(config, list):
        return list(map(without_later_defaults, config))
    if not isinstance(config, dict):
        return config
    config = {key: without_later_defaults(value) for key, value in config.items()}
    if config.get("module") in ("keras.layers", "keras.initializers"):
        options = config["config"].items()
        config["config"] = {k: x for k, x in options if (k, x) not in _LATER_DEFAULTS}
    return config


def same_weights(*paths: Path) -> bool:
    """Whether two `.keras` files hold the same, apart from the date and the layers' settings."""

    def members(path: Path) -> dict[str, bytes]:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist()) - {"metadata.json", "config.json"}
            return {name: archive.read(name) for name in names}

    return members(paths[0]) == members(paths[1])
