"""Resuming a script that has changed: other losses, frozen layers, more calls that count batches.

The manifest's `history` describes the graph behind the checkpoints after each entry's step.
"""

import collections
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.files import FORMAT, digest
from gantrain._base.graphs import in_scope, per_graph, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import Counters
from gantrain._graph.network import Networks
from gantrain._keras.mirrors import Mirrors, is_pretrained, outside_graph
from gantrain._keras.optimizers import slot_owners
from gantrain._steps.train_op import Player
from gantrain._store.folder import log

Values = dict[str, Any]
_PLUMBING = {"Const", "Identity", "IdentityN", "Cast", "Reshape", "Shape", "Size", "NoOp", "Pack"}


def describe_graph(players: Mapping[str, Player]) -> Values:
    """Each player's loss, the variable that each optimizer slot is for, and the backbones."""
    losses = {name: _loss(player) for name, player in players.items()}
    return {"format": FORMAT, "losses": losses, "slots": slot_owners(), "backbones": _backbones()}


def _backbones() -> dict[str, str]:
    """A digest of the pretrained weights in each Keras model that has any."""
    groups = collections.defaultdict(list)
    for source, variable, _ in per_graph(Mirrors):
        if is_pretrained(source):
            groups[variable.op.name.rpartition("/")[0]].append(source)
    with outside_graph():
        return {name: digest(*(w.numpy() for w in group)) for name, group in groups.items()}


def _loss(player: Player) -> str:
    """Its terms, and a digest of the kinds of op and the numbers between it and the networks."""
    scopes = [network.scope for network in per_graph(Networks)]
    pending, ops = [loss.op for loss in player.losses], set()
    while pending:
        if (op := pending.pop()) not in ops and not any(in_scope(op, scope) for scope in scopes):
            ops.add(op)
            pending += [tensor.op for tensor in op.inputs]
    constants = (op.outputs[0] for op in ops if op.type == "Const")
    numbers = {
        float(tf.get_static_value(c)) for c in constants if c.dtype.is_floating and c.shape == ()
    }
    formula = digest(sorted({op.type for op in ops} - _PLUMBING), sorted(numbers))[:6]
    return f"{', '.join(sorted({term.name for term in player.terms})) or 'unnamed'} (#{formula})"


def extended(history: list[Values], step: int, now: Values) -> list[Values]:
    """The history once a session has started from `step`, which is -1 for a new run."""
    kept = [entry for entry in history if entry["after"] < step]
    return kept if kept and kept[-1] | now == kept[-1] else [*kept, {"after": step, **now}]


def entry_for(history: list[Values], step: int) -> Values:
    """What the history says of the graph that saved this step."""
    return next((entry for entry in reversed(history) if entry["after"] < step), {})


def adapted(saved: Values, then: Values, step: int, now: Values) -> tuple[Values, set[str]]:
    """A checkpoint's values under today's names, and the variables that start afresh."""
    for name, backbone in now["backbones"].items():
        if then.get("backbones", {}).get(name, backbone) != backbone:
            raise ValueError(
                f"The run was trained with another backbone in {name!r}. Give `networks.backbone` "
                "the same weights and stages, or use another folder."
            )
    for player, loss in now["losses"].items():
        if (before := then.get("losses", {}).get(player, loss)) != loss:
            log.warning(
                "The %s's loss has changed at step %d, from %s to %s.", player, step, before, loss
            )
    return _with_slots(_with_counters(saved), then["slots"], now["slots"])


def _with_counters(saved: Values) -> Values:
    """Counters are numbered in the order of the calls that made them, used or not."""
    names, moving = [v.op.name for v in v1.global_variables()], per_graph(Counters).moving
    for kind in ("batches", "lazy"):
        pattern = re.compile(rf"{Role.COUNTER}{kind}_\d+")
        then, now = (
            sorted(filter(pattern.fullmatch, side), key=lambda n: (len(n), n))
            for side in (saved, names)
        )
        used_then, used_now = [n for n in then if saved[n]], [n for n in now if n in moving]
        if then != now and len(used_then) == len(used_now):
            positions = dict(zip(used_now, map(saved.get, used_then), strict=True))
            saved = {name: x for name, x in saved.items() if name not in then}
            saved |= dict.fromkeys(now, np.int64(0)) | positions
        elif then != now and used_then and used_now and kind == "batches":
            warn(
                f"The run drew from {len(used_then)} calls of `data.batches`, and now draws from "
                f"{len(used_now)}. They take its positions in the order of the calls."
            )
    return saved


def _with_slots(saved: Values, then: Values, now: Values) -> tuple[Values, set[str]]:
    """Slots follow their variables. Those of a variable that was not trained start afresh."""
    shapes = {v.op.name: v.shape for v in v1.global_variables()}
    old, new = _keyed(then, saved), _keyed(now, shapes)
    if old == new or {key[:2] for key in old} != {key[:2] for key in new}:
        return saved, set()  # Another kind of optimizer is refused by its variables' names.
    fresh = {name for key, name in new.items() if key not in old}
    log.warning(
        "The variables that are trained have changed. Of the optimizers' state, %d variables "
        "carry on and %d start afresh.",
        len(new) - len(fresh),
        len(fresh),
    )
    values = {name: x for name, x in saved.items() if name not in old.values()}
    return values | {name: saved[old[key]] for key, name in new.items() if key in old}, fresh


def _keyed(owners: Values, names: Mapping[str, Any]) -> dict[tuple[str, str, str, int], str]:
    """Each slot's name, by its optimizer, kind and variable, and its number among equal ones."""
    keyed, seen = {}, collections.Counter[Any]()
    for name in sorted(names, key=lambda name: (len(name), name)):
        parent, _, last = name.rpartition("/")
        if name in owners:
            key = parent, last.partition("_")[2], owners[name]
        elif parent in names:  # A `tf.compat.v1` optimizer names a slot after its variable.
            key = "", last, parent
        else:
            continue
        keyed[(*key, seen[key])] = name
        seen[key] += 1
    return keyed
