"""The kernel distance (KID): an unbiased estimate of the squared maximum mean discrepancy (MMD)."""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.eval._features import ClassifierFn, feature_tensors, require, run_classifier_fn
from gantrain.eval._moments import mean_of
from gantrain.eval._statistics import Sets


def kernel_classifier_distance_and_std_from_activations(
    activations1: Any, activations2: Any, max_block_size: int = 1024, dtype: Any = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """E k(x, x') + E k(y, y') - 2 E k(x, y), with k(x, y) = (x·y / width + 1)³, and its error.

    Both sets are cut into the same number of blocks: in order, as in TF-GAN, unless a set is
    sorted, as by class, and is therefore shuffled first. The results are the mean over the pairs
    of blocks and its standard error, which is NaN if there is one pair. The estimate is unbiased,
    and so can be negative. It is computed in float64. Bińkowski et al. 2018.

    Args:
        activations1: The features of one set, `[n1, width]`.
        activations2: The features of the other, `[n2, width]`.
        max_block_size: The most rows in a block.
        dtype: The result's type, by default that of the features.
    """
    if not tf.is_tensor(max_block_size):
        check_count("max_block_size", max_block_size, minimum=2)
    x, y = feature_tensors(2, activations1=activations1, activations2=activations2)
    sizes = tf.stack([tf.shape(x)[0], tf.shape(y)[0]])
    blocks = (tf.reduce_max(sizes) + max_block_size - 1) // max_block_size
    blocks = require(
        blocks,
        tf.reduce_min(sizes) >= 2 * blocks,
        f"`max_block_size` must leave two samples of each set in each block; {max_block_size} "
        "leaves fewer. Raise it, or pass sets of more equal sizes.",
    )
    mean, error = _over_blocks(_unsorted(x, blocks, 0), _unsorted(y, blocks, 1), blocks)
    dtype = x.dtype if dtype is None else dtype
    return tf.cast(mean, dtype), tf.cast(error, dtype)


def kernel_classifier_distance_from_activations(
    activations1: Any, activations2: Any, max_block_size: int = 1024, dtype: Any = None
) -> tf.Tensor:
    """`kernel_classifier_distance_and_std_from_activations` without the standard error.

    Args:
        activations1: The features of one set, `[n1, width]`.
        activations2: The features of the other, `[n2, width]`.
        max_block_size: The most rows in a block.
        dtype: The result's type, by default that of the features.
    """
    return kernel_classifier_distance_and_std_from_activations(
        activations1, activations2, max_block_size, dtype
    )[0]


def kernel_classifier_distance_and_std(
    input_tensor1: Any,
    input_tensor2: Any,
    classifier_fn: ClassifierFn,
    num_batches: int = 1,
    max_block_size: int = 1024,
    dtype: Any = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`kernel_classifier_distance_and_std_from_activations` of `classifier_fn`'s features.

    Args:
        input_tensor1: The first set, `[n1, ...]`, as `classifier_fn` takes it.
        input_tensor2: The second set, `[n2, ...]`.
        classifier_fn: A function from a batch to features `[batch, width]`.
        num_batches: Into how many batches to cut a set, to save memory.
        max_block_size: The most rows in a block.
        dtype: The result's type, by default that of the features.
    """
    x, y = (
        run_classifier_fn(inputs, classifier_fn, num_batches)
        for inputs in (input_tensor1, input_tensor2)
    )
    return kernel_classifier_distance_and_std_from_activations(x, y, max_block_size, dtype)


def kernel_classifier_distance(
    input_tensor1: Any,
    input_tensor2: Any,
    classifier_fn: ClassifierFn,
    num_batches: int = 1,
    max_block_size: int = 1024,
    dtype: Any = None,
) -> tf.Tensor:
    """`kernel_classifier_distance_and_std` without the standard error.

    Args:
        input_tensor1: The first set, `[n1, ...]`, as `classifier_fn` takes it.
        input_tensor2: The second set, `[n2, ...]`.
        classifier_fn: A function from a batch to features `[batch, width]`.
        num_batches: Into how many batches to cut a set, to save memory.
        max_block_size: The most rows in a block.
        dtype: The result's type, by default that of the features.
    """
    return kernel_classifier_distance_and_std(
        input_tensor1, input_tensor2, classifier_fn, num_batches, max_block_size, dtype
    )[0]


def measure(sets: Sets) -> dict[str, Any]:
    both, random = (sets.samples.features, sets.real.features), np.random.RandomState(sets.seed)
    if sets.subsets:
        size = min(sets.subset_size, *map(len, both))
        subsets = (
            (z[random.choice(len(z), size, False)] for z in both) for _ in range(sets.subsets)
        )
        found = [_squared_mmd(*(tf.constant(z, tf.float64) for z in pair)) for pair in subsets]
        return {"kernel_distance": np.mean(found), "kernel_distance_std": np.std(found)}
    # The rows are shuffled, since data sorted by class would put one class in each block. Each
    # block needs two rows of the smaller set, so some rows of the larger set may go unused.
    blocks = min(-(-max(map(len, both)) // 1024), min(map(len, both)) // 2)
    x, y = (tf.constant(z[random.permutation(len(z))[: blocks * 1024][::-1]]) for z in both)
    mean, error = _over_blocks(x, y, blocks)
    return {"kernel_distance": mean} | ({"kernel_distance_std": error} if blocks > 1 else {})


def _unsorted(rows: tf.Tensor, blocks: tf.Tensor, seed: int) -> tf.Tensor:
    """Shuffles the rows if their blocks differ by more than chance, which would bias the estimate.

    In random order, the variance of the block means is the rows' variance divided by the block
    size. Always shuffling would be valid too, but the results would differ from TF-GAN's.
    """
    count = tf.shape(rows)[0]
    means = tf.map_fn(
        lambda index: tf.reduce_mean(_block(rows, index, blocks), 0),
        tf.range(blocks),
        fn_output_signature=tf.float64,
        parallel_iterations=1,
    )
    centre = mean_of(rows)
    of_means = tf.reduce_sum(tf.math.reduce_variance(means, 0))
    of_rows = tf.reduce_sum(mean_of(rows, lambda part: tf.square(part - centre)))
    is_sorted = of_means * tf.cast(count // blocks, tf.float64) > 3 * of_rows
    places = tf.argsort(tf.random.stateless_uniform([count], [seed, 0]))[:, tf.newaxis]
    # Unlike a gather, a scatter has a dense gradient.
    return tf.cond(is_sorted, lambda: tf.tensor_scatter_nd_update(rows, places, rows), lambda: rows)


def _over_blocks(x: tf.Tensor, y: tf.Tensor, blocks: Any) -> tuple[tf.Tensor, tf.Tensor]:
    estimates = tf.map_fn(
        lambda index: _squared_mmd(_block(x, index, blocks), _block(y, index, blocks)),
        tf.range(blocks),
        fn_output_signature=tf.float64,
        parallel_iterations=1,
    )
    mean, variance = tf.nn.moments(estimates, [0])
    return mean, tf.sqrt(variance / tf.cast(blocks - 1, tf.float64))


def _block(rows: tf.Tensor, index: tf.Tensor, blocks: tf.Tensor) -> tf.Tensor:
    """Returns slice `index` of `blocks` nearly equal ones. Longer ones come last, as in TF-GAN."""
    size, longer = tf.shape(rows)[0] // blocks, tf.shape(rows)[0] % blocks
    start, stop = (i * size + tf.maximum(i - (blocks - longer), 0) for i in (index, index + 1))
    return tf.cast(rows[start:stop], tf.float64)


def _squared_mmd(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return _mean_within(x) + _mean_within(y) - 2 * tf.reduce_mean(_kernel(x, y))


def _mean_within(x: tf.Tensor) -> tf.Tensor:
    """Returns the kernel's mean over pairs of different rows."""
    kernel, size = _kernel(x, x), tf.cast(tf.shape(x)[0], x.dtype)
    return (tf.reduce_sum(kernel) - tf.linalg.trace(kernel)) / (size * (size - 1))


def _kernel(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    base = tf.matmul(x, y, transpose_b=True) / tf.cast(tf.shape(x)[1], x.dtype) + 1
    return base * tf.square(base)
