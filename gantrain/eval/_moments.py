"""The mean and covariance of features, in float64, from one batch or from many."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from ._progress import batches

_ROWS_AT_ONCE = 4096


class Moments(NamedTuple):
    """How many rows there are, their mean, and the sum of the centred rows' outer products."""

    size: tf.Tensor
    mean: tf.Tensor
    scatter: tf.Tensor

    @classmethod
    def of(cls, features: Any) -> "Moments":
        if (features.shape[0] or 0) > _ROWS_AT_ONCE:
            # In parts, to spare two float64 copies of the whole set.
            parts = (cls.of(features[rows]) for rows in batches(features.shape[0], _ROWS_AT_ONCE))
            return functools.reduce(cls.merge, parts)
        features = tf.cast(features, tf.float64)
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
