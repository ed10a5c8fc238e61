"""Schedules of alternating updates.

A *sub-step* is one run of train ops. A *round* is all sub-steps, then one global step increment.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import as_op, per_graph, prepared, raw_session, upstream, v1
from gantrain._graph.counters import Counters
from gantrain._loop.run import Run
from gantrain._tuples import GANTrainOps, GANTrainSteps

HooksFn = Callable[[GANTrainOps], list[Any]]
_ONE_EACH = GANTrainSteps(1, 1)


class RunTrainOpsHook(v1.train.SessionRunHook):
    """Runs `train_ops` together, `train_steps` times, in each round. Each time is a new batch."""

    def __init__(self, train_ops: Any, train_steps: int) -> None:
        check_count("train_steps", train_steps, minimum=0)
        self._train_ops = list(train_ops) if isinstance(train_ops, list | tuple) else [train_ops]
        self._train_steps = train_steps

    def begin(self) -> None:
        self._run = per_graph(Run)
        if self._train_steps:
            self._fetches = [op for op in tf.nest.flatten(self._train_ops) if op is not None]
            ops, counters = upstream(self._fetches), per_graph(Counters)
            # A train op that is not from `create_train_op` may read a counter and not advance it.
            if counters.stuck(ops):
                with tf.control_dependencies([as_op(op) for op in self._fetches]):
                    self._fetches += counters.advance(ops)
            self._run.probes.add_sub_step(self, ops)

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        if self._train_steps:
            self._step = prepared(session, self._fetches)

    def before_run(self, run_context: Any) -> None:
        for sub_step in range(self._train_steps):
            if sub_step == 0 and self._run.probes.are_waiting_for(self):
                results = self._run.probes.run(self, run_context.session, self._fetches, self._step)
            else:
                results = self._step()
            self._run.results.update(zip(map(id, self._fetches), results, strict=True))


def _checked(train_steps: GANTrainSteps) -> GANTrainSteps:
    if isinstance(train_steps, GANTrainOps):
        raise TypeError(
            "`get_hooks_fn` needs a schedule such as `get_joint_train_hooks()`: call it."
        )
    for name, count in zip(GANTrainSteps._fields, train_steps, strict=True):
        check_count(name, count, minimum=0)
    return GANTrainSteps(*train_steps)


def get_sequential_train_hooks(train_steps: GANTrainSteps = _ONE_EACH) -> HooksFn:
    """Returns a `get_hooks_fn` for rounds of generator steps, then discriminator steps.

    Args:
        train_steps: A `GANTrainSteps`: how many updates each player gets in a round.
    """
    generator_steps, discriminator_steps = _checked(train_steps)

    def get_hooks(train_ops: GANTrainOps) -> list[Any]:
        return [
            RunTrainOpsHook(train_ops.generator_train_op, generator_steps),
            RunTrainOpsHook(train_ops.discriminator_train_op, discriminator_steps),
            *train_ops.train_hooks,
        ]

    return get_hooks


def get_joint_train_hooks(train_steps: GANTrainSteps = _ONE_EACH) -> HooksFn:
    """Returns a `get_hooks_fn` for rounds of shared steps, then the steps that one player has left.

    In a shared step both players use one batch and one forward pass, and both gradients come from
    the weights as they were before it.

    Args:
        train_steps: A `GANTrainSteps`: how many updates each player gets in a round.
    """
    generator_steps, discriminator_steps = _checked(train_steps)
    shared = min(generator_steps, discriminator_steps)
    rest = get_sequential_train_hooks(
        GANTrainSteps(generator_steps - shared, discriminator_steps - shared)
    )

    def get_hooks(train_ops: GANTrainOps) -> list[Any]:
        both = [train_ops.generator_train_op, train_ops.discriminator_train_op]
        return [RunTrainOpsHook(both, shared), *rest(train_ops)]

    return get_hooks


def get_sequential_train_steps(
    train_steps: GANTrainSteps = _ONE_EACH,
) -> Callable[..., tuple[float, bool]]:
    """Returns a function that runs one round, for a loop of your own.

    It is called as `fn(sess, train_ops, global_step, train_step_kwargs)`, and returns the sum of
    all sub-step losses and the value of the tensor `train_step_kwargs["should_stop"]`, if any.

    Args:
        train_steps: A `GANTrainSteps`: how many updates each player gets in a round.
    """
    counts = _checked(train_steps)

    def run_round(
        sess: Any, train_ops: GANTrainOps, global_step: Any, train_step_kwargs: dict[str, Any]
    ) -> tuple[float, bool]:
        raw = raw_session(sess)
        results = [
            raw.run(op) for op, n in zip(train_ops[:2], counts, strict=True) for _ in range(n)
        ]
        sess.run(train_ops.global_step_inc_op)
        total = sum(np.sum(loss) for loss in tf.nest.flatten(results) if loss is not None)
        should_stop = (train_step_kwargs or {}).get("should_stop")
        return float(total), should_stop is not None and bool(raw.run(should_stop))

    return run_round
