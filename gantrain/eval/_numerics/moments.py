"""The mean and covariance of features, in float64, from one batch or from many."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.graphs import sizes
from gantrain.eval._numerics.progress import batches

_ROWS_AT_ONCE = 4096


def float64_parts(features: Any) -> Iterator[tf.Tensor]:
    """The rows in parts, if their number is known, to spare float64 copies of a large set."""
    count = sizes(features)[0]
    for rows in [slice(None)] if count is None else batches(count, _ROWS_AT_ONCE):
        yield tf.cast(features[rows], tf.float64)


def mean_of(features: tf.Tensor, fn: Callable[[tf.Tensor], tf.Tensor] = tf.identity) -> tf.Tensor:
    """The mean of `fn(row)`, in float64."""
    total = tf.add_n([tf.reduce_sum(fn(part), axis=0) for part in float64_parts(features)])
    return total / tf.cast(tf.shape(features)[0], tf.float64)


class Moments(NamedTuple):
    """How many rows there are, their mean, and the sum of the centred rows' outer products."""

    size: tf.Tensor
    mean: tf.Tensor
    scatter: tf.Tensor

    @classmethod
    def of(cls, features: Any) -> "Moments":
        return functools.reduce(cls.merge, map(cls._of_part, float64_parts(features)))

    @classmethod
    def _of_part(cls, features: tf.Tensor) -> "Moments":
        mean = tf.reduce_mean(features, axis=0)
        centred = features - mean
        size = tf.cast(tf.shape(features)[0], tf.float64)
        return cls(size, mean, tf.matmul(centred, centred, transpose_a=True))

    @property
    def covariance(self) -> tf.Tensor:
        """The unbiased estimate; zero for a single row."""
        return self.scatter / tf.maximum(self.size - 1, 1)

    def merge(self, other: "Moments") -> "Moments":
        # Chan's update. Sums of raw squares would cancel for features far from the origin.
        size = self.size + other.size
        shift = other.mean - self.mean
        between = shift[:, tf.newaxis] * shift * (self.size * other.size / size)
        mean = self.mean + shift * (other.size / size)
        return Moments(size, mean, self.scatter + other.scatter + between)
