"""Fits a checkpoint to a script that has changed since it was saved.

Variables are named by their positions, so a change to the script can shift the names. Three kinds
of variable are therefore matched by something else:

- a Keras model that a loss uses, by its weights' names and shapes;
- an optimizer's slot, by the variable that it belongs to;
- a batch counter, by its order among the counters that training advances.

Each entry of the manifest's `history` is a `GraphRecord` for the checkpoints `after` some step.
"""

import collections
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from gantrain._base.checks import warn
from gantrain._base.files import FORMAT, digest
from gantrain._base.graphs import per_graph, sizes, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import Counters
from gantrain._keras.mirrors import Mirrors, is_pretrained, outside_graph
from gantrain._keras.optimizers import slot_owners
from gantrain._steps.train_op import Player
from gantrain._store.folder import log
from gantrain._store.migrations import natural_key, upgrade_checkpoint

Values = dict[str, Any]  # A checkpoint's arrays, by name.
History = list[dict[str, Any]]
Signature = tuple[tuple[str, Any], ...]  # The name and the shape of each of a model's weights.
_PREFIX = re.compile(rf"{Role.LOSS}\d+/")


class GraphRecord(NamedTuple):
    """What a run stores about its graph, beside the variables' values."""

    losses: dict[str, str]  # The names of the terms in each player's loss.
    slots: dict[str, str]  # The variable that each slot of a Keras optimizer belongs to.
    backbones: dict[str, str]  # A digest of the pretrained weights in each model that has any.
    frozen: dict[str, str]  # A digest of the value that the script gave each frozen weight.


def describe_graph(players: Mapping[str, Player]) -> GraphRecord:
    """Returns the default graph's record. `frozen` is left empty: it needs a running session."""
    losses = {
        name: ", ".join(sorted({term.name for term in player.terms})) or "unnamed"
        for name, player in players.items()
    }
    pretrained = collections.defaultdict(list)
    for source, variable, _ in per_graph(Mirrors):
        if is_pretrained(source):
            pretrained[variable.op.name.rpartition("/")[0]].append(source)
    with outside_graph():
        backbones = {name: digest(*(w.numpy() for w in x)) for name, x in pretrained.items()}
    return GraphRecord(losses, slot_owners(), backbones, frozen={})


def extend_history(history: History, step: int, record: GraphRecord) -> History:
    """Returns the history with `record` in force after `step`, the resumed step or else -1."""
    kept = [entry for entry in history if entry["after"] < step]
    entry = {"format": FORMAT, **record._asdict()}
    return kept if kept and kept[-1] | entry == kept[-1] else [*kept, {"after": step, **entry}]


def under_todays_names(
    saved: Values, history: History, step: int, *, unclear_is_new: bool = False
) -> tuple[Values, GraphRecord]:
    """Returns a checkpoint's values and record, upgraded and renamed for the current graph.

    Args:
        saved: The checkpoint's values.
        history: The run's history.
        step: The checkpoint's global step.
        unclear_is_new: Whether ambiguous loss models start afresh, rather than raise an error.
    """
    entry = next((entry for entry in reversed(history) if entry["after"] < step), {})
    saved, entry = upgrade_checkpoint(saved, entry)
    record = GraphRecord(*(entry.get(field, {}) for field in GraphRecord._fields))
    prefixes = _todays_prefixes(saved, unclear_is_new)

    def renamed(name: str) -> str:
        return _PREFIX.sub(lambda found: prefixes.get(found[0], found[0]), name)

    return {renamed(name): value for name, value in saved.items()}, record._replace(
        slots={slot: renamed(owner) for slot, owner in record.slots.items()},
        frozen={renamed(name): digest for name, digest in record.frozen.items()},
    )


def _todays_prefixes(saved: Values, unclear_is_new: bool) -> dict[str, str]:
    """Maps each stored loss model's name prefix to its current one, or else to an unused prefix."""
    stored_models = _by_signature({name: np.shape(value) for name, value in saved.items()})
    current_models = _by_signature({v.op.name: sizes(v) for v in v1.global_variables()})
    prefixes: dict[str, str] = {}
    for signature, stored in stored_models.items():
        current = current_models.get(signature, [])
        if len(current) == len(stored):
            prefixes |= dict(zip(stored, current, strict=True))
        elif current and not unclear_is_new:
            raise ValueError(
                f"The run's losses had {len(stored)} models or variables with the weights "
                f"{dict(signature)}, and now have {len(current)}, so it is unclear which is which. "
                "Give a new variable a `name` of its own, or use a new folder and "
                "`warm_start_from`."
            )
        else:
            prefixes |= {prefix: prefix.replace("/", "/former_", 1) for prefix in stored}
    return prefixes


def _by_signature(shapes: Mapping[str, Any]) -> dict[Signature, list[str]]:
    """Groups the name prefixes of the losses' models by signature, keeping their order."""
    weights, models = collections.defaultdict(list), collections.defaultdict(list)
    for name in sorted(shapes, key=natural_key):
        if found := re.fullmatch(rf"({_PREFIX.pattern})(\w+)", name):
            weights[found[1]].append((found[2], shapes[name]))
    for prefix, signature in weights.items():
        models[tuple(signature)].append(prefix)
    return models


def check_backbones(stored: Mapping[str, str], current: Mapping[str, str]) -> None:
    for name, backbone in current.items():
        if stored.get(name, backbone) != backbone:
            raise ValueError(
                f"The run was trained with another backbone in {name!r}. Give `networks.backbone` "
                "the same weights and stages, or train that network afresh in another folder."
            )


def check_changes(stored: GraphRecord, current: GraphRecord, step: int) -> None:
    """Raises if a pretrained backbone has changed, and logs a warning if a loss's terms have."""
    check_backbones(stored.backbones, current.backbones)
    for player, loss in current.losses.items():
        if (before := stored.losses.get(player, loss)) != loss:
            log.warning(
                "The %s's loss has changed at step %d, from %s to %s.", player, step, before, loss
            )


def match_counters(saved: Values) -> Values:
    """Returns the values with the batch and lazy-loss counters renumbered for this graph.

    Counters are numbered in order of creation, so adding an unused one shifts the later numbers.
    """
    names, moving = [v.op.name for v in v1.global_variables()], per_graph(Counters).moving
    for kind in "batches", "lazy":
        is_counter = re.compile(rf"{Role.COUNTER}{kind}_\d+").fullmatch
        stored, current = (sorted(filter(is_counter, x), key=natural_key) for x in (saved, names))
        if stored == current:
            continue
        positions = [saved[name] for name in stored if saved[name]]
        used = [name for name in current if name in moving]
        if len(positions) == len(used):
            saved = {name: value for name, value in saved.items() if name not in stored}
            saved |= dict.fromkeys(current, np.int64(0)) | dict(zip(used, positions, strict=True))
        elif positions and used and kind == "batches":
            warn(
                f"The run drew from {len(positions)} calls of `data.batches`, and now draws from "
                f"{len(used)}. The saved positions go to the calls in their order."
            )
    return saved


class _Slot(NamedTuple):
    """Identifies an optimizer slot independently of its variable name."""

    optimizer: str
    kind: str  # Such as "momentum".
    owner: str  # The trained variable that the slot belongs to.
    turn: int  # The slot's index among those whose other fields are equal.


def match_slots(
    saved: Values, stored: GraphRecord, current: GraphRecord
) -> tuple[Values, set[str]]:
    """Returns the values with slots renamed for this graph, and the slots that start afresh."""
    old = _slots(saved, stored.slots)
    new = _slots({variable.op.name for variable in v1.global_variables()}, current.slots)
    old_kinds, new_kinds = ({(x.optimizer, x.kind) for x in slots} for slots in (old, new))
    if old == new or old_kinds != new_kinds:
        return saved, set()  # `check_fit` later refuses a different kind of optimizer.
    carried = {name: saved[old[slot]] for slot, name in new.items() if slot in old}
    fresh = set(new.values()) - carried.keys()
    log.warning(
        "The variables that are trained have changed. Of the optimizers' state, %d variables "
        "carry on and %d start afresh.",
        len(carried),
        len(fresh),
    )
    return {name: x for name, x in saved.items() if name not in old.values()} | carried, fresh


def _slots(names: Collection[str], owners: Mapping[str, str]) -> dict[_Slot, str]:
    """Maps each optimizer slot among the variables `names` to its variable name."""
    slots, turns = {}, collections.Counter[tuple[str, str, str]]()
    for name in sorted(names, key=natural_key):
        parent, _, last = name.rpartition("/")
        if name in owners:
            key = parent, last.partition("_")[2], owners[name]
        elif parent in names:  # A `tf.compat.v1` optimizer names a slot after its variable.
            key = "", last, parent
        else:
            continue
        slots[_Slot(*key, turns[key])] = name
        turns[key] += 1
    return slots
