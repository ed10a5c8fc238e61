"""Which stored values are black and white, and which stored channels are the picture."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain.data._image_set import Options, Pixels, RefusalError

Range = tuple[float, float]  # The values of black and white.
BYTES: Range = (0, 255)
_SLACK = 1e-3  # For rounding in floats.


class Measured(NamedTuple):
    dtype: np.dtype[Any]
    extremes: NDArray[np.float64]  # Each image's lowest, highest, and highest apart from alpha.


def picked_bands(count: int, options: Options, may_have_alpha: bool = True) -> list[int]:
    """Returns which of `count` stored channels to load."""
    if options.bands and max(options.bands) >= count:
        raise RefusalError(f"it has {count} bands, so `bands` must be from 0 to {count - 1}")
    if not options.bands and count not in ((1, 2, 3, 4) if may_have_alpha else (1, 3)):
        raise RefusalError(
            f"it has {count} bands, but an image has 1 or 3 channels; set `bands` to those to "
            f"load, such as {'0,1,2' if count > 3 else '0'}"
        )
    return list(options.bands or range(count))


def measure(images: NDArray[Any], options: Options, may_have_alpha: bool = True) -> Measured:
    """Takes the extremes of the bands to load, in `[n, height, width, bands]`."""
    bands = picked_bands(images.shape[3], options, may_have_alpha)
    lows = np.array([images[..., band].min(axis=(1, 2)) for band in bands], float)
    highs = np.array([images[..., band].max(axis=(1, 2)) for band in bands], float)
    colours = highs[: 1 if len(bands) < 3 else 3]
    return Measured(images.dtype, np.column_stack([lows.min(0), highs.max(0), colours.max(0)]))


def kind(dtype: Any) -> str:
    """The types of one kind share one scale in a source."""
    dtype = np.dtype(dtype)
    if dtype.kind == "u" and dtype.itemsize == 2:
        return "16-bit"
    return {"f": "float", "b": "boolean"}.get(dtype.kind, "integer")


def find_ranges(source: str, measured: Iterable[Measured], options: Options) -> dict[str, Range]:
    """Returns black and white for each `kind`, given the extremes of all a source's images."""
    rows, types = defaultdict(list), dict[str, Any]()
    for dtype, found in measured:
        rows[kind(dtype)].append(found)
        types.setdefault(kind(dtype), dtype)
    try:
        return {key: _range(types[key], np.concatenate(rows[key]), options) for key in rows}
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _range(dtype: np.dtype[Any], measured: NDArray[np.float64], options: Options) -> Range:
    """The values must fill a good part of a scale to be taken for it, or they would load black."""
    lows, highs, peaks = measured.T
    low, high = lows.min(), highs.max()
    if np.isnan(high):
        raise ValueError("some of its values are NaN; replace them, as `np.nan_to_num` does")
    if options.value_range:
        return options.value_range
    strict, is_float = not options.lenient, dtype.kind == "f"
    fix = "set `value_range` to the values of black and white"
    if low >= -_SLACK and high <= 1 + _SLACK and not (strict and 0 < high < 1 / 32):
        return 0, 1
    if is_float and -1 - _SLACK <= low < -0.5 and high <= 1 + _SLACK:
        return -1, 1
    if is_float and strict and high >= 32 and ((lows < highs) & (highs <= 1 + _SLACK)).any():
        raise ValueError(
            f"some images stay under 1 and others reach {high:g}; scale them alike, or {fix}"
        )
    is_bright = high >= 32 or dtype == np.uint8 or not (strict or is_float)
    if low >= -_SLACK and high <= 255 + _SLACK and is_bright:
        return BYTES
    if kind(dtype) == "16-bit" and high > 255:
        # The median, since one hot pixel says nothing of the depth.
        if strict and peaks.any() and (peak := int(np.median(peaks[peaks > 0]))) < 2**14:
            bits = max(peak.bit_length() + peak.bit_length() % 2, 8)
            raise ValueError(
                f"its 16-bit images would load nearly black, since half stay under {peak + 1:,}; "
                f"{fix}: 0,{2**bits - 1} if they have {bits} bits, or 0,65535 if they are dark"
            )
        return 0, 65535
    raise ValueError(
        f"{dtype.name} values run from {low:g} to {high:g}, which fills none of the usual scales "
        f"([0, 1], [-1, 1], [0, 255] and 16 bits); {fix}"
    )


def to_8_bits(values: NDArray[Any], scale: Range) -> Pixels:
    """Scales `[..., channels]`. A channel of transparency in bytes has its own scale already."""
    if values.dtype == np.uint8 and scale == BYTES:
        return values
    black, white = scale
    scaled = (values.astype(np.float64).clip(black, white) - black) * (255 / (white - black))
    pixels: Pixels = scaled.round().astype(np.uint8)
    if values.dtype == np.uint8 and values.shape[-1] in (2, 4) and values[..., -1].max() > 1:
        pixels[..., -1] = values[..., -1]
    return pixels
