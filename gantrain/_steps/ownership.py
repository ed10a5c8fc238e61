"""Which player changes what."""

import itertools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import (
    attached,
    in_scope,
    per_graph,
    upstream,
    v1,
)
from gantrain._base.roles import Role, role_of
from gantrain._graph.loss_calls import Owned
from gantrain._graph.network import Networks, scopes_of
from gantrain._graph.updates import owned_by, written_by_training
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
    """Refuses a loss's own variable that both players would change."""
    trained: dict[str, set[str]] = {player: set() for player in PLAYERS}
    losses = []
    for (side, side_loss), player in itertools.product(sides(model, loss), PLAYERS):
        losses.append(value := getattr(side_loss, f"{player}_loss"))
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
            f"Both players would change {shared[0]!r}. Assign it, or wrap it in `losses.owning`, "
            "in one player's loss only. The other's can still read it."
        )


def check_trained(players: Iterable[train_op.Player]) -> None:
    """Refuses a trainable variable that a loss brings in, and that no train op changes."""
    outputs, losses, scopes = [], [], [network.scope for network in per_graph(Networks)]
    for player in players:
        losses += player.losses
        for side in (side for model in player.models for side in directions(model)):
            scopes += scopes_of(side, player.role)
            outputs += [side.discriminator_real_outputs, side.discriminator_gen_outputs]
    symbolic = list(filter(tf.is_symbolic_tensor, tf.nest.flatten(outputs)))
    idle = upstream(losses) - upstream(symbolic) - written_by_training()
    paths = {mirror.variable.op: mirror.source.path for mirror in per_graph(Mirrors)}
    for variable in (v for v in v1.trainable_variables() if v.op in idle):
        if role_of(variable.op.name) is Role.LOSS:
            name, freeze = paths[variable.op], "set its or its model's `trainable = False`"
        elif symbolic and not any(in_scope(variable, scope) for scope in scopes):
            name, freeze = variable.op.name, "make it in a `gantrain.network(fn, scope)`"
        else:
            continue
        raise ValueError(
            f"A loss uses the trainable variable {name!r}, which no train op trains. To train it, "
            f"use `losses.owning(loss_fn, variable_or_layer)`. To keep it fixed, {freeze}."
        )


def _owned(*losses: Any) -> list[Owned]:
    return attached(Owned, list(filter(tf.is_symbolic_tensor, losses)))
