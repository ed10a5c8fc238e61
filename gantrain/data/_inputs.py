"""Batches and noise whose sequences continue exactly when a run resumes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.checks import check_count
from gantrain._base.graphs import Failures, eagerly, per_graph, root_graph, v1
from gantrain._graph.counters import Counters, random_seed
from gantrain._graph.counters import seed as seed
from gantrain._graph.workers import Workers
from gantrain.data._image_set import Rows
from gantrain.data._sources import Reader, is_source, map_parts, plain_array


def batches(
    arrays: Any,
    batch_size: int,
    *,
    seed: int,
    fn: Callable[[Any, int], Any] | None = None,
    threads: int = 32,
) -> Any:
    """Returns endless shuffled batches, with the structure and dtypes of an example.

    Each epoch visits every example once, in a new order. A batch that reaches the end of an
    epoch is filled from the next, so all batches are whole and no example is dropped. The
    position moves on when a train op that reads the batch runs.

    Args:
        arrays: An array, anything else with `__len__` and `__getitem__`, or a tuple or dict of
            those with equal lengths. They are read in place, and may be larger than memory.
        batch_size: Examples in a batch, per replica (device).
        seed: Picks the order, and the seeds of `fn`.
        fn: Called as `fn(example, seed)`, it returns the arrays to use in its place. That seed is
            a whole number below 2³², which is new on each visit, and the same after a resume.
        threads: How many threads read examples and call `fn` ahead of training. Give 1 for a source
            that is not thread-safe. Plain arrays without an `fn` use no threads.
    """
    check_count("batch_size", batch_size)
    check_count("seed", seed, minimum=0)
    counters, failures = per_graph(Counters, root_graph()), per_graph(Failures)
    leaves: list[Any] = []
    arrays = map_parts(lambda part: _readable(part, fn is not None), arrays)
    map_parts(leaves.append, arrays)
    shapes = [
        getattr(leaf, "shape", None) if not is_source(leaf) else (len(leaf),) for leaf in leaves
    ]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "`arrays` must hold at least one example, and as many in each array, but the shapes "
            f"are {shapes}. Examples go along the first axis."
        )
    (length,), replica, replicas = lengths, counters.replica, counters.replicas

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> NDArray[np.int64]:
        return np.random.RandomState([*divmod(seed, 2**32), epoch]).permutation(length)

    def places(count: int) -> tuple[NDArray[np.int64], range]:
        start = (count * replicas + replica) * batch_size
        stop = start + batch_size
        rows = [
            order(epoch)[max(start - epoch * length, 0) : stop - epoch * length]
            for epoch in range(start // length, (stop - 1) // length + 1)
        ]
        return np.concatenate(rows), range(start, stop)

    reader = None
    if fn or any(map(is_source, leaves)):
        reader = Reader(
            arrays, fn, np.random.SeedSequence(seed).generate_state(1).item(), threads, places
        )
        arrays = map_parts(lambda part: part[None], reader.first)
    leaves = tf.nest.flatten(arrays)

    def gather(count: Any) -> list[NDArray[Any]]:
        with failures.passing_through_session(Exception):
            if reader:
                return reader.batch(int(count))
            rows, _ = places(int(count))
            return [leaf[rows] for leaf in leaves]

    dtypes = [tf.as_dtype(leaf.dtype) for leaf in leaves]
    tensors = tf.numpy_function(gather, [counters.new("batches")], dtypes, False, name="batches")
    for tensor, leaf in zip(tensors, leaves, strict=True):
        tensor.set_shape([batch_size, *leaf.shape[1:]])
    return tf.nest.pack_sequence_as(arrays, tensors)


def _readable(value: Any, has_fn: bool) -> Any:
    if isinstance(value, list) and not has_fn and any(hasattr(item, "shape") for item in value):
        raise TypeError(
            "`arrays` is a list of arrays, which could be the examples or the parts of one. "
            "Pass `np.stack(examples)`, or a tuple of parts."
        )
    if isinstance(value, tf.data.Dataset):
        raise TypeError("A tf.data.Dataset has no examples by number. Use `data.from_dataset`.")
    with eagerly():
        if isinstance(value, list) and not has_fn:
            with contextlib.suppress(ValueError):
                return plain_array(array) if (array := np.asarray(value)).dtype != object else value
        if is_source(value) or isinstance(value, Rows):
            return value
        return np.asanyarray(value) if has_fn else plain_array(value)


def noise(
    shape: Sequence[Any],
    *,
    seed: int,
    distribution: Literal["normal", "uniform", "categorical"] = "normal",
    categories: int | None = None,
) -> tf.Tensor:
    """Returns noise that is new each time a train op has run.

    Two calls give independent noise, even with the same seed. Outside a graph, the result is the
    noise of the first step.

    Args:
        shape: The shape on each replica, batch first.
        seed: Picks the sequence.
        distribution: Standard `"normal"` or `"uniform"` on [-1, 1), both float32, or
            `"categorical"`: equally likely int32 labels below `categories`.
        categories: How many labels a categorical distribution has.
    """
    check_count("seed", seed, minimum=0)
    samplers = {
        "normal": tf.random.stateless_normal,
        "uniform": functools.partial(tf.random.stateless_uniform, minval=-1, maxval=1),
        "categorical": functools.partial(
            tf.random.stateless_uniform, minval=0, maxval=categories, dtype=tf.int32
        ),
    }
    if distribution not in samplers:
        raise ValueError(f"`distribution` must be one of {list(samplers)}, not {distribution!r}.")
    if distribution == "categorical":
        check_count("categories", categories)
    elif categories is not None:
        raise ValueError('`categories` needs `distribution="categorical"`.')

    counters = per_graph(Counters)
    key = random_seed(1, seed, counters.ordinal(f"noise {seed}"))
    if counters.replicas == 1:
        return samplers[distribution](shape, key)
    # Each replica takes its rows of one draw, so that together they see what one device would.
    rows, *rest = tf.unstack(shape) if tf.is_tensor(shape) else shape
    whole = samplers[distribution]([rows * counters.replicas, *rest], key)
    return tf.split(whole, counters.replicas)[counters.replica]


class _Elements(dict[int, list[Any]]):
    """For each data set, one element for every replica."""


def from_dataset(dataset: tf.data.Dataset) -> Any:
    """Returns the next element of a batched data set, made eagerly or inside the graph.

    Training stops when the data set ends. A resumed run skips the elements that it has already
    used, or starts a new epoch if none is left. Replicas take elements in turn, and all stop when
    one would get none.

    Args:
        dataset: A `tf.data.Dataset` of batches. The result has the structure of its elements.
    """
    counters, elements = per_graph(Counters, root_graph()), per_graph(_Elements)
    key = counters.ordinal("dataset")
    if key not in elements:
        iterator = v1.data.make_initializable_iterator(_in_graph(dataset, counters))
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
        elements[key] = _take(iterator, counters.replicas)
    return elements[key][counters.replica]


def _in_graph(dataset: tf.data.Dataset, counters: Counters) -> tf.data.Dataset:
    if tf.is_symbolic_tensor(dataset._variant_tensor):
        return dataset

    # An eager data set cannot move into a graph, since its shuffle seeds are eager resources.
    def elements() -> Iterator[Any]:
        with eagerly():
            for _ in range(counters.passes + 1):  # Each iterator has the next shuffled order.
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
