"""Finds the logits in what a discriminator returns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from gantrain._base.graphs import attached, upstream

_KEEPING_VALUES = "Identity", "Reshape", "Squeeze", "ExpandDims", "Cast"
# These pick, join, clip or average values, and so turn probabilities into probabilities.
_SELECTING = {
    *_KEEPING_VALUES,
    "Gather",
    "GatherV2",
    "Slice",
    "StridedSlice",
    "Transpose",
    "Unpack",
}
_SELECTING |= {"AvgPool", "Max", "MaxPool", "Maximum", "Mean", "Minimum", "ClipByValue"}


class Heads(NamedTuple):
    """The outputs of an ACGAN's or a StarGAN's discriminator."""

    source: Any  # The logits that tell real from generated.
    classes: Any


class Boundary(NamedTuple):
    """A note on `AdaptiveAugment`'s real batch: the logit threshold between real and generated."""

    logit: tf.Tensor  # An identity op of 0, whose input `set_boundary` may replace.


def before_activation(outputs: Any, *activations: str) -> Any:
    """Returns the logits that a final activation was applied to, or else `outputs` unchanged.

    Args:
        outputs: A discriminator's output.
        *activations: The types of op to look behind, such as `"Sigmoid"`.
    """
    if not tf.is_symbolic_tensor(outputs):
        return getattr(outputs, "_keras_logits", outputs)  # Keras's activations cache logits there.
    op = outputs.op
    while op.type in _KEEPING_VALUES:
        op = op.inputs[0].op
    if op.type in activations:
        with tf.control_dependencies([outputs]):  # Keeps the network's prints and assertions.
            return tf.reshape(op.inputs[0], tf.shape(outputs))
    if _is_probability(outputs):
        # As in Keras's cross-entropy, the clipping keeps the logits finite.
        p = tf.clip_by_value(tf.cast(outputs, tf.float32), 1e-7, 1 - 1e-7)
        return tf.math.log(p) - tf.math.log1p(-p)
    if op.type == "Softmax":
        raise ValueError(
            "The discriminator ends in a softmax, but this loss needs logits that are high for "
            "real data. End it in `Dense(1)`, with no activation."
        )
    return outputs


def _is_probability(tensor: tf.Tensor) -> bool:
    op = tensor.op
    if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
        function = op.graph._get_function(op.get_attr("f").name)
        body = function_def_to_graph(function.cached_definition)
        return _is_probability(body.outputs[tensor.value_index])
    if op.type in ("ConcatV2", "Pack"):
        return all(_is_probability(x) for x in op.inputs if x.dtype.is_floating)
    return _is_probability(op.inputs[0]) if op.type in _SELECTING else bool(op.type == "Sigmoid")


def are_alike(outputs: Any) -> bool:
    """Whether `outputs` is a list of tensors of one shape, which all count as logits."""
    if not isinstance(outputs, list) or not all(map(tf.is_tensor, outputs)):
        return False
    return all(part.shape.is_compatible_with(outputs[0].shape) for part in outputs)


def are_critics(outputs: Any) -> bool:
    """Whether `outputs` is a list of several critics' logits, each with a last axis of 1."""
    is_list = isinstance(outputs, list) and all(map(tf.is_tensor, outputs))
    return is_list and len(outputs) > 1 and all(map(_has_one_channel, outputs))


def critics_logits(outputs: Any) -> list[tf.Tensor]:
    """Returns the logits of each critic in a discriminator, without class logits or features."""
    first = outputs.source if isinstance(outputs, Heads) else outputs
    parts = list(filter(tf.is_tensor, tf.nest.flatten(first)))
    several = isinstance(first, list) and all(map(_has_one_channel, parts))
    if len(parts) > 1 and not (several or are_alike(first)):
        if isinstance(first, Mapping) or any(_could_be_logits(x, parts[0]) for x in parts[1:]):
            raise TypeError(
                f"The discriminator returns {[tuple(x.shape) for x in parts]}, and it is unclear "
                "which of those are logits. Return several critics' logits as a list, each with "
                "a last axis of 1. Or pick them, as in `model._replace(discriminator_fn=lambda *x: "
                "model.discriminator_fn(*x)[key])`."
            )
        parts = parts[:1]
    return [before_activation(part, "Sigmoid") for part in parts]


def _has_one_channel(tensor: tf.Tensor) -> bool:
    return bool(tensor.shape.rank in (0, 1) or tensor.shape[-1:].is_compatible_with([1]))


def _could_be_logits(later: tf.Tensor, first: tf.Tensor) -> bool:
    flattened_alike = not _has_one_channel(first) and later.shape.rank == first.shape.rank
    return _has_one_channel(later) or flattened_alike


def set_boundary(real: Any, generated: Any, logit: Any = None) -> None:
    """Sets the logit that `AdaptiveAugment` takes as the threshold between real and generated.

    Args:
        real: The logits for real data.
        generated: The logits for generated data.
        logit: The threshold, for a loss under which it is not 0. None puts it midway between the
            two means, for a loss that is invariant to a shift of all logits.
    """
    for boundary in attached(Boundary, real) if tf.is_symbolic_tensor(real) else ():
        middle = (tf.reduce_mean(real) + tf.reduce_mean(generated)) / 2 if logit is None else logit
        value = tf.stop_gradient(tf.reduce_mean(tf.cast(middle, tf.float32)))
        # Skips logits that depend on the augmentation probability's update: that would be a cycle.
        if value.graph is boundary.logit.graph and boundary.logit.op not in upstream(value):
            boundary.logit.op._update_input(0, value)
