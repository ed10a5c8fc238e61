"""Tells the tensors that a checkpoint may hold from those that could be training examples."""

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
