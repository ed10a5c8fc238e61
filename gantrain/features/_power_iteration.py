"""The largest singular value of a kernel, viewed as a matrix W of shape `[-1, last axis]`."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain.losses._reporting import precise

# If one round raises the norm by more than this share, the vector was not fitted to this kernel.
_BAD_FIT = 0.05


def vector_shape(kernel: Any) -> tuple[int, int]:
    return math.prod(kernel.shape[:-1]), 1


def first_vector(shape: Any, dtype: Any = None) -> tf.Tensor:
    """An initializer for u. Any direction will do, so it is the same one in every run.

    Its length is a half, so the first round at least doubles the norm, and counts as a bad fit.
    """
    direction = np.random.RandomState(0).normal(size=tuple(shape))
    return tf.constant(direction / np.linalg.norm(direction) / 2, dtype)


def power_iteration(
    kernel: tf.Tensor, u: Any, rounds: int = 1, *, refit: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Repeats v = unit(Wᵀu), u = unit(Wv), and returns the norm uᵀWv with the new u.

    With `refit`, a u that fits badly is replaced by the exact one. The gradient treats u and v as
    constants, which is exact where they have converged.
    """
    matrix = tf.reshape(precise(kernel), [-1, kernel.shape[-1]])
    fixed = tf.stop_gradient(matrix)

    def advance(u: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        v, before = _unit(tf.matmul(fixed, u, transpose_a=True))
        new_u, after = _unit(tf.matmul(fixed, v))
        # From zeros or NaN, the vector would never recover.
        sound = tf.math.is_finite(after) & (after > 0)
        return tf.where(sound, new_u, u), v, sound & (before < (1 - _BAD_FIT) * after)

    u, v, bad_fit = state = advance(tf.cast(u, matrix.dtype))
    if rounds > 1:
        u, v, _ = tf.while_loop(lambda *_: True, advance, state, maximum_iterations=rounds - 1)
    if refit:
        u, v = tf.cond(bad_fit, lambda: _top_singular_vectors(fixed), lambda: (u, v))
    u, v = tf.stop_gradient(u), tf.stop_gradient(v)
    return tf.reduce_sum(u * tf.matmul(matrix, v)), u


def divided(kernel: tf.Tensor, norm: tf.Tensor) -> tf.Tensor:
    """`kernel / norm`, where a kernel of zeros stays one, and can still learn."""
    divisor = tf.where(tf.equal(norm, 0), tf.ones_like(norm), norm)
    return tf.cast(precise(kernel) / divisor, kernel.dtype)


def _top_singular_vectors(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """From the smaller of WᵀW and WWᵀ, which is far quicker than an SVD."""
    if matrix.shape[0] < matrix.shape[1]:
        return _top_singular_vectors(tf.transpose(matrix))[::-1]
    matrix /= tf.reduce_max(tf.abs(matrix))
    v = tf.linalg.eigh(tf.matmul(matrix, matrix, transpose_a=True))[1][:, -1:]
    return _unit(tf.matmul(matrix, v))[0], v


def _unit(vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    length = tf.norm(vector)
    return tf.math.divide_no_nan(vector, length), length
