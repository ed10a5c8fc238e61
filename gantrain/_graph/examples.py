"""Keeping what could be training examples out of checkpoints."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_DRAWS = {
    "RandomStandardNormal",
    "RandomUniform",
    "TruncatedNormal",
    "StatelessRandomNormalV2",
    "StatelessRandomUniformV2",
    "StatelessTruncatedNormalV2",
}
# TensorFlow scales and shifts a draw with these, and replicas split one.
_PASSING = {"AddV2", "Cast", "Identity", "Mul", "Split"}


def may_hold_examples(tensor: tf.Tensor) -> bool:
    """False only for class numbers `[n]`, and for a random draw that scalars scale and shift."""
    is_labels = tensor.dtype.is_integer and tensor.shape.rank == 1
    return not (is_labels or _is_noise(tensor))


def _is_noise(tensor: tf.Tensor) -> bool:
    if tensor.op.type not in _PASSING:
        return tensor.op.type in _DRAWS
    arrays = [x for x in tensor.op.inputs if x.shape.rank != 0]
    return bool(arrays) and all(map(_is_noise, arrays))


class Withheld(NamedTuple):
    """The note on such a variable. A checkpoint has the variable's initial value in its place."""

    refill: Callable[[tf.compat.v1.Session], None]  # Makes it again, once the rest is restored.
