"""Step three: a train op for each *player*, that is, for the generator and the discriminator."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import (
    attached,
    global_step,
    in_scope,
    named,
    new_variable,
    numbered,
    per_graph,
    root_graph,
    upstream,
    v1,
)
from gantrain._base.roles import Role, role_of
from gantrain._graph import optimizers
from gantrain._graph.loss_calls import Owned
from gantrain._graph.network import Networks, scopes_of
from gantrain._graph.updates import owned_by, written_by_training
from gantrain._keras.mirrors import Mirrors
from gantrain._steps import train_op
from gantrain._steps.train_op import Player, Proposal
from gantrain._tuples import CycleGANLoss, CycleGANModel, GANLoss, GANTrainOps, directions

PLAYERS = "generator", "discriminator"
_INPUTS = "real_data", "generator_inputs", "one_hot_labels", "input_data", "input_data_domain_label"
_GRADIENT_OPTIONS = "gate_gradients", "aggregation_method", "colocate_gradients_with_ops"
_OPTIONS = list(inspect.signature(train_op.create_train_op).parameters)[2:]


def models_and_losses(model: Any, loss: Any) -> list[tuple[Any, GANLoss]]:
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
    """Raises if both players would change a variable that a loss owns or assigns."""
    trained: dict[str, set[str]] = {player: set() for player in PLAYERS}
    losses = []
    for (side, side_loss), player in itertools.product(models_and_losses(model, loss), PLAYERS):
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
    """Raises if a loss uses a trainable variable of no network, and no train op changes it."""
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


class PlayerStep:
    """Builds a player's train op by `propose`, then `apply`. Replicas are averaged in between."""

    def __init__(self, player: str, optimizer: Any, **options: Any) -> None:
        root_graph()
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"Unknown options {sorted(unknown)}. There are {_OPTIONS}.")
        self.player, self.options = player, options
        self.optimizer = optimizers.as_v1(optimizer, f"{player}_optimizer")
        self.update_ops = options.pop("update_ops", None)
        self.variables = options.pop("variables_to_train", None)
        self.gradient_options = {
            key: options.pop(key) for key in _GRADIENT_OPTIONS if key in options
        }
        self.synchronizer = optimizers.synchronizer(self.optimizer)

    def propose(self, model: Any, loss: Any) -> Proposal:
        objectives = [
            (
                getattr(side_loss, f"{self.player}_loss"),
                getattr(side, f"{self.player}_variables")
                if self.variables is None
                else self.variables,
            )
            for side, side_loss in models_and_losses(model, loss)
        ]
        updates = owned_updates(model, self.player) if self.update_ops is None else self.update_ops
        proposal = train_op.propose(
            self.player, objectives, self.optimizer, updates, **self.gradient_options
        )
        reached = {id(variable) for _, variable in proposal.gradients}
        given = {id(variable) for _, variables in objectives for variable in variables}
        for network in per_graph(Networks):
            own = set(map(id, network.variables))
            if own & given and not own & reached:
                raise ValueError(
                    f"The {self.player} loss reaches no variable of {network.scope.name!r}, which "
                    "could not learn. Use that network in the loss, or leave its variables out."
                )
        return proposal._replace(inputs=_inputs(model))

    def apply(self, model: Any, loss: Any, proposal: Proposal, rivals: Any) -> Any:
        options, container = dict(self.options), contextlib.nullcontext()
        if self.synchronizer:
            options["global_step"] = new_variable(f"dummy_global_step_{self.player}", np.int64(0))
            # Every SyncReplicasOptimizer gives its token queue the same shared name.
            container = v1.container(self.player)
        options |= {
            "rivals": rivals,
            "models": [side for side, _ in models_and_losses(model, loss)],
        }
        with container, v1.name_scope(f"{self.player}_train"):
            ops = train_op.apply(self.player, proposal, self.optimizer, **options)
        return tuple(ops) if len(ops) > 1 else ops[0]

    def build(self, model: Any, loss: Any) -> Any:
        return self.apply(model, loss, self.propose(model, loss), rivals=loss)


def generator_train_op(model: Any, loss: Any, optimizer: Any, **options: Any) -> Any:
    """Returns the op that trains the generator: its variables, its update ops, no global step.

    It evaluates to the loss. For a CycleGAN, the result is a pair of tensors, one for each
    direction's loss, and running either makes the one update of both generators.

    Args:
        model: A model tuple of any family.
        loss: Its `GANLoss` or `CycleGANLoss`.
        optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        **options: Options of `create_train_op`.
    """
    return PlayerStep("generator", optimizer, **options).build(model, loss)


def discriminator_train_op(model: Any, loss: Any, optimizer: Any, **options: Any) -> Any:
    """Returns the op that trains the discriminator: its variables, its update ops, no global step.

    It evaluates to the loss. For a CycleGAN, the result is a pair of tensors, one for each
    direction's loss, and running either makes the one update of both discriminators.

    Args:
        model: A model tuple of any family.
        loss: Its `GANLoss` or `CycleGANLoss`.
        optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        **options: Options of `create_train_op`.
    """
    return PlayerStep("discriminator", optimizer, **options).build(model, loss)


def gan_train_ops(
    model: Any,
    loss: Any,
    generator_optimizer: Any,
    discriminator_optimizer: Any,
    check_for_unused_update_ops: bool = True,
    is_chief: bool = True,
    **kwargs: Any,
) -> GANTrainOps:
    """Returns both players' train ops, and the op that increments the global step.

    Args:
        model: A model tuple of any family.
        loss: Its `GANLoss` or `CycleGANLoss`.
        generator_optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        discriminator_optimizer: Another of either kind. A Keras one cannot serve both players.
        check_for_unused_update_ops: Whether an update op that belongs to no network is an error.
        is_chief: Whether this worker is the chief, for a `SyncReplicasOptimizer`.
        **kwargs: Options of `create_train_op`. `update_ops` are split between the players.
    """
    updates = kwargs.pop("update_ops", None)
    steps = both_steps(generator_optimizer, discriminator_optimizer, **kwargs)
    models_and_losses(model, loss)
    if check_for_unused_update_ops:
        check_owned(model, updates)
    for step in steps:
        step.update_ops = owned_updates(model, step.player, updates)
    check_owners(model, loss)
    generator, discriminator = (step.build(model, loss) for step in steps)
    hooks = [optimizers.token_hook(s.synchronizer, is_chief) for s in steps if s.synchronizer]
    # With a SyncReplicasOptimizer the workers share each round, so only the chief counts it.
    count = global_step().read_value() if hooks and not is_chief else global_step().assign_add(1)
    return GANTrainOps(generator, discriminator, count, hooks)


def both_steps(*both: Any, **options: Any) -> list[PlayerStep]:
    if refused := options.keys() & {"global_step", "variables_to_train", "update_ops"}:
        raise TypeError(
            f"{sorted(refused)} cannot apply to both players. Use `generator_train_op` and "
            "`discriminator_train_op`, or `_replace` the model's variables."
        )
    global_step()
    return [PlayerStep(*pair, **options) for pair in zip(PLAYERS, both, strict=True)]


def players_of(train_ops: GANTrainOps) -> dict[str, Player]:
    """Returns the `Player`s behind the train ops, by role. A second GAN's keys end in `_1`."""
    found: dict[int, tuple[str, Player]] = {}
    for role, ops in zip(PLAYERS, train_ops, strict=False):
        for player in attached(Player, ops):
            if player.role in (role, "total"):
                found.setdefault(id(player), (role, player._replace(role=role)))
    return numbered(found.values())


def _inputs(model: Any) -> dict[str, tf.Tensor]:
    """Returns the input tensors of any model tuple, keyed by field name and path in the nest."""
    if isinstance(model, CycleGANModel):
        fields = {"data_x": model.model_x2y.generator_inputs, "data_y": model.model_x2y.real_data}
    else:
        fields = {name: getattr(model, name, None) for name in _INPUTS}
    return {name: x for name, x in named("", fields).items() if tf.is_symbolic_tensor(x)}
