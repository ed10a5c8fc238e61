"""Frozen Keras weights, such as a perceptual network in a loss or a backbone in a critic.

Frozen weights are checkpointed like any others, since a hook may assign to them. So restoring a
checkpoint would silently undo a script's change of backbone. To detect that, a run records a digest
(hash) of the value that the script gave each frozen weight.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from gantrain._base.files import digest
from gantrain._base.graphs import per_graph, v1
from gantrain._graph.loss_calls import LossWeights
from gantrain._graph.network import Networks
from gantrain._graph.updates import written_by_training
from gantrain._keras.mirrors import Mirror, Mirrors, is_pretrained, outside_graph
from gantrain._keras.saving import all_layers, own_weights


class FrozenWeights:
    """The Keras weights that no train op changes, by their names in a checkpoint.

    Attributes:
        given: A digest of each frozen weight's value at the time when this object was made.
        standalone: The names of the weights in a network, or a loss's model, that is wholly frozen.
        adapted: The statistics of each `Normalization` layer that the script has fitted to data.
    """

    def __init__(self) -> None:
        written = written_by_training()
        self._mirrors: dict[str, Mirror] = {}
        self._layers: dict[str, keras.Layer] = {}
        self.standalone: set[str] = set()
        groups = [[model] for model in per_graph(LossWeights).models]
        groups += [network.weights.models for network in per_graph(Networks)]
        self.adapted: dict[str, Mirror] = {}
        in_training: set[str] = set()
        for models in groups:
            members = [member for model in models for member in _members(model)]
            is_trained = any(mirror.variable.op in written for mirror, _, _ in members)
            for mirror, layer, is_buffer in members:
                name = mirror.variable.op.name
                if _is_adapted(layer):
                    self.adapted[name] = mirror
                if mirror.variable.op not in written and not (is_trained and is_buffer):
                    self._mirrors[name], self._layers[name] = mirror, layer
                    (in_training if is_trained else self.standalone).add(name)
        self.standalone -= in_training
        with outside_graph():
            self.given = {name: _digest(m.source.numpy()) for name, m in self._mirrors.items()}

    def swapped(self, recorded: Mapping[str, str], saved: Mapping[str, Any]) -> set[str]:
        """Returns the names of frozen weights that the script has changed since the saved run."""
        return {
            name
            for name in self.given.keys() & recorded.keys() & saved.keys()
            if self.given[name] not in (recorded[name], _digest(saved[name]))
            and (name in self.standalone or not _is_freshly_initialized(self._layers[name]))
        }

    def refuse(self, swapped: set[str], logdir: object) -> None:
        if swapped:
            name = min(swapped)
            raise ValueError(
                f"The frozen {self._mirrors[name].source.path!r} has other values than the run in "
                f"{logdir} was trained with. To keep the run's values, first call "
                f"`gantrain.restore(logdir, others={{{name.rsplit('/', 2)[0]!r}: model}})`, where "
                "`model` is the outermost Keras model that holds it. To train on with the new "
                "values, `restore` the networks, then set their frozen weights, and use a new "
                "folder."
            )

    def from_script(self, swapped: set[str]) -> dict[str, Any]:
        """Returns the script's values of swapped and adapted weights, which a warm start keeps."""
        mirrors = {name: self._mirrors[name] for name in swapped} | self.adapted
        with outside_graph():
            return {name: mirror.source.numpy() for name, mirror in mirrors.items()}

    def to_record(self, session: v1.Session, earlier: Mapping[str, str]) -> dict[str, str]:
        """Returns the digests to record: the `earlier` ones, and those of the script's values.

        A weight whose value came from another run, and not from the script, gets no new digest.
        """
        values = session.run({name: mirror.value for name, mirror in self._mirrors.items()})
        given = {name: x for name, x in self.given.items() if x == _digest(values[name])}
        return given | {name: earlier[name] for name in earlier.keys() & self.given.keys()}


def _members(model: Any) -> Iterator[tuple[Mirror, Any, bool]]:
    """Yields each weight's mirror, layer, and whether it is a buffer: an unfrozen layer's state."""
    layers = all_layers(model) if isinstance(model, keras.Layer) else []
    frozen = {id(weight) for layer in layers if not layer.trainable for weight in layer.weights}
    owned = [(weight, layer) for layer in layers for weight in own_weights(layer)]
    for weight, layer in owned if layers else [(model, None)]:
        if (mirror := per_graph(Mirrors).get(weight)) and not is_pretrained(weight):
            yield mirror, layer, not (weight.trainable or id(weight) in frozen)


def _is_adapted(layer: Any) -> bool:
    if not isinstance(layer, keras.layers.Normalization):
        return False
    with outside_graph():
        return bool(layer.adapt_mean.numpy().any() or (layer.adapt_variance.numpy() != 1).any())


def _is_freshly_initialized(layer: keras.Layer | None) -> bool:
    """Whether the layer's weights are still its initializers' output, and not set by the script.

    A Keras initializer fixes its seed when it is made, so calling it again gives the same values.
    """
    if layer is None:
        return False
    initializers = [
        value
        for value in vars(layer).values()
        if isinstance(value, keras.Initializer)
        and not isinstance(value, keras.initializers.Constant)
    ]

    def drew(initializer: keras.Initializer, weight: keras.Variable) -> bool:
        with contextlib.suppress(ValueError):  # An orthogonal initializer refuses a 1-D shape.
            return np.array_equal(initializer(weight.shape, weight.dtype), weight.numpy())
        return False

    with outside_graph():
        return all(any(drew(x, weight) for x in initializers) for weight in own_weights(layer))


def _digest(value: Any) -> str:
    return digest(np.asarray(value))[:12]
