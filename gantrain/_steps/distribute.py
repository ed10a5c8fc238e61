"""Synchronous data parallelism: a copy of the model and loss for each replica, one update.

Each process holds one set of variables, which its replicas share. All processes apply the same
mean gradient, and so stay identical.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.graphs import (
    global_step,
    named,
    per_graph,
    restoring_collections,
    root_graph,
    upstream,
    v1,
)
from gantrain._base.roles import Role, role_of
from gantrain._graph.counters import Counters
from gantrain._graph.effects import LOGGED
from gantrain._graph.network import Networks
from gantrain._graph.workers import TIMEOUT_SECONDS, Replicas
from gantrain._steps.players import both_steps, check_owned, check_owners
from gantrain._steps.train_op import Proposal
from gantrain._tuples import GANTrainOps, directions

Build = Callable[[], tuple[Any, Any]]


def distributed_train_ops(
    strategy: tf.distribute.Strategy,
    build: Build,
    generator_optimizer: Any,
    discriminator_optimizer: Any,
    *,
    check_for_unused_update_ops: bool = True,
    timeout_seconds: float = TIMEOUT_SECONDS,
    **kwargs: Any,
) -> GANTrainOps:
    """As `gan_train_ops`, over all replicas of a strategy. Pass the result to `gan_train`.

    Gradients, losses and new layer state are averaged over the replicas.

    Args:
        strategy: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`, outside its `scope()`.
        build: Makes the inputs, and returns `(model, loss)`. It is called for each replica, in
            which `gantrain.data` gives that replica's own batch and noise.
        generator_optimizer: As in `gan_train_ops`.
        discriminator_optimizer: As in `gan_train_ops`.
        check_for_unused_update_ops: Whether an update op that belongs to no network is an error.
        timeout_seconds: How long a worker waits for another before it fails.
        **kwargs: Options of `create_train_op`.
    """
    replicas = Replicas(strategy, timeout_seconds)
    with tf.device(replicas.devices[0]):
        steps = both_steps(generator_optimizer, discriminator_optimizer, **kwargs)
    built, proposals = [], []
    for model, loss in each_replica(replicas, build):
        if check_for_unused_update_ops:
            check_owned(model)
        check_owners(model, loss)
        built.append((model, loss))
        proposals.append([step.propose(model, loss) for step in steps])
    with tf.device(replicas.devices[0]):
        generator, discriminator = (
            step.apply(*built[0], _mean(replicas, mine), rivals=[loss for _, loss in built])
            for step, mine in zip(steps, zip(*proposals, strict=True), strict=True)
        )
    replicas.share([v for v in v1.global_variables() if role_of(v.op.name) != Role.POOL])
    return GANTrainOps(generator, discriminator, global_step().assign_add(1))


def each_replica(replicas: Replicas, build: Build) -> Iterator[tuple[Any, Any]]:
    """Builds each local replica, and yields its `(model, loss)`.

    At each yield, the graph's update ops and regularization losses are that replica's alone.
    """
    graph = root_graph()
    earlier, train_ops = set(graph.get_operations()), len(graph.get_collection("train_op"))
    regularizers = graph.get_collection_ref(v1.GraphKeys.REGULARIZATION_LOSSES)
    for index, (replica, device) in enumerate(zip(replicas.ids, replicas.devices, strict=True)):
        with contextlib.ExitStack() as stack:
            stack.enter_context(tf.device(device))
            per_graph(Counters).start_replica(replica, replicas.count)
            if graph.seed is not None:  # Else stateful random ops would repeat across workers.
                stack.callback(setattr, graph, "seed", graph.seed)
                graph.seed += replica
            if index:
                scope = v1.variable_scope(v1.get_variable_scope(), reuse=v1.AUTO_REUSE)
                stack.enter_context(scope)
                stack.enter_context(restoring_collections(*LOGGED))
            model, loss = build()
            _check(model, earlier, len(graph.get_collection("train_op")) > train_ops)
            yield model, loss
        graph.clear_collection(v1.GraphKeys.UPDATE_OPS)
        # Keeps weight regularizers, which are built only once. Each replica builds the others.
        regularizers[:] = [r for r in regularizers if r.op in earlier or "/Regularizer" in r.name]


def _data(model: Any) -> list[tf.Operation]:
    parts = [(side.real_data, side.generator_inputs) for side in directions(model)]
    return [part.op for part in tf.nest.flatten(parts) if tf.is_symbolic_tensor(part)]


def _check(model: Any, earlier: set[tf.Operation], made_train_op: bool) -> None:
    sources = "PyFunc", "IteratorGetNext", "Random", "StatelessRandom"
    if any(op.type.startswith(sources) for op in upstream(_data(model)) & earlier):
        raise ValueError(
            "The data or noise was made outside `build`, so every replica would get the same. "
            "Make it inside, with `gantrain.data`."
        )
    if made_train_op:
        raise ValueError(
            "`build` makes a train op, which the replicas would not share. Add a third network's "
            "variables to one of the two players instead."
        )
    for network in per_graph(Networks):
        for layer, _, _ in network.calls[0].layers:
            if isinstance(layer, keras.layers.BatchNormalization) and layer.synchronized:
                raise ValueError(
                    f"{layer.name!r} has `synchronized=True`, but each replica normalizes its own "
                    "batch. Turn it off; the moving statistics are averaged over replicas anyway."
                )


def _mean(replicas: Replicas, proposals: tuple[Proposal, ...]) -> Proposal:
    first = proposals[0]
    # Only floats are averaged. Integer counts and flags are the same on every replica.
    floats = [i for i, value in enumerate(first.values) if value.dtype.is_floating]
    rows = [
        [*p.losses, *(g for g, _ in p.gradients), *(p.values[i] for i in floats)] for p in proposals
    ]
    means = iter(replicas.reduce("MEAN", rows))
    others = [named(f"replica_{i}", dict(p.inputs)) for i, p in enumerate(proposals) if i]
    return first._replace(
        inputs=dict(collections.ChainMap(dict(first.inputs), *others)),
        losses=[next(means) for _ in first.losses],
        gradients=[(next(means), variable) for _, variable in first.gradients],
        values=[next(means) if i in floats else value for i, value in enumerate(first.values)],
    )
