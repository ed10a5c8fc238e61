"""One interface to Keras optimizers, `tf.compat.v1` optimizers, and wrappers around either."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.graphs import v1
from gantrain._keras.optimizers import KerasOptimizer


def as_v1(optimizer: Any, argument: str = "optimizer") -> v1.train.Optimizer:
    if isinstance(optimizer, keras.Optimizer):
        return KerasOptimizer(optimizer)
    if isinstance(optimizer, v1.train.Optimizer):
        return optimizer
    raise TypeError(
        f"`{argument}` must be a Keras 3 optimizer or a tf.compat.v1.train.Optimizer, such as "
        f"`keras.optimizers.Adam(1e-3)`, not {optimizer!r}."
    )


def unwrapped(optimizer: v1.train.Optimizer) -> Iterator[v1.train.Optimizer]:
    """Yields the optimizer, then each optimizer nested inside it."""
    while optimizer is not None:
        yield optimizer
        optimizer = getattr(optimizer, "_opt", getattr(optimizer, "_optimizer", None))


def build(optimizer: v1.train.Optimizer, variables: list[tf.Variable]) -> None:
    """Builds a Keras optimizer for all its variables together, since it can be built only once."""
    for inner in unwrapped(optimizer):
        if isinstance(inner, KerasOptimizer):
            inner.build(variables)


def skips_overflow(optimizer: v1.train.Optimizer) -> bool:
    kinds = keras.optimizers.LossScaleOptimizer, v1.mixed_precision.MixedPrecisionLossScaleOptimizer
    return any(isinstance(getattr(o, "optimizer", o), kinds) for o in unwrapped(optimizer))


def learning_rate(optimizer: v1.train.Optimizer) -> tf.Tensor | None:
    *_, inner = unwrapped(optimizer)
    if isinstance(inner, KerasOptimizer):
        return inner.learning_rate()
    rate = getattr(inner, "_lr", getattr(inner, "_learning_rate", None))
    return None if rate is None else tf.convert_to_tensor(rate() if callable(rate) else rate)


def synchronizer(optimizer: v1.train.Optimizer) -> v1.train.SyncReplicasOptimizer | None:
    found = (o for o in unwrapped(optimizer) if isinstance(o, v1.train.SyncReplicasOptimizer))
    return next(found, None)


def token_hook(optimizer: v1.train.SyncReplicasOptimizer, is_chief: bool) -> Any:
    # With spare tokens, which is the default, a worker would run ahead of the shared update.
    needed = max(optimizer._replicas_to_aggregate - optimizer._total_num_replicas, 0)
    return optimizer.make_session_run_hook(is_chief, num_tokens=needed)
