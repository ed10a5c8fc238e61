"""Batches from a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import eagerly, per_graph, root_graph, v1
from gantrain._graph.counters import Counters
from gantrain._graph.workers import Workers


class _Elements(dict[int, list[Any]]):
    """For each data set, one element for every replica."""


def from_dataset(dataset: tf.data.Dataset) -> Any:
    """Returns the next element of a batched data set, made eagerly or inside the graph.

    Training stops when it ends. A resumed run first reads past the elements that the run has
    had, or starts a new pass if none is left. Replicas take its elements in turn, and stop together
    when one would get none.

    Args:
        dataset: A `tf.data.Dataset` of batches. The result has the structure of its elements.
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"`dataset` must be a tf.data.Dataset, not {type(dataset).__name__}.")
    counters, elements = per_graph(Counters, root_graph()), per_graph(_Elements)
    key = counters.ordinal("dataset")
    if key not in elements:
        iterator = v1.data.make_initializable_iterator(_in_graph(dataset))
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
        elements[key] = _take(iterator, counters.replicas)
    return elements[key][counters.replica]


def _in_graph(dataset: tf.data.Dataset) -> tf.data.Dataset:
    if tf.is_symbolic_tensor(dataset._variant_tensor):
        return dataset

    # An eager data set cannot move into a graph, since its shuffle seeds are eager resources.
    def elements() -> Iterator[Any]:
        with eagerly():
            iterator = dataset.as_numpy_iterator()
        while True:
            with eagerly():
                element = next(iterator, None)
            if element is None:
                return
            yield element

    return tf.data.Dataset.from_generator(elements, output_signature=dataset.element_spec)


def _take(iterator: Any, count: int) -> list[Any]:
    if count == 1:
        return [iterator.get_next()]
    optionals, present = [], tf.constant(True)
    for _ in range(count):
        with tf.control_dependencies([present]):
            optionals.append(iterator.get_next_as_optional())
        present = optionals[-1].has_value()
    ended = per_graph(Workers).any_in_graph(~present)
    with tf.control_dependencies([tf.numpy_function(_stop_if, [ended], tf.bool)]):
        return [optional.get_value() for optional in optionals]


def _stop_if(ended: bool) -> bool:
    if ended:
        raise StopIteration  # TensorFlow turns this into its OutOfRangeError.
    return ended
