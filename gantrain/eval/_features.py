"""Validates the features and logits that metrics take, and computes them batch by batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from gantrain._base.checks import check_count
from gantrain._base.graphs import sizes

Array = NDArray[Any]
ClassifierFn = Callable[[Any], Any]


def feature_arrays(min_rows: int, /, **named: Any) -> list[Array]:
    """Returns the arguments as arrays, checked to be finite and `[n, width]` with equal widths."""
    arrays = {name: np.asarray(value) for name, value in named.items()}
    _check_shapes({name: array.shape for name, array in arrays.items()}, min_rows)
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(_not_finite(name))
    return list(arrays.values())


def feature_tensors(min_rows: int, /, **named: Any) -> list[tf.Tensor]:
    """Like `feature_arrays`, but returns float tensors. In a graph, some checks run as asserts."""
    tensors = {name: as_floats(value) for name, value in named.items()}
    shapes = {
        name: (None, None) if tensor.shape.rank is None else sizes(tensor)
        for name, tensor in tensors.items()
    }
    _check_shapes(shapes, min_rows)
    width = tf.shape(next(iter(tensors.values())))[1]
    checked = []
    for name, tensor in tensors.items():
        tensor = tf.ensure_shape(tensor, [None, None])
        rows, columns = tf.unstack(tf.shape(tensor))
        tensor = require(tensor, rows >= min_rows, _too_few(name, min_rows, "fewer"))
        tensor = require(tensor, tf.equal(columns, width), _mismatch(list(named), "two widths"))
        checked.append(require(tensor, tf.reduce_all(tf.math.is_finite(tensor)), _not_finite(name)))
    return checked


def as_floats(value: Any) -> tf.Tensor:
    """Converts `value` to a tensor, and casts it to float32 unless it is floating point already."""
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float32)


def require(tensor: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """Returns `tensor`, guarded by `condition`: a ValueError if known now, or a graph assertion."""
    known = tf.get_static_value(condition)
    if known is None:
        with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
            return tf.identity(tensor)
    if not known:
        raise ValueError(message)
    return tensor


def _check_shapes(shapes: dict[str, tuple[int | None, ...]], min_rows: int) -> None:
    for name, shape in shapes.items():
        if len(shape) != 2 or shape[1] == 0:
            raise ValueError(
                f"`{name}` must have shape [samples, width]; got {list(shape)}. "
                "Flatten each sample, or pass it through a feature extractor."
            )
        if shape[0] is not None and shape[0] < min_rows:
            raise ValueError(_too_few(name, min_rows, shape[0]))
    widths = [shape[1] for shape in shapes.values() if shape[1] is not None]
    if len(set(widths)) > 1:
        raise ValueError(_mismatch(list(shapes), " and ".join(map(str, widths))))


def _too_few(name: str, needed: int, given: object) -> str:
    return f"`{name}` needs at least {needed} sample(s); got {given}. Pass more samples."


def _mismatch(names: list[str], given: str) -> str:
    listed = " and ".join(f"`{name}`" for name in names)
    return f"{listed} must have the same width; got {given}. Use one extractor for all of them."


def _not_finite(name: str) -> str:
    return (
        f"`{name}` must be finite; got NaN or infinity. "
        "Check whether the generator has diverged or the extractor overflows."
    )


def slices(count: int, batch_size: int, label: str | None = None) -> Iterator[slice]:
    """Yields slices that cover `count` rows. With a `label`, shows progress after a second."""
    with tqdm(
        desc=label, total=count, unit=" samples", disable=label is None, delay=1, leave=False
    ) as bar:
        for start in range(0, count, batch_size):
            stop = min(start + batch_size, count)
            yield slice(start, stop)
            bar.update(stop - start)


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
