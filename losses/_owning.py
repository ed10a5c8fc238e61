"""Losses that have weights and state of their own."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.graphs import outside_graphs
from gantrain._graph.loss_calls import run_loss


def owning(
    loss_fn: Callable[..., tf.Tensor], *layers_or_variables: Any
) -> Callable[..., tf.Tensor]:
    """Returns `loss_fn` as a loss that has weights and state of its own.

    The player that gets the loss trains those weights. Its step also stores their new state: batch
    statistics, or whatever `loss_fn` assigns. They are checkpointed, synced, and averaged over
    replicas. Owned layers run in training mode, and their regularizers are added to the loss.

    Args:
        loss_fn: A function of the model tuple that returns a scalar.
        *layers_or_variables: Keras layers, models and variables, made once, outside `loss_fn`.
    """
    if not callable(loss_fn) or isinstance(loss_fn, keras.Layer):
        raise TypeError(f"`owning` takes the loss function first, not {loss_fn!r}.")
    for owned in layers_or_variables:
        if not isinstance(owned, keras.Layer | keras.Variable | tf.Variable):
            raise TypeError(f"`owning` takes Keras layers and variables one by one, not {owned!r}.")

    @functools.wraps(loss_fn, updated=())
    def loss(*args: Any, **kwargs: Any) -> tf.Tensor:
        for owned in layers_or_variables:
            if isinstance(owned, tf.Variable) and not (outside_graphs() or owned._in_graph_mode):
                raise TypeError(
                    "An eager tf.Variable cannot enter the graph. Use a keras.Variable."
                )
        return run_loss(functools.partial(loss_fn, *args, **kwargs), owned=layers_or_variables)

    loss.keywords = getattr(loss_fn, "keywords", {})  # type: ignore[attr-defined]
    return loss
