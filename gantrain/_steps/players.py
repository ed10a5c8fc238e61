"""Step three: a train op for each player."""

import contextlib
import inspect
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import (
    attached,
    global_step,
    new_variable,
    per_graph,
    root_graph,
    v1,
)
from gantrain._base.names import named, numbered
from gantrain._graph import optimizers
from gantrain._graph.network import Networks
from gantrain._steps import train_op
from gantrain._steps.ownership import PLAYERS, check_owned, check_owners, owned_updates, sides
from gantrain._steps.train_op import Player, Proposal
from gantrain._tuples import CycleGANModel, GANTrainOps

_INPUTS = "real_data", "generator_inputs", "one_hot_labels", "input_data", "input_data_domain_label"
_GRADIENT_OPTIONS = "gate_gradients", "aggregation_method", "colocate_gradients_with_ops"
_OPTIONS = list(inspect.signature(train_op.create_train_op).parameters)[2:]


class PlayerStep:
    """Builds one player's train op in two halves, between which replicas can be averaged."""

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
            for side, side_loss in sides(model, loss)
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
        options |= {"rivals": rivals, "models": [side for side, _ in sides(model, loss)]}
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
    sides(model, loss)
    if check_for_unused_update_ops:
        check_owned(model, updates)
    for step in steps:
        step.update_ops = owned_updates(model, step.player, updates)
    check_owners(model, loss)
    generator, discriminator = (step.build(model, loss) for step in steps)
    hooks = [optimizers.token_hook(s.synchronizer, is_chief) for s in steps if s.synchronizer]
    # Workers in lockstep share each round, so only one of them counts it.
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
    """The players behind the ops, by their roles. Those of a second GAN have `_1` after it."""
    found: dict[int, tuple[str, Player]] = {}
    for role, ops in zip(PLAYERS, train_ops, strict=False):
        for player in attached(Player, ops):
            if player.role in (role, "total"):
                found.setdefault(id(player), (role, player._replace(role=role)))
    return numbered(found.values())


def _inputs(model: Any) -> dict[str, tf.Tensor]:
    """The tensors that a model of any family was built from, by their fields and paths."""
    if isinstance(model, CycleGANModel):
        fields = {"data_x": model.model_x2y.generator_inputs, "data_y": model.model_x2y.real_data}
    else:
        fields = {name: getattr(model, name, None) for name in _INPUTS}
    return {name: x for name, x in named("", fields).items() if tf.is_symbolic_tensor(x)}
