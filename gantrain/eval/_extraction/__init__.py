"""Passing an array, or a generator's output, through an extractor, batch by batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.images import to_uint8
from gantrain.eval._features import Array, feature_arrays, slices
from gantrain.networks._layers import fresh_noise

PixelRange = tuple[float, float]
DEFAULT_SAMPLES = 10_000


def as_range(name: str, value: Any) -> PixelRange | None:
    if value is None:
        return None
    if np.shape(value) != (2,) or not -np.inf < value[0] < value[1] < np.inf:
        raise ValueError(f"`{name}` must be (black, white), such as (-1, 1); got {value!r}.")
    return float(value[0]), float(value[1])


def to_levels(images: Array, declared: PixelRange, name: str, option: str) -> Array:
    """Quantizes images from their `declared` range to float32 whole numbers from 0 to 255."""
    black, white = declared
    low, high = float(images.min()), float(images.max())
    found = f"`{name}` has values from {low:.4g} to {high:.4g}, and `{option}` is {declared}."
    # Resizing and half precision overshoot a little.
    slack = 0.01 * (white - black)
    if low < black - slack or high > white + slack:
        raise ValueError(
            f"Pixels must lie in their declared range; {found} Declare the true range, or clip "
            "the output of a generator that has no bound."
        )
    return to_uint8(images, declared).astype(np.float32)


def fit(levels: Array, size: tuple[int, int] | None, channels: int | None, name: str) -> Array:
    """Resizes images to `size` without cropping, and repeats a grey channel `channels` times."""
    if size is None and channels is None:
        return levels
    images = levels[..., np.newaxis] if levels.ndim == 3 else levels
    if images.ndim != 4 or (channels and images.shape[-1] not in (1, channels)):
        allowed = " or ".join(map(str, sorted({1, channels}))) if channels else "channels"
        raise ValueError(
            f"`{name}` must be images [n, height, width, {allowed}] for this extractor; got a "
            f"batch of shape {list(levels.shape)}. Convert them, or choose another extractor."
        )
    if size and images.shape[1:3] != size:
        images = tf.image.resize(images, size, "bicubic", antialias=True).numpy().clip(0, 255)
    return images.repeat(channels // images.shape[-1], axis=-1) if channels else images


class Source(NamedTuple):
    """Data that is read in slices. Errors name its argument `name`, and its range's `option`."""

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
        """Returns the first two rows, to inspect their shape and dtype."""
        return self.read(slice(0, 2))


def from_array(data: Any, pixel_range: Any, name: str, option: str = "pixel_range") -> Source:
    """Wraps an array. It is only ever sliced, so it may be a memory map larger than memory."""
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
        with fresh_noise(generator, [seed, rows.start or 0]):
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


class Features(NamedTuple):
    """Features `[n, width]`, and logits `[n, classes]` if the extractor is a classifier."""

    features: Array
    logits: Array | None = None


def extract(extractor: Any, source: Source, batch_size: int, progress: bool) -> Features:
    outputs: list[Array] = []
    for rows in slices(source.size, batch_size, f"Features ({source.name})" if progress else None):
        batch = source.read(rows)
        parts = apply(extractor, source, batch)
        if not outputs:
            outputs = [np.empty((source.size, part.shape[1]), part.dtype) for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[rows] = part
    return Features(*outputs)


def apply(extractor: Any, source: Source, batch: Array) -> list[Array]:
    """Returns the features of one batch from `source`, and its logits if there are any."""
    declared = declared_range(extractor, source, batch)
    if declared and extractor.pixel_range:
        levels = to_levels(batch, declared, source.name, source.option)
        levels = fit(levels, extractor.image_size, extractor.channels, source.name)
        black, white = extractor.pixel_range
        batch = levels * ((white - black) / 255) + black
    # Raw values skip the cast: float32 would blur a column of large numbers, such as dates.
    inputs = batch if extractor.network is unchanged else tf.constant(batch.astype(np.float32))
    parts = []
    for output in _features_and_logits(in_inference_mode(extractor.network)(inputs)):
        part = np.asarray(output)
        if part.shape[:1] != batch.shape[:1]:
            raise ValueError(
                f"The extractor must return a row for each of the {len(batch)} samples in a "
                f'batch, or a dict with "features" and "logits"; got shape {list(part.shape)}.'
            )
        part = part.reshape(len(batch), -1).astype(np.promote_types(part.dtype, np.float32))
        parts += feature_arrays(1, **{f"{extractor.name}({source.name})": part})
    return parts


def declared_range(extractor: Any, source: Source, batch: Array) -> PixelRange | None:
    """Returns the source's pixel range, or None if the extractor takes values as they are."""
    if extractor.pixel_range is None:
        if source.pixel_range is not None:
            raise ValueError(
                f"`{source.option}` needs an extractor with a pixel range to convert to; "
                f"{extractor.name} has none. Use `Extractor(network, pixel_range=...)` or "
                f"`Extractor.raw(pixel_range=...)`, or leave `{source.option}` out."
            )
        return None
    if source.pixel_range is None and batch.dtype != np.uint8:
        raise ValueError(
            f"`{source.name}` is {batch.dtype}, so its pixel range must be declared; got no "
            f"`{source.option}`. Pass (-1, 1), (0, 1) or (0, 255), whichever is black to white."
        )
    return source.pixel_range or (0.0, 255.0)


def checked_range(extractor: Any, source: Source, batch_size: int) -> PixelRange | None:
    """Returns `declared_range`, but raises if the whole set clearly lies in (0, 1) instead.

    (0, 1) is inside both (-1, 1) and (0, 255), so the check in `to_levels` would miss the mistake.
    """
    check_count("batch_size", batch_size)
    first = source.first()
    declared = declared_range(extractor, source, first)
    if declared in (None, (0, 1)) or (source.pixel_range and first.dtype == np.uint8):
        return declared
    low, high = np.inf, -np.inf
    for rows in slices(source.size, batch_size):
        batch = source.read(rows)
        low, high = min(low, float(batch.min())), max(high, float(batch.max()))
        if low < 0 or high > 1:
            return declared
    if high - low < 0.5:  # An untrained or collapsed generator draws such flat images.
        return declared
    raise ValueError(
        f"All pixels of `{source.name}` lie in (0, 1), but its range is taken to be {declared}. "
        f"Pass `{source.option}=(0, 1)`. If the images really have so little contrast, pass them "
        f"as uint8 with `{source.option}=(0, 255)`."
    )


def require_eager() -> None:
    if not tf.executing_eagerly():
        raise RuntimeError(
            "Scoring and feature extraction run eagerly; this call is inside a graph. Move it "
            "out, or into `gantrain.hooks.every`."
        )


def unchanged(batch: Any) -> Any:
    return batch


def _features_and_logits(output: Any) -> list[Any]:
    if isinstance(output, Mapping) and "features" in output:
        return [output[key] for key in ("features", "logits") if key in output]
    # A SavedModel's signature wraps even a single output in a dict.
    parts: list[Any] = tf.nest.flatten(output)
    if len(parts) != 1:
        found = list(output) if isinstance(output, Mapping) else f"{len(parts)} outputs"
        raise ValueError(
            'The extractor must return one tensor, or a dict with "features" and optionally '
            f'"logits"; got {found}. Wrap it in a function that picks and names them.'
        )
    return parts
