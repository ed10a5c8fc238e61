"""Metrics from a classifier's predictions: the classifier (Inception) score and class coverage."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.eval._features import Array, ClassifierFn, feature_tensors, run_classifier_fn
from gantrain.eval._moments import float64_parts
from gantrain.eval._statistics import Sets


def classifier_score_from_logits(logits: Any) -> tf.Tensor:
    """exp(E KL(p(y|x) ‖ p(y))), over the whole set at once. Salimans et al. 2016.

    It runs from 1 to the number of classes, and is high when each prediction is confident and
    all classes occur. It is computed in float64 and returned as a scalar of the input's type.

    Args:
        logits: A classifier's outputs for the samples, `[n, classes]`.
    """
    (logits,) = feature_tensors(1, logits=logits)
    return tf.cast(Predictions.of(logits).classifier_score, logits.dtype)


def classifier_score(
    input_tensor: Any, classifier_fn: ClassifierFn, num_batches: int = 1
) -> tf.Tensor:
    """`classifier_score_from_logits` of the logits from `classifier_fn`.

    Args:
        input_tensor: A batch `[n, ...]` of what `classifier_fn` takes.
        classifier_fn: A function from a batch to logits `[batch, classes]`.
        num_batches: Into how many batches to cut a set, to save memory.
    """
    return classifier_score_from_logits(run_classifier_fn(input_tensor, classifier_fn, num_batches))


class Predictions(NamedTuple):
    """Running totals for the classifier score: the count, and summed probabilities and entropy."""

    size: tf.Tensor
    probabilities: tf.Tensor
    entropy: tf.Tensor

    @classmethod
    def of(cls, logits: tf.Tensor) -> "Predictions":
        return functools.reduce(cls.merge, map(cls._of_part, float64_parts(logits)))

    @classmethod
    def _of_part(cls, logits: tf.Tensor) -> "Predictions":
        log_p = tf.nn.log_softmax(logits)
        p = tf.exp(log_p)
        size = tf.cast(tf.shape(logits)[0], tf.float64)
        return cls(size, tf.reduce_sum(p, axis=0), -tf.reduce_sum(p * log_p))

    @property
    def classifier_score(self) -> tf.Tensor:
        marginal = self.probabilities / self.size
        return tf.exp(-tf.reduce_sum(tf.math.xlogy(marginal, marginal)) - self.entropy / self.size)

    def merge(self, other: "Predictions") -> "Predictions":
        return Predictions(*map(tf.add, self, other))


class ClassCoverage(NamedTuple):
    """The number of classes covered, the reverse KL divergence in nats, and each class's share."""

    covered: int
    reverse_kl: float
    shares: Array


def class_coverage(labels: Any, num_classes: int, *, real_labels: Any = None) -> ClassCoverage:
    """Counts the classes among samples, and measures their balance. Srivastava et al. 2017.

    The reverse KL is Σ q log(q / p), for the samples' shares q and the real shares p. A class
    without real labels never counts as covered, and is taken to have one such label so that the
    divergence stays finite.

    Args:
        labels: The samples' classes, as integers `[n]`.
        num_classes: How many classes there are.
        real_labels: The real data's classes, `[m]`. Without them, all real shares are equal.
    """
    check_count("num_classes", num_classes)
    counts = _counts("labels", labels, num_classes)
    real = np.ones(num_classes)
    if real_labels is not None:
        real = _counts("real_labels", real_labels, num_classes)
    q, seen = counts / counts.sum(), counts > 0
    p = np.maximum(real, seen) / np.maximum(real, seen).sum()
    reverse_kl = np.sum(q[seen] * np.log(q[seen] / p[seen]))
    return ClassCoverage(int(np.count_nonzero(real[seen])), float(reverse_kl), q)


def measure(sets: Sets) -> dict[str, Any]:
    logits, real_logits = sets.samples.logits, sets.real.logits
    if logits is None:
        raise ValueError(
            "The metric 'classes' needs logits; the extractor gave features alone. Have it return "
            'a dict with "features" and "logits", or leave the metric out.'
        )
    score = (
        _over_splits(logits, sets)
        if sets.splits > 1
        else {"classifier_score": classifier_score_from_logits(logits)}
    )
    if real_logits is None:
        return score
    real_labels = real_logits.argmax(axis=1)
    coverage = class_coverage(logits.argmax(axis=1), logits.shape[1], real_labels=real_labels)
    return score | {
        "classes_covered": coverage.covered,
        "class_reverse_kl": coverage.reverse_kl,
        "smallest_class_share": coverage.shares[np.unique(real_labels)].min(),
    }


def _over_splits(logits: Array, sets: Sets) -> dict[str, Any]:
    """Returns the classifier score's mean and standard deviation over splits of the samples.

    The splits are random, since samples sorted by class would give splits with little diversity.
    """
    order = np.random.RandomState(sets.seed).permutation(len(logits))
    splits = min(sets.splits, len(logits))
    parts = np.split(order, np.arange(1, splits) * len(logits) // splits)
    found = [classifier_score_from_logits(logits[rows]) for rows in parts]
    return {"classifier_score": np.mean(found), "classifier_score_std": np.std(found)}


def _counts(name: str, labels: Any, num_classes: int) -> Array:
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.size == 0 or labels.dtype.kind not in "iu":
        raise ValueError(
            f"`{name}` must be one or more integers, of shape [n]; got {labels.dtype} "
            f"{list(labels.shape)}. Take the argmax of logits or one-hot rows."
        )
    if labels.min() < 0 or labels.max() >= num_classes:
        raise ValueError(
            f"`{name}` must lie in 0 to {num_classes - 1}; got {labels.min()} to {labels.max()}. "
            "Check `num_classes`."
        )
    return np.bincount(labels.astype(np.intp), minlength=num_classes)
