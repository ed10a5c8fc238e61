"""Keras models in the form that TensorBoard's graph viewer draws."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from gantrain._checks import warn
from gantrain._graph import v1
from gantrain._network import Network


def structure_summaries(networks: Iterable[Network]) -> Iterator[v1.Summary]:
    """A summary for each Keras model, tagged with its network's scope."""
    tags: dict[str, keras.Model] = {}
    for network in networks:
        models = [model for model in network.weights.models if isinstance(model, keras.Model)]
        for model in models:
            tags[network.scope.name + (f"/{model.name}" if len(models) > 1 else "")] = model
    for tag, model in tags.items():
        try:
            text = _drawable(model)
        except Exception as error:  # It may come from any `get_config` of the user's.
            warn(f"TensorBoard cannot show the structure of {tag!r}: {error!r}")
            continue
        plugin = {"plugin_name": "graph_keras_model", "content": b"1"}
        value = {
            "tag": tag,
            "tensor": tf.make_tensor_proto(text),
            "metadata": {"plugin_data": plugin},
        }
        yield v1.Summary(value=[value])


def _drawable(model: keras.Model) -> str:
    from tensorboard.plugins.graph import keras_util

    layer = json.loads(model.to_json())
    _simplify(layer)
    nodes = keras_util.keras_model_to_graph_def(layer).node
    names = {node.name for node in nodes}
    if missing := {name for node in nodes for name in node.input} - names:
        raise ValueError(f"its parser loses the layers {sorted(missing)}")
    return json.dumps(layer)


def _simplify(layer: dict[str, Any]) -> None:
    """The viewer's parser fails on dicts of tensors, plain numbers and nested Functional models."""
    config = layer["config"]
    config.setdefault("name", layer.get("name", layer["class_name"]))
    if isinstance(config.get("dtype"), dict):
        config["dtype"] = config["dtype"]["config"]["name"].removeprefix("mixed_")
    for node in layer.get("inbound_nodes", ()):
        node["args"] = _find(
            node, lambda x: isinstance(x, dict) and x.get("class_name") == "__keras_tensor__"
        )
    if "output_layers" in config:
        inputs, config["output_layers"] = (
            _find(config[key], lambda x: isinstance(x, list) and bool(x) and isinstance(x[0], str))
            for key in ("input_layers", "output_layers")
        )
        config["input_layers"] = [name for name, *_ in inputs]
    for part in config.get("layers", ()):
        _simplify(part)


def _find(nest: Any, wanted: Any) -> list[Any]:
    if wanted(nest):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest if isinstance(nest, list) else ()
    return [found for part in parts for found in _find(part, wanted)]
