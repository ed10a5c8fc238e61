"""Passing data through an extractor, batch by batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain.eval._extraction.pixels import PixelRange, fit, to_levels
from gantrain.eval._extraction.sources import Source, in_inference_mode
from gantrain.eval._numerics.checks import Array, feature_arrays
from gantrain.eval._numerics.progress import batches


class Features(NamedTuple):
    """Features `[n, width]`, and logits `[n, classes]` if the extractor is a classifier."""

    features: Array
    logits: Array | None = None


def extract(extractor: Any, source: Source, batch_size: int, progress: bool) -> Features:
    outputs: list[Array] = []
    for rows in batches(source.size, batch_size, f"Features ({source.name})" if progress else None):
        batch = source.read(rows)
        parts = apply(extractor, source, batch)
        if not outputs:
            outputs = [np.empty((source.size, part.shape[1]), part.dtype) for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[rows] = part
    return Features(*outputs)


def apply(extractor: Any, source: Source, batch: Array) -> list[Array]:
    """The features of one batch from `source`, and its logits if there are any."""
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
    """The range of the source's pixels, or None if the extractor takes values as they are."""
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
    """`declared_range` for a whole set, which is refused if its pixels clearly lie in (0, 1).

    That range is inside both other usual ones, so the check of each batch would let it pass.
    """
    check_count("batch_size", batch_size)
    first = source.first()
    declared = declared_range(extractor, source, first)
    if declared in (None, (0, 1)) or (source.pixel_range and first.dtype == np.uint8):
        return declared
    low, high = np.inf, -np.inf
    for rows in batches(source.size, batch_size):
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
