"""Fréchet distances between Gaussians fitted to two sets of features."""

from functools import partial
from typing import Any

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.graphs import sizes
from gantrain.eval._features import ClassifierFn, feature_tensors, run_classifier_fn
from gantrain.eval._moments import Moments, mean_of, root_trace
from gantrain.eval._statistics import Sets, Statistics


def frechet_classifier_distance_from_activations(activations1: Any, activations2: Any) -> tf.Tensor:
    """|m1 - m2|² + tr(C1 + C2 - 2 (C1 C2)^½), for means m and unbiased covariances C.

    The result is a scalar in squared feature units, computed in float64 and returned in the
    inputs' type. It is symmetric and never negative. Its upward bias falls as 1 / n, so compare
    only equal sample counts; a set with no more samples than features gives a warning.
    Heusel et al. 2017.

    Args:
        activations1: The features of one set, `[n1, width]`.
        activations2: The features of the other, `[n2, width]`.
    """
    x, y = feature_tensors(2, activations1=activations1, activations2=activations2)
    warn_if_few(activations1=x, activations2=y)
    return tf.cast(frechet_distance(Moments.of(x), Moments.of(y)), x.dtype)


def frechet_classifier_distance(
    input_tensor1: Any, input_tensor2: Any, classifier_fn: ClassifierFn, num_batches: int = 1
) -> tf.Tensor:
    """`frechet_classifier_distance_from_activations` of the features from `classifier_fn`.

    Args:
        input_tensor1: The first set, `[n1, ...]`, as `classifier_fn` takes it.
        input_tensor2: The second set, `[n2, ...]`.
        classifier_fn: A function from a batch to features `[batch, width]`.
        num_batches: Into how many batches to cut a set, to save memory.
    """
    return frechet_classifier_distance_from_activations(
        run_classifier_fn(input_tensor1, classifier_fn, num_batches),
        run_classifier_fn(input_tensor2, classifier_fn, num_batches),
    )


def mean_only_frechet_classifier_distance_from_activations(
    activations1: Any, activations2: Any
) -> tf.Tensor:
    """|m1 - m2|², for the means m: the Fréchet distance at equal covariances, as a scalar.

    Args:
        activations1: The features of one set, `[n1, width]`.
        activations2: The features of the other, `[n2, width]`.
    """
    x, y = feature_tensors(1, activations1=activations1, activations2=activations2)
    return tf.cast(_squared_distance(mean_of(x), mean_of(y)), x.dtype)


def diagonal_only_frechet_classifier_distance_from_activations(
    activations1: Any, activations2: Any
) -> tf.Tensor:
    """|m1 - m2|² + |s1 - s2|²: the Fréchet distance without correlations, as a scalar.

    m holds each feature's mean, and s the square root of its biased variance.

    Args:
        activations1: The features of one set, `[n1, width]`.
        activations2: The features of the other, `[n2, width]`.
    """
    x, y = feature_tensors(2, activations1=activations1, activations2=activations2)
    return tf.cast(_squared_distance(_mean_and_deviation(x), _mean_and_deviation(y)), x.dtype)


def frechet_distance(x: Moments, y: Moments) -> tf.Tensor:
    a, b = x.covariance, y.covariance
    spread = tf.linalg.trace(a) + tf.linalg.trace(b) - 2 * root_trace(a, b)
    # For equal sets, rounding can leave the covariance term just below zero.
    return _squared_distance(x.mean, y.mean) + tf.maximum(spread, 0)


def measure(sets: Sets) -> dict[str, Any]:
    return {"frechet_distance": frechet_distance(moments_of(sets.samples), moments_of(sets.real))}


def moments_of(data: Statistics) -> Moments:
    return Moments(*map(tf.constant, data.once("moments", partial(Moments.of, data.features))))


def warn_if_few(**named: Any) -> None:
    for name, features in named.items():
        rows, width = sizes(features)
        if rows is not None and width is not None and rows <= width:
            warn(
                f"`{name}` has {rows} samples of {width} features, so its covariance is singular "
                "and the Fréchet distance is strongly biased. Use several times more samples "
                "than features, or the kernel distance."
            )


def _mean_and_deviation(features: tf.Tensor) -> tf.Tensor:
    mean = mean_of(features)
    return tf.stack([mean, tf.sqrt(mean_of(features, lambda rows: tf.square(rows - mean)))])


def _squared_distance(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x - y))
