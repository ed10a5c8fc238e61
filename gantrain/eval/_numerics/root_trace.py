"""tr((AB)^½) for covariance matrices A and B, without a matrix square root.

With A = FFᵀ and B = GGᵀ, it is the sum of the singular values of FᵀG. Those are real and not
negative whatever the ranks. The work is NumPy's, whose LAPACK is much faster on a CPU than
TensorFlow's own decompositions.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain.eval._numerics.checks import Array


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
    # Without it, the fast factorization and the fast spectrum usually apply.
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
    """The derivatives by `a` and by `b`. Directions with an infinite slope are left out."""
    f, g = _factor(a), _factor(b)
    u, values, vt = np.linalg.svd(f.T @ g, full_matrices=False)
    kept = _above_rounding(values)
    fu, gv = f @ u[:, kept], g @ vt[kept].T
    return gv / (2 * values[kept]) @ gv.T, fu / (2 * values[kept]) @ fu.T


def _factor(covariance: Array) -> Array:
    """F with FFᵀ = covariance, of shape `[width, rank]`."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
        # A square root would turn rounding errors of 1e-16 into 1e-8.
        kept = _above_rounding(values)
        return np.asarray(vectors[:, kept] * np.sqrt(values[kept]))


def _above_rounding(values: Array) -> Array:
    return np.asarray(values > values.max(initial=0) * len(values) * np.finfo(np.float64).eps)
