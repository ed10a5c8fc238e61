"""Batches and noise as pure functions of a seed and a checkpointed counter."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.checks import check_count
from gantrain._base.graphs import eagerly, per_graph, root_graph
from gantrain._graph.counters import Counters, random_seed
from gantrain._graph.counters import seed as seed


def batches(arrays: Any, batch_size: int, *, seed: int) -> Any:
    """Returns endless shuffled batches of `arrays`, with the same structure and dtypes.

    Each epoch visits every example once, in a new order. A batch that reaches the end of an
    epoch is filled from the next, so all batches are whole and no example is dropped. The
    position moves on when a train op that reads the batch runs.

    Args:
        arrays: An array, or a tuple or dict of arrays with one length. They are read where they
            lie, so a memory-mapped array may be larger than memory.
        batch_size: Examples in a batch, on each replica.
        seed: Picks the order.
    """
    check_count("batch_size", batch_size)
    check_count("seed", seed, minimum=0)
    counters = per_graph(Counters, root_graph())
    arrays = _as_arrays(arrays)
    leaves = tf.nest.flatten(arrays)
    lengths = [len(leaf) if leaf.ndim else 0 for leaf in leaves]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(
            "`arrays` must hold at least one example, and as many in each array, but the shapes "
            f"are {[leaf.shape for leaf in leaves]}. Examples go along the first axis."
        )
    length, replica, replicas = lengths[0], counters.replica, counters.replicas

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> NDArray[np.int64]:
        return np.random.RandomState([*divmod(seed, 2**32), epoch]).permutation(length)

    def gather(count: int) -> list[NDArray[Any]]:
        start = (int(count) * replicas + replica) * batch_size
        stop = start + batch_size
        indices = np.concatenate(
            [
                order(epoch)[max(start - epoch * length, 0) : stop - epoch * length]
                for epoch in range(start // length, (stop - 1) // length + 1)
            ]
        )
        return [leaf[indices] for leaf in leaves]

    dtypes = [tf.as_dtype(leaf.dtype) for leaf in leaves]
    tensors = tf.numpy_function(gather, [counters.new("batches")], dtypes, False, name="batches")
    for tensor, leaf in zip(tensors, leaves, strict=True):
        tensor.set_shape([batch_size, *leaf.shape[1:]])
    return tf.nest.pack_sequence_as(arrays, tensors)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list) and not any(hasattr(item, "shape") for item in value):
        return np.asarray(value)
    if isinstance(value, list):
        raise TypeError(
            "`arrays` is a list of arrays, which could be the examples or the parts of one. "
            "Pass `np.stack(examples)`, or a tuple of parts."
        )
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple):
        parts = map(_as_arrays, value)
        return getattr(value, "_make", tuple)(parts)
    with eagerly():
        return np.asarray(value)


def noise(
    shape: Sequence[Any],
    *,
    seed: int,
    distribution: Literal["normal", "uniform", "categorical"] = "normal",
    categories: int | None = None,
) -> tf.Tensor:
    """Returns noise that is new each time a train op has run.

    Two calls give independent noise, even with one seed.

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
    if isinstance(shape, numbers.Integral):
        raise TypeError(f"`shape` must be a sequence such as [{shape}], not {shape}.")

    counters = per_graph(Counters)
    key = random_seed(1, seed, counters.ordinal(f"noise {seed}"))
    if counters.replicas == 1:
        return samplers[distribution](shape, key)
    # Each replica takes its rows of one draw, so that together they see what one device would.
    rows, *rest = tf.unstack(shape) if tf.is_tensor(shape) else shape
    whole = samplers[distribution]([rows * counters.replicas, *rest], key)
    return tf.split(whole, counters.replicas)[counters.replica]
