"""Keras models in the form that TensorBoard's graph viewer draws.

The viewer's parser fails on dicts of tensors and on plain numbers among a layer's arguments, and
loses the edges into nested models. So it gets a flat list of layers, whose names show the nesting.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import v1
from gantrain._graph.network import Network
from gantrain._store.keras_files import portable

Layer = dict[str, Any]  # As in `to_json()`.
_HISTORY = "keras_history"  # The key under which a tensor names the layer that made it.


def structure_summaries(networks: Iterable[Network]) -> Iterator[v1.Summary]:
    """Yields a graph summary for each network that has Keras models, tagged with its scope."""
    for network in {network.scope.name: network for network in networks}.values():
        models = [model for model in network.weights.models if isinstance(model, keras.Layer)]
        if not models:
            continue
        tag = network.scope.name
        try:
            text = drawable(tag, models)
        except Exception as error:  # A user's `get_config` may raise anything.
            warn(f"TensorBoard cannot show the structure of {tag!r}: {error!r}")
            continue
        metadata = {"plugin_data": {"plugin_name": "graph_keras_model", "content": b"1"}}
        tensor = tf.make_tensor_proto(text)
        yield v1.Summary(value=[{"tag": tag, "tensor": tensor, "metadata": metadata}])


def drawable(name: str, models: list[keras.Layer]) -> str:
    """Returns the JSON of one flat Functional model that holds the layers of all `models`."""
    layers: list[Layer] = []
    for model in models:
        if isinstance(model, keras.Model):
            with portable(model):
                root = json.loads(model.to_json())
        else:
            root = {"class_name": type(model).__name__, "config": {}}
        path = "" if len(models) == 1 and _parts(root) else model.name
        layers += _flattened(root, path, [])
    return json.dumps({"class_name": "Functional", "config": {"name": name, "layers": layers}})


def _flattened(layer: Layer, path: str, inputs: list[str]) -> Iterator[Layer]:
    parts = _parts(layer)
    if not parts:
        sources = [name for name in dict.fromkeys(inputs) if name != path]
        yield {
            "class_name": layer["class_name"].encode("ascii", "replace").decode(),
            "config": {"name": path},
            "inbound_nodes": [{"args": [{"config": {_HISTORY: [s, 0, 0]}} for s in sources]}],
        }
    entries = [name for name, *_ in _references(layer["config"].get("input_layers"))]
    for name, part in parts.items():
        if not entries:  # A Sequential.
            sources, inputs = inputs, _outputs(part, _join(path, name))
        elif name in entries:  # A model that is called twice has two sets of inputs.
            sources = inputs[entries.index(name) :: len(entries)]
        else:
            tensors = _find(part["inbound_nodes"], lambda x: isinstance(x, dict) and _HISTORY in x)
            sources = [_source(layer, path, tensor[_HISTORY]) for tensor in tensors]
        yield from _flattened(part, _join(path, name), sources)


def _outputs(layer: Layer, path: str) -> list[str]:
    """Returns the path of the innermost layer that produces each of a layer's outputs."""
    if not (parts := _parts(layer)):
        return [path]
    if references := _references(layer["config"].get("output_layers")):
        return [_source(layer, path, reference) for reference in references]
    name, last = parts.popitem()
    return _outputs(last, _join(path, name))


def _source(model: Layer, path: str, reference: list[Any]) -> str:
    name, _, index = reference
    outputs = _outputs(_parts(model)[name], _join(path, name))
    return outputs[min(index, len(outputs) - 1)]


def _parts(layer: Layer) -> dict[str, Layer]:
    """Returns a Sequential's or Functional's layers by name, or {} for any other layer."""
    parts = layer["config"].get("layers")
    if not isinstance(parts, list) or not all(isinstance(p, dict) and "config" in p for p in parts):
        return {}
    return {
        part.get("name") or part["config"].get("name", str(i)): part for i, part in enumerate(parts)
    }


def _references(nest: Any) -> list[Any]:
    """Returns each `[layer name, call index, output index]` reference in a nest."""
    return _find(nest, lambda x: isinstance(x, list) and bool(x) and isinstance(x[0], str))


def _find(nest: Any, wanted: Callable[[Any], bool]) -> list[Any]:
    """Returns the parts of a nest that satisfy `wanted`, in the order that Keras flattens it."""
    if wanted(nest):
        return [nest]
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    return [x for part in nest for x in _find(part, wanted)] if isinstance(nest, list) else []


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
