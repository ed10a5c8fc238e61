"""Metrics that accumulate over the runs of a session, like those of `tf.compat.v1.metrics`."""

import functools
from typing import Any, TypeVar

import tensorflow as tf

from gantrain.eval._classes import Predictions
from gantrain.eval._features import ClassifierFn, feature_tensors, require, run_classifier_fn
from gantrain.eval._frechet import frechet_distance
from gantrain.eval._moments import Moments

Summary = TypeVar("Summary", Moments, Predictions)


def classifier_score_from_logits_streaming(logits: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """`(value, update_op)` for `classifier_score_from_logits` over all batches so far.

    `update_op` adds one batch and evaluates to the new value. The state is in local variables:
    initialize them to start, or to start again. The value is NaN before the first batch.

    Args:
        logits: A classifier's outputs for one batch, `[n, classes]`.
    """
    (logits,) = feature_tensors(1, logits=logits)
    so_far, updated = _accumulate(Predictions.of(logits), "classifier_score")
    return (
        tf.cast(so_far.classifier_score, logits.dtype),
        tf.cast(updated.classifier_score, logits.dtype),
    )


def classifier_score_streaming(
    input_tensor: Any, classifier_fn: ClassifierFn, num_batches: int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """`classifier_score_from_logits_streaming` of the logits from `classifier_fn`.

    Args:
        input_tensor: A batch `[n, ...]` of what `classifier_fn` takes.
        classifier_fn: A function from a batch to logits `[batch, classes]`.
        num_batches: Into how many batches to cut a set, to save memory.
    """
    logits = run_classifier_fn(input_tensor, classifier_fn, num_batches)
    return classifier_score_from_logits_streaming(logits)


def frechet_classifier_distance_from_activations_streaming(
    activations1: Any, activations2: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """`(value, update_op)` for the Fréchet distance over all batches so far.

    `update_op` adds one batch of each set and evaluates to the new value. The state is in local
    variables: initialize them to start, or to start again. Until each set has two samples, the
    update evaluates to NaN and the value is an error.

    Args:
        activations1: The features of a batch of one set, `[n1, width]`.
        activations2: The features of a batch of the other, `[n2, width]`.
    """
    x, y = feature_tensors(1, activations1=activations1, activations2=activations2)
    x_so_far, x_updated = _accumulate(Moments.of(x), "frechet_moments")
    y_so_far, y_updated = _accumulate(Moments.of(y), "frechet_moments")
    value = require(
        frechet_distance(x_so_far, y_so_far),
        tf.minimum(x_so_far.size, y_so_far.size) >= 2,
        "The Fréchet distance needs at least 2 samples of each set; got fewer. "
        "Run `update_op` on more batches first.",
    )
    update = tf.where(
        tf.minimum(x_updated.size, y_updated.size) >= 2,
        frechet_distance(x_updated, y_updated),
        tf.constant(float("nan"), tf.float64),
    )
    return tf.cast(value, x.dtype), tf.cast(update, x.dtype)


def frechet_classifier_distance_streaming(
    input_tensor1: Any, input_tensor2: Any, classifier_fn: ClassifierFn, num_batches: int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """`(value, update_op)` for the Fréchet distance of `classifier_fn`'s features so far.

    Args:
        input_tensor1: A batch of one set, `[n1, ...]`, as `classifier_fn` takes it.
        input_tensor2: A batch of the other, `[n2, ...]`.
        classifier_fn: A function from a batch to features `[batch, width]`.
        num_batches: Into how many batches to cut a set, to save memory.
    """
    return frechet_classifier_distance_from_activations_streaming(
        run_classifier_fn(input_tensor1, classifier_fn, num_batches),
        run_classifier_fn(input_tensor2, classifier_fn, num_batches),
    )


def _accumulate(batch: Summary, name: str) -> tuple[Summary, Summary]:
    """Returns the statistics of all earlier batches, and those after the update adds `batch`."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        raise RuntimeError(
            "A streaming metric needs a `tf.Graph` and a session to run its update; it was called "
            "eagerly. Use the form without `_streaming`, or `score`, which works in batches."
        )
    if not all(part.shape.is_fully_defined() for part in batch):
        raise ValueError(
            "A streaming metric needs the width of its input to size its state; got an unknown "
            "width. Declare it with `tf.ensure_shape(x, [None, width])`."
        )
    keys = tf.compat.v1.GraphKeys
    with tf.name_scope(name):
        variables = [
            tf.compat.v1.Variable(
                functools.partial(tf.zeros, part.shape, part.dtype),
                trainable=False,
                collections=[keys.LOCAL_VARIABLES, keys.METRIC_VARIABLES],
                name=field,
            )
            for field, part in zip(batch._fields, batch, strict=True)
        ]
        so_far = type(batch)(*(variable.read_value() for variable in variables))
        merged = so_far.merge(batch)
        # No part may be stored before all are computed from the old state.
        with tf.control_dependencies(merged):
            stores = [old.assign(new) for old, new in zip(variables, merged, strict=True)]
        with tf.control_dependencies(stores):
            return so_far, type(batch)(*map(tf.identity, merged))
