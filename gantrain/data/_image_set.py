"""What `load` takes and returns, and its limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Never

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

MAX_PIXELS = 250_000_000  # In one image. The largest phone cameras take 200 million.
MAX_DECODER_BYTES = 1_300_000_000  # For one image, which keeps all of loading under 1.5 GB.
MAX_FILE_BYTES = 2 * 10**9  # In one image file or array of labels.
MAX_BYTES = 10**12  # In one zip or array, unpacked, and in one result.

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # Height, width.


class ImageSet(NamedTuple):
    """A data set of images, as `load` returns it.

    Attributes:
        images: uint8 `[n, height, width, 1 or 3]`. A read-only `np.memmap` when cached.
        labels: int64 `[n]`, indices into `classes`; `None` if the source has no classes.
        classes: The names of the classes; empty if there are none.
        skipped: A `(name, reason)` pair for each file that could not be read.
        held_out: The source's validation or test images, sized like `images`, or `None`.
    """

    images: Pixels
    labels: NDArray[np.int64] | None
    classes: tuple[str, ...]
    skipped: tuple[tuple[str, str], ...]
    held_out: Pixels | None


class NeedsSizeError(ValueError):
    """The images differ in size or are too large, and no size was given."""


class Options(NamedTuple):
    """The keywords of `load`, checked and with their defaults filled in."""

    size: Size | None
    cache_dir: Path
    progress: bool
    max_side: int | None = None
    # Reads as the first release did, for the runs that it began: labels come from folders alone,
    # every link is followed, run folders are data, no folder is a split, colour profiles are
    # ignored, and HEIC files and images with damaged EXIF are skipped.
    first_rules: bool = False

    def check_sides(self, name: str, height: int, width: int) -> None:
        if self.max_side and max(height, width) > self.max_side:
            raise NeedsSizeError(f"{name} is {height}x{width}; give a size")

    def bar(self, total: int) -> "tqdm[Never]":
        """Returns a progress bar that clears its line, so that an error stands alone."""
        return tqdm(desc="Decoding", total=total, leave=False, disable=not self.progress)


@contextmanager
def naming_memory(name: str) -> Iterator[None]:
    """Gives words to a `MemoryError`, which often has none. The innermost name stays."""
    try:
        yield
    except MemoryError as error:
        if str(error).startswith("out of memory"):
            raise
        raise MemoryError(f"out of memory while reading {name}") from error
    except RuntimeError as error:
        if str(error) != "can't start new thread":  # There was no room for its stack.
            raise
        raise MemoryError(f"out of memory or of threads while reading {name}") from error


def reason(error: BaseException) -> str:
    """Returns what went wrong in one line, without an error number or a path."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())
