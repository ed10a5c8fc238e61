"""Which player changes what."""

import itertools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import (
    attached,
    in_scope,
    per_graph,
    upstream,
    v1,
)
from gantrain._graph.loss_calls import Owned
from gantrain._graph.network import Networks, scopes_of
from gantrain._graph.updates import owned_by
from gantrain._keras.mirrors import Mirrors
from gantrain._steps import train_op
from gantrain._tuples import CycleGANLoss, GANLoss, directions

PLAYERS = "generator", "discriminator"


def sides(model: Any, loss: Any) -> list[tuple[Any, GANLoss]]:
    models = directions(model)
    losses = list(loss) if isinstance(loss, CycleGANLoss) else [loss]
    if len(losses) != len(models) or not all(hasattr(side, "generator_loss") for side in losses):
        raise TypeError(
            "`loss` must be a GANLoss, or a CycleGANLoss for a CycleGANModel, but it is a "
            f"{type(loss).__name__} for a {type(model).__name__}."
        )
    return list(zip(models, losses, strict=True))


def owned_updates(model: Any, player: str, updates: Iterable[Any] | None = None) -> list[Any]:
    scopes = [scope for side in directions(model) for scope in scopes_of(side, player)]
    return [update for scope in scopes for update in owned_by(scope, updates)]


def check_owned(model: Any, updates: Iterable[Any] | None = None) -> None:
    owned = [update for player in PLAYERS for update in owned_updates(model, player, updates)]
    owned += [update for network in per_graph(Networks) for update in network.update_ops]
    updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS) if updates is None else updates
    if unused := [update.name for update in updates if not any(update is o for o in owned)]:
        raise ValueError(
            f"There are unused update ops, which belong to neither player: {unused}. Create them "
            "in a player's scope, or pass `check_for_unused_update_ops=False`."
        )


def check_owners(model: Any, loss: Any) -> None:
    """Each trainable variable behind the losses should have one player that trains it."""
    trained: dict[str, set[str]] = {player: set() for player in PLAYERS}
    losses, scopes = [], [network.scope for network in per_graph(Networks)]
    for (side, side_loss), player in itertools.product(sides(model, loss), PLAYERS):
        losses.append(value := getattr(side_loss, f"{player}_loss"))
        scopes += scopes_of(side, player)
        variables = [
            *(getattr(side, f"{player}_variables") or ()),
            *train_op.owned_variables(value),
        ]
        trained[player] |= {v.op.name for v in variables if isinstance(v, tf.Variable)}
        for variable in (v for owned in _owned(value) for v, _ in owned.state):
            trained[player].add(variable.op.name)
    owned = {
        v.op.name
        for note in _owned(*losses)
        for v in [*note.variables, *(v for v, _ in note.state)]
    }
    if shared := sorted(owned.intersection(*trained.values())):
        raise ValueError(
            f"Both players would change {shared[0]!r}. Wrap only one player's loss in "
            "`losses.owning`; the other can use the same layers without owning them."
        )
    used = upstream(list(filter(tf.is_symbolic_tensor, losses)))
    for variable in v1.trainable_variables():
        name = variable.op.name
        known = per_graph(Mirrors).has(variable) or any(in_scope(variable, s) for s in scopes)
        if (
            variable.op in used
            and not known
            and not any(name in names for names in trained.values())
        ):
            warn(
                f"A loss uses the trainable variable {name!r}, which belongs to neither player. To "
                "train it, wrap that loss in `losses.owning(loss_fn, variable)`."
            )


def _owned(*losses: Any) -> list[Owned]:
    return attached(Owned, list(filter(tf.is_symbolic_tensor, losses)))
