"""Frozen Keras models, such as a perceptual network in a loss or a backbone in a critic.

They are checkpointed like any other, since a hook may assign to them. So the run also records a
digest of the weights that the script gave each, and can tell when the script gives it another.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from gantrain._base.files import digest
from gantrain._base.graphs import per_graph, v1
from gantrain._base.roles import Role
from gantrain._graph.network import Networks
from gantrain._graph.updates import written_by_training
from gantrain._keras.mirrors import Mirror, Mirrors, is_pretrained, outside_graph


def find() -> dict[str, list[Mirror]]:
    """The models that no train op changes, by their prefixes or their first variables' names."""
    written, known = written_by_training(), per_graph(Mirrors)
    fixed = [n for n in per_graph(Networks) if written.isdisjoint(v.op for v in n.own_variables)]
    scopes = Role.LOSS, *(f"{network.scope.name}/" for network in fixed)
    models = collections.defaultdict(list)
    for mirror in known:
        if (name := mirror.variable.op.name).startswith(scopes) and not is_pretrained(
            mirror.source
        ):
            models[name.rpartition("/")[0] + "/"].append(mirror)
    for network in (network for network in per_graph(Networks) if network not in fixed):
        for model in _frozen(network.weights.models):
            if mirrors := [
                m for w in model.weights if (m := known.get(w)) and not is_pretrained(w)
            ]:
                models[mirrors[0].variable.op.name] = mirrors
    return {k: x for k, x in models.items() if written.isdisjoint(m.variable.op for m in x)}


def has_frozen(*models: keras.Model) -> bool:
    return any(not all(map(is_pretrained, part.weights)) for part in _frozen(models))


def _frozen(parts: Iterable[Any]) -> Iterator[keras.Layer]:
    """The frozen layers that a network calls, and the frozen models within the others."""
    for part in parts:
        if isinstance(part, keras.Layer) and not part.trainable:
            yield part
        elif isinstance(part, keras.Model):
            yield from _frozen(layer for layer in part.layers if isinstance(layer, keras.Model))


def refuse_swaps(digests: Mapping[str, str], saved: Mapping[str, Any]) -> None:
    """Restoring would otherwise put the old model's weights in the place of the new one's."""
    for prefix, model in find().items():
        stored = [saved.get(mirror.variable.op.name) for mirror in model]
        if prefix in digests and _given(model) not in (digests[prefix], _digest(stored)):
            scope = prefix.rsplit("/", 2)[0]
            raise ValueError(
                f"The frozen {model[0].source.path!r} has other values than this run began with. "
                "To train on with the new ones, use a new folder and `warm_start_from`. If they "
                "are random, seed them, or get the run's own with "
                f"`gantrain.restore(logdir, others={{{scope!r}: model}})`."
            )


def to_record(session: v1.Session, earlier: Mapping[str, str]) -> dict[str, str]:
    """The digest of each fixed model whose weights come from the script, and not from a run."""
    models = find()
    values = session.run({prefix: [m.value for m in model] for prefix, model in models.items()})
    given = {k: x for k in models if (x := _given(models[k])) == _digest(values[k])}
    return given | {prefix: earlier[prefix] for prefix in earlier.keys() & models.keys()}


def _given(model: list[Mirror]) -> str:
    with outside_graph():
        return _digest([mirror.source.numpy() for mirror in model])


def _digest(values: list[Any]) -> str:
    return digest(*map(np.asarray, values))
