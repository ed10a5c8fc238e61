"""Means and covariances in float64, and the matrix square root in the Fréchet distance.

With A = FFᵀ and B = GGᵀ, tr((AB)^½) is the sum of the singular values of FᵀG. Those are real and
not negative whatever the ranks. NumPy does the decompositions, since its LAPACK is much faster on a
CPU than TensorFlow's own.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gantrain._base.graphs import sizes
from gantrain.eval._features import Array, slices

_ROWS_AT_ONCE = 4096


def float64_parts(features: Any) -> Iterator[tf.Tensor]:
    """Yields the rows as float64, in chunks if their number is known, to limit memory."""
    count = sizes(features)[0]
    for rows in [slice(None)] if count is None else slices(count, _ROWS_AT_ONCE):
        yield tf.cast(features[rows], tf.float64)


def mean_of(features: tf.Tensor, fn: Callable[[tf.Tensor], tf.Tensor] = tf.identity) -> tf.Tensor:
    """Returns the mean of `fn(row)` over the rows, in float64."""
    total = tf.add_n([tf.reduce_sum(fn(part), axis=0) for part in float64_parts(features)])
    return total / tf.cast(tf.shape(features)[0], tf.float64)


class Moments(NamedTuple):
    """The row count, the mean, and the scatter matrix (the centred rows' summed outer products)."""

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
        # Chan's parallel update. Sums of raw squares would lose precision far from the origin.
        size = self.size + other.size
        shift = other.mean - self.mean
        between = shift[:, tf.newaxis] * shift * (self.size * other.size / size)
        mean = self.mean + shift * (other.size / size)
        return Moments(size, mean, self.scatter + other.scatter + between)


@tf.custom_gradient
def root_trace(a: tf.Tensor, b: tf.Tensor) -> Any:
    """tr((ab)^½), for float64 positive semi-definite matrices of one shape."""

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        slopes = tf.numpy_function(_slopes, [a, b], [tf.float64] * 2, stateful=False)
        return [upstream * tf.ensure_shape(slope, a.shape) for slope in slopes]

    value = tf.numpy_function(_value, [a, b], tf.float64, stateful=False)
    return tf.ensure_shape(value, []), gradient


def _value(a: Array, b: Array) -> Any:
    # A feature that is constant in either set, as a dead ReLU's is, adds nothing to the trace.
    # Dropping such features usually allows the fast paths: Cholesky, and `eigvalsh` below.
    live = np.flatnonzero((a.diagonal() > 0) & (b.diagonal() > 0))
    product = _factor(a[np.ix_(live, live)]).T @ _factor(b[np.ix_(live, live)])
    if product.size == 0:
        return np.float64(0)
    # Eigenvalues of the Gram matrix take a third of the time of an SVD, but have half the digits.
    squares = np.linalg.eigvalsh(product.T @ product)
    if squares[0] > 1e-13 * squares[-1]:
        return np.sqrt(squares).sum()
    return np.linalg.svdvals(product).sum()


def _slopes(a: Array, b: Array) -> tuple[Array, Array]:
    """Returns `root_trace`'s gradients for `a` and `b`, without directions of infinite slope."""
    f, g = _factor(a), _factor(b)
    u, values, vt = np.linalg.svd(f.T @ g, full_matrices=False)
    kept = _above_rounding(values)
    fu, gv = f @ u[:, kept], g @ vt[kept].T
    return gv / (2 * values[kept]) @ gv.T, fu / (2 * values[kept]) @ fu.T


def _factor(covariance: Array) -> Array:
    """Returns F with FFᵀ = covariance, of shape `[width, rank]`."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
        # A square root would turn rounding errors of 1e-16 into 1e-8.
        kept = _above_rounding(values)
        return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _above_rounding(values: Array) -> Array:
    return np.asarray(values > values.max(initial=0) * len(values) * np.finfo(np.float64).eps)
