"""Finding the weights of a loss in a checkpoint, which may have them under other names."""

import collections
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gantrain._base.files import digest
from gantrain._base.graphs import per_graph, sizes, v1
from gantrain._base.roles import Role
from gantrain._keras.mirrors import Mirrors, outside_graph
from gantrain._store.migrations import natural_key, upgrade_checkpoint

_PREFIX = re.compile(rf"{Role.LOSS}\d+/")
_NAME = re.compile(rf"({_PREFIX.pattern})(\w+)")


def under_todays_names(
    saved: dict[str, Any], then: dict[str, Any], *, unclear_is_new: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A checkpoint's values and its entry in the history, with the losses' weights as named here.

    Args:
        saved: The checkpoint's values by name.
        then: Its entry, which is empty if it has none.
        unclear_is_new: Whether models that cannot be told apart start afresh, or are refused.
    """
    saved, then = upgrade_checkpoint(saved, then)
    moves = _moves(saved, unclear_is_new)

    def renamed(name: str) -> str:
        found = _PREFIX.match(name)
        return moves.get(found[0], found[0]) + name[found.end() :] if found else name

    return {renamed(name): value for name, value in saved.items()}, then | {
        "slots": {slot: renamed(owner) for slot, owner in then["slots"].items()},
        "frozen": {renamed(name): value for name, value in then["frozen"].items()},
    }


def _moves(saved: Mapping[str, Any], unclear_is_new: bool) -> dict[str, str]:
    """Today's prefix for each stored model. They are numbered by use, so a new one shifts them."""
    then = _models({name: np.shape(value) for name, value in saved.items()})
    now = _models({v.op.name: sizes(v) for v in v1.global_variables()})
    moves: dict[str, str] = {}
    for form, stored in then.items():
        known = _by_value(saved, [name for name, _ in form], stored, now.get(form, []))
        moves |= known
        old = [prefix for prefix in stored if prefix not in known]
        new = [prefix for prefix in now.get(form, []) if prefix not in known.values()]
        moves |= {prefix: prefix.replace("/", "/former_", 1) for prefix in old}
        if len(new) == len(old):
            moves |= dict(zip(old, new, strict=True))
        elif old and new and not unclear_is_new:
            raise ValueError(
                f"The run's losses had {len(old)} models or variables with the weights {dict(form)}"
                f", and now have {len(new)}, so it is unclear which is which. Give a new variable "
                "a `name` of its own, or use a new folder and `warm_start_from`."
            )
    return moves


def _by_value(
    saved: Mapping[str, Any], names: list[str], old: list[str], new: list[str]
) -> dict[str, str]:
    """Pairs up frozen models of the same shapes, where exactly one has a stored one's values."""
    mirrors = {mirror.variable.op.name: mirror for mirror in per_graph(Mirrors)}
    if len(old) + len(new) < 3 or any(p + name not in mirrors for p in new for name in names):
        return {}
    then, now = collections.defaultdict(list), collections.defaultdict(list)
    for prefix in old:
        values = [np.asarray(saved[prefix + name]) for name in names]
        # Weights with only one or two distinct values, such as flags, could be equal by chance.
        if any(len(np.unique(value)) > 2 for value in values):
            then[digest(*values)].append(prefix)
    with outside_graph():
        for prefix in new:
            now[digest(*(np.asarray(mirrors[prefix + n].source) for n in names))].append(prefix)
    return {
        stored[0]: now[key][0]
        for key, stored in then.items()
        if len(stored) == len(now[key]) == 1
        and not any(mirrors[now[key][0] + name].variable.trainable for name in names)
    }


def _models(shapes: Mapping[str, Any]) -> dict[tuple[Any, ...], list[str]]:
    """The prefixes of the losses' models, by their weights' names and shapes."""
    weights, models = collections.defaultdict(list), collections.defaultdict(list)
    for name in sorted(shapes, key=natural_key):
        if found := _NAME.fullmatch(name):
            weights[found[1]].append((found[2], shapes[name]))
    for prefix, form in weights.items():
        models[tuple(form)].append(prefix)
    return models
