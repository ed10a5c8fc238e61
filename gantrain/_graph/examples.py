"""Keeps tensors that may hold training examples out of checkpoints."""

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
# Ops after which noise is still noise: TensorFlow scales and shifts it, and replicas split it.
_PASSING = {"AddV2", "Cast", "Identity", "Mul", "Split"}


def may_hold_examples(tensor: tf.Tensor) -> bool:
    """Returns True, except for integer labels `[n]` and for noise scaled and shifted by scalars."""
    is_labels = tensor.dtype.is_integer and tensor.shape.rank == 1
    return not (is_labels or _is_noise(tensor))


def _is_noise(tensor: tf.Tensor) -> bool:
    if tensor.op.type not in _PASSING:
        return tensor.op.type in _DRAWS
    arrays = [x for x in tensor.op.inputs if x.shape.rank != 0]
    return bool(arrays) and all(map(_is_noise, arrays))


class Withheld(NamedTuple):
    """A note on a variable that may hold examples. Checkpoints store its initial value instead."""

    refill: Callable[[tf.compat.v1.Session], None]  # Rebuilds its value after a restore.
