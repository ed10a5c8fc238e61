"""What `load` takes and returns, and its limits."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Never

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from gantrain._base.files import digest

MAX_PIXELS = 250_000_000  # In one image. The largest phone cameras take 200 million.
MAX_IMAGE_BYTES = 10**9  # In one decoded image. Converting it needs up to four times as much.
MAX_BYTES = 10**12  # In one zip or array, unpacked.

# The keywords of `load` that say how a source is to be read.
READING_OPTIONS = "value_range", "bands", "frames", "labels_from", "ignore_splits"

Pixels = NDArray[np.uint8]
Skipped = tuple[tuple[str, str], ...]


class ImageSet(NamedTuple):
    """A data set of images, as `load` returns it.

    Attributes:
        images: uint8 `[n, height, width, 1 or 3]`. A read-only `np.memmap` when cached.
        labels: int64 `[n]`, indices into `classes`; `None` if the source has no classes.
        classes: The names of the classes; empty if there are none.
        skipped: A `(name, reason)` pair for each part of the source that was not loaded.
        held_out: The source's validation or test images, sized like `images`, or `None`.
    """

    images: Pixels
    labels: NDArray[np.int64] | None
    classes: tuple[str, ...]
    skipped: Skipped
    held_out: Pixels | None


class Loaded(NamedTuple):
    """A data set, with `ids`: a hash of each image's source bytes, whatever the decoder or size."""

    data: ImageSet
    ids: NDArray[np.uint64]
    held_out_ids: NDArray[np.uint64]
    digest: str  # A hash of the ids and the labels.
    deep_scale: Sequence[float] | None = None  # Stored black and white; None for 8-bit data.


def identified(data: ImageSet, ids: NDArray[np.uint64]) -> Loaded:
    """Attaches `ids` to `data`. The training images' ids come first, then the held-out images'."""
    parts = ids[: len(data.images)], ids[len(data.images) :]
    labels = None if data.labels is None else np.asarray(data.labels, np.int64)
    return Loaded(data, *parts, f"3:{digest(*parts, labels)}")


def in_memory(data: ImageSet) -> Loaded:
    """Returns `data` with ids hashed from its pixels, for images that have no source file."""
    parts = [part for part in (data.images, data.held_out) if part is not None]
    return identified(data, hashes(image for part in parts for image in part))


def hashes(contents: Iterable[bytes | NDArray[Any]]) -> NDArray[np.uint64]:
    """Returns the first 64 bits of each item's SHA-256."""
    buffers = (
        x if isinstance(x, bytes) else np.ascontiguousarray(x).view(np.uint8).data for x in contents
    )
    return np.frombuffer(b"".join(hashlib.sha256(x).digest()[:8] for x in buffers), "<u8")


class NeedsSizeError(ValueError):
    """The images differ in size or are too large, and no size was given."""


class RefusalError(ValueError):
    """A valid file needs an option or a conversion. The load fails instead of skipping the file."""


class Options(NamedTuple):
    """The keywords of `load`, checked and with their defaults filled in."""

    size: tuple[int, int] | None  # Height, width.
    cache_dir: Path
    progress: bool = False
    max_side: int | None = None  # Larger images are refused before they fill the cache.
    value_range: tuple[float, float] | None = None
    bands: Sequence[int] | None = None
    frames: str | None = None
    labels_from: str | None = None
    ignore_splits: bool = False
    half: int | None = None  # 0 for the left half of each picture, and 1 for the right.
    # Only `_store/migrations.py` sets these two, to reload the data of earlier releases' runs.
    lenient: bool = False  # Whether to guess, as those releases did, where `load` raises.
    leave_out: Callable[[list[str]], set[str]] | None = None  # Replaces `own_outputs`.

    def check_sides(self, name: str, height: int, width: int) -> None:
        if self.max_side and max(height, width) > self.max_side:
            raise NeedsSizeError(f"{name} is {height}x{width}; give a size")

    def bar(self, total: int) -> "tqdm[Never]":
        """Returns a progress bar that clears its line, so that an error stands alone."""
        return tqdm(desc="Decoding", total=total, leave=False, disable=not self.progress)


def check_image_size(height: int, width: int, stored_bytes: int, most: int = MAX_PIXELS) -> None:
    """Raises if an image would take over 4 GB to load. Very long sides cost extra memory too."""
    if height * width > most or stored_bytes > MAX_IMAGE_BYTES or max(height, width) > 10**6:
        raise ValueError(
            f"{height}x{width} is over the limit of {most:,} pixels, 1 GB, or a million pixels a "
            "side for such an image"
        )


def reason(error: BaseException) -> str:
    """Returns what went wrong in one line, without an error number or a path."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())


class Rows:
    """A lazy `array[rows]`. Rows are read only when indexed, as they may not all fit in memory."""

    def __init__(self, array: NDArray[Any], rows: NDArray[Any], labels: Any = None) -> None:
        self._array, self._rows = array, rows
        self.labels = None if labels is None else labels[rows]
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._array[self._rows[index]])
