"""Data that can be read in batches: an array, or the output of a generator."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.eval._extraction.pixels import PixelRange, as_range
from gantrain.eval._numerics.checks import Array

DEFAULT_SAMPLES = 10_000


class Source(NamedTuple):
    """Rows, their pixel range, and for messages the arguments that gave these two."""

    size: int
    rows: Callable[[slice], Any]
    pixel_range: PixelRange | None
    name: str
    option: str

    def read(self, rows: slice) -> Array:
        batch = np.asarray(self.rows(rows))
        expected = len(range(self.size)[rows])
        if batch.dtype.kind in "OSU" or batch.shape[:1] != (expected,):
            raise ValueError(
                f"`{self.name}` must give one numeric array with a row for each of the {expected} "
                f"samples asked for; got {batch.dtype} {list(batch.shape)}."
            )
        if not np.isfinite(batch).all():
            raise ValueError(
                f"`{self.name}` must be finite; got NaN or infinity. Check the data, or whether "
                "the generator has diverged."
            )
        return batch

    def first(self) -> Array:
        """Enough rows to show their shape and type."""
        return self.read(slice(0, 2))


def from_array(data: Any, pixel_range: Any, name: str, option: str = "pixel_range") -> Source:
    """`data` is only ever sliced, so it may be a memory map larger than memory."""
    if isinstance(data, list):
        data = np.asarray(data)
    if not len(getattr(data, "shape", ())) or len(data) == 0:
        raise ValueError(
            f"`{name}` must be an array with a row for each sample, and at least one; got "
            f"{type(data).__name__} {list(getattr(data, 'shape', ()))}. Stack batches into one "
            "array, and leave out the labels."
        )
    return Source(len(data), lambda rows: data[rows], as_range(option, pixel_range), name, option)


def from_generator(
    generator: Any,
    pixel_range: Any,
    inputs: Any,
    noise_shape: Sequence[int] | None,
    count: int | None,
    seed: int,
) -> Source:
    if inputs is None:
        count = DEFAULT_SAMPLES if count is None else count
        check_count("num_samples", count)
        shape = _noise_shape(generator) if noise_shape is None else np.atleast_1d(noise_shape)
        # Drawn at once, so that the samples do not depend on the batch size.
        inputs = np.random.RandomState(seed).standard_normal((count, *shape)).astype(np.float32)
    elif noise_shape is not None or count is not None:
        raise ValueError(
            "`inputs` already sets the noise and the number of samples; got `noise_shape` or "
            "`num_samples` too. Leave those out."
        )
    shapes = [np.shape(part) for part in tf.nest.flatten(inputs)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(
            "`inputs` must be an array, or a list or dict of arrays, each with a row for each "
            f"sample; got shapes {shapes[:5]}."
        )
    generate = in_inference_mode(generator)

    def rows(rows: slice) -> Any:
        return generate(tf.nest.map_structure(lambda x: tf.convert_to_tensor(x[rows]), inputs))

    return Source(
        shapes[0][0], rows, as_range("pixel_range", pixel_range), "samples", "pixel_range"
    )


def in_inference_mode(network: Any) -> Any:
    if isinstance(network, keras.Layer):
        return lambda inputs: network(inputs, training=False)
    return network


def _noise_shape(generator: Any) -> Sequence[int]:
    shape = getattr(generator, "input_shape", None)
    if not isinstance(shape, tuple) or not all(isinstance(size, int) for size in shape[1:]):
        raise ValueError(
            "A generator needs `noise_shape`, the shape of one sample's noise, or `inputs`, "
            f"unless it is a Keras model with one input of a known shape; got {generator!r}."
        )
    return shape[1:]
