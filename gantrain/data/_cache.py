"""The on-disk cache of decoded images.

An entry is a folder with one file, `pixels`: the raw images, then their *notes* (metadata in JSON),
then the notes' length in 8 bytes.
"""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np

from gantrain._base import cache
from gantrain._base.files import digest
from gantrain.data._image_set import Options, Pixels, reason

_FORMAT = 7  # Increment this whenever the same files would give different pixels or notes.
_DECODERS = "pillow", "pillow-heif", "tifffile", "imagecodecs"

Notes = dict[str, Any]


def cached(
    source: str, content: str, options: Options, write: Callable[[IO[bytes]], Notes]
) -> tuple[Pixels, Notes]:
    """Returns the memory-mapped images of `source`, and their notes.

    If the digest `content` has changed, `write(file)` overwrites the entry, so old versions never
    pile up. `write` returns the notes, which must hold the `"shape"` of the images.
    """
    reading = options.value_range, options.bands, options.frames, options.ignore_splits
    path = options.cache_dir / digest(source, options.size, reading, options.lenient) / "pixels"
    key = digest(_FORMAT, *map(version, _DECODERS), content)

    def write_with_notes(file: IO[bytes]) -> None:
        text = json.dumps({**write(file), "source": source, "key": key}).encode()
        file.write(text + len(text).to_bytes(8))

    try:
        return cache.cached(path, partial(_read, key=key), write_with_notes)
    except OSError as error:
        raise OSError(f"cannot cache {source} in {options.cache_dir}: {reason(error)}") from error


def _read(path: Path, key: str | None = None) -> tuple[Pixels, Notes]:
    with path.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read()))
        notes = json.loads(file.read(end - start))
    if math.prod(notes["shape"]) != start or key not in (None, notes["key"]):
        raise ValueError(f"{path} is damaged or outdated")
    return np.memmap(path, np.uint8, "r", shape=tuple(notes["shape"])), notes


def describe(entry: Path) -> str:
    """Returns a one-line description of a cache entry: its images' count, shape and source."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        images, notes = _read(entry / "pixels")
        count, *shape = images.shape
        return f"{count:,} images of {'x'.join(map(str, shape))} from {notes['source']}"
    return "unfinished, damaged or outdated"
