"""Upgrades the settings and checkpoints of format 1, once, as they are read. No file is changed.

The command line reads settings before it starts TensorFlow, so only the functions for checkpoints
import it.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from gantrain._base.roles import Role, role_of

Values = dict[str, Any]

# What a run means that was stored before there were these settings.
_LATER_SETTINGS: Values = {
    "recipe": "dcgan-1",
    "distortion": 0.0,
    **dict.fromkeys(["mirror", "deterministic", "ignore_splits"], False),
    **dict.fromkeys(["warm_start", "split", "value_range", "bands", "frames", "labels_from"]),
}
_POOLED = re.compile(rf"({Role.POOL}.*/)values_(\d+)")
_AVERAGES_INPUTS = re.compile(rf"{Role.AVERAGE}.*/(input_\d+|batch_sizes)")


def upgrade_settings(fields: Values) -> Values:
    return _LATER_SETTINGS | fields


def upgrade_checkpoint(saved: Values, entry: Values) -> tuple[Values, Values]:
    """Returns a checkpoint's values, and its entry in the manifest's history, for today's graph.

    A resumed run keeps its older checkpoints, so each entry has a format of its own.
    """
    if entry.get("format", 1) > 1:
        return saved, entry
    import tensorflow as tf

    shapes = {variable.op.name: variable.shape for variable in tf.compat.v1.global_variables()}
    # An average kept any generator's inputs, which may be training images.
    values = {k: x for k, x in saved.items() if k in shapes or not _AVERAGES_INPUTS.fullmatch(k)}
    # A pool held one array, where it now holds each entry as a serialized tensor.
    for found in filter(None, map(_POOLED.fullmatch, saved)):
        entries = [tf.make_tensor_proto(x).SerializeToString() for x in values.pop(found[0])]
        values[f"{found[1]}entries_{found[2]}"] = np.array(entries, object)
    if (seed := Role.COUNTER + "seed") in shapes:  # Randomness did not follow Keras's seed.
        values.setdefault(seed, np.int64(0))
    if not any(role_of(name) is Role.LOSS for name in saved):
        values = _with_losses_by_position(values, shapes)
    slots = entry["slots"] if "slots" in entry else _slot_owners(saved, shapes)
    return values, entry | {"slots": slots, "frozen": _frozen(saved, set(slots.values()))}


def _frozen(saved: Values, trained: set[str]) -> dict[str, str]:
    """No digests were recorded, so what no optimizer had must stay as it was saved.

    In a network, that goes only for kernels and embeddings, which are never a layer's state.
    """
    return {
        name: "unknown"
        for name in saved.keys() - trained
        if (role_of(name) is Role.LOSS and np.ndim(saved[name]))
        or (role_of(name) is Role.MODEL and name.endswith(("_kernel", "_embeddings")))
    }


def _slot_owners(saved: Values, shapes: Values) -> dict[str, str]:
    """Without a history, an optimizer's slots count as today's if all their shapes are."""
    from gantrain._keras.optimizers import slot_owners

    names, now = [name for name in saved if name.startswith(Role.OPTIMIZER)], slot_owners()
    owners = dict.fromkeys(names, "unknown")
    for scope in {name.rpartition("/")[0] + "/" for name in names}:
        stored = {name: np.shape(saved[name]) for name in names if name.startswith(scope)}
        if stored == {name: shapes[name] for name in now if name.startswith(scope)}:
            owners |= {name: now[name] for name in stored}
    return owners


def _with_losses_by_position(saved: Values, known: Iterable[str]) -> Values:
    """The oldest checkpoints have a loss's layers as Keras named them, as in `dense_2/kernel`."""
    from gantrain._base.graphs import per_graph
    from gantrain._graph.network import Networks
    from gantrain._keras.mirrors import Mirrors

    scopes = tuple(f"{network.scope.name}/" for network in per_graph(Networks))
    strays = [
        name
        for name in sorted(saved.keys() - known, key=natural_key)
        if role_of(name) is Role.MODEL and not name.startswith(scopes)
    ]
    values = {k: x for k, x in saved.items() if not (k in strays and "seed_generator_state" in k)}
    mirrors = [m for m in per_graph(Mirrors) if role_of(m.variable.op.name) is Role.LOSS]
    # A longer path is less likely to match by chance, so those are matched first.
    mirrors.sort(key=lambda m: (-m.source.path.count("/"), natural_key(m.source.path)))
    for mirror in mirrors:
        path, shape = _unnumbered(mirror.source.path)[-2:], mirror.value.shape
        for name in strays:
            if _unnumbered(name)[-len(path) :] == path and np.shape(saved[name]) == shape:
                values[mirror.variable.op.name] = values.pop(name)
                strays.remove(name)
                break
    return values


def _unnumbered(path: str) -> list[str]:
    return [re.sub(r"(_\d+)+$", "", part) for part in path.split("/")]


def natural_key(name: str) -> str:
    """Sorts `dense` before `dense_2`, and that before `dense_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
