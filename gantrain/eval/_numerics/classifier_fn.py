"""Applying a classifier to tensors, one batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import sizes

ClassifierFn = Callable[[Any], Any]


def run_classifier_fn(
    input_tensor: Any,
    classifier_fn: ClassifierFn,
    num_batches: int = 1,
    dtypes: Any = None,
    name: str = "RunClassifierFn",
) -> Any:
    """Applies a function to slices of a batch, one after another, and joins the results.

    Args:
        input_tensor: A tensor `[n, ...]`, or a dict of them, which are sliced alike.
        classifier_fn: A function from a batch to a tensor, or to a nest of them.
        num_batches: How many slices. It need not divide n.
        dtypes: Has no effect. The types are taken from the outputs.
        name: The name scope of the ops.
    """
    check_count("num_batches", num_batches)
    if isinstance(input_tensor, Mapping):
        inputs = {key: tf.convert_to_tensor(value) for key, value in input_tensor.items()}
    else:
        inputs = tf.convert_to_tensor(input_tensor)
    if num_batches == 1:
        with tf.name_scope(name):
            return classifier_fn(inputs)
    first = tf.nest.flatten(inputs)[0]
    size = tf.shape(first)[0] if first.shape.rank is None else sizes(first)[0] or tf.shape(first)[0]

    def batch(index: int) -> Any:
        start, stop = (size * i // num_batches for i in (index, index + 1))
        return tf.nest.map_structure(lambda part: part[start:stop], inputs)

    return sample_and_run_classifier_fn(batch, range(num_batches), classifier_fn, dtypes, name)


def sample_and_run_classifier_fn(
    sample_fn: Callable[[Any], Any],
    sample_inputs: Sequence[Any],
    classifier_fn: ClassifierFn,
    dtypes: Any = None,
    name: str = "SampleAndRunClassifierFn",
) -> Any:
    """Joins `classifier_fn(sample_fn(x))` over each x, with one batch in memory at a time.

    Args:
        sample_fn: A function from one entry of `sample_inputs` to a batch of samples.
        sample_inputs: A list with an entry for each batch.
        classifier_fn: A function from a batch to a tensor, or to a nest of them.
        dtypes: Has no effect. The types are taken from the outputs.
        name: The name scope of the ops.
    """
    if len(sample_inputs) == 0:
        raise ValueError("`sample_inputs` needs one entry for each batch; got none.")
    scope = tf.compat.v1.get_variable_scope()
    outputs: list[Any] = []
    with tf.name_scope(name):
        # Unrolled, since a network cannot create its variables inside a while loop.
        for inputs in sample_inputs:
            reuse = True if outputs else None
            with (
                tf.control_dependencies(tf.nest.flatten(outputs[-1:])),
                tf.compat.v1.variable_scope(scope, reuse=reuse, auxiliary_name_scope=False),
            ):
                output = classifier_fn(sample_fn(inputs))
                outputs.append(tf.nest.map_structure(tf.convert_to_tensor, output))
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *outputs)
