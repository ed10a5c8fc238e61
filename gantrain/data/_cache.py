"""Decoded images on disk.

An entry is a folder with one file, `pixels`: the raw images, then notes on them in JSON, then the
notes' length in 8 bytes. It appears by a rename, so a process can be killed at any point.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from gantrain._base.files import digest, replacing
from gantrain.data._image_set import Options, Pixels, reason

ENTRY = re.compile(r"[0-9a-f]{16}")
FILES = re.compile(r"lock|(\.partial\.)?pixels|notes\.json")  # All that an entry ever held.
_FORMAT = 7  # Goes up whenever the same files would give other pixels or notes.
_DECODERS = "pillow", "pillow-heif", "tifffile", "imagecodecs"

Notes = dict[str, Any]


def cached(
    source: str, content: str, options: Options, write: Callable[[IO[bytes]], Notes]
) -> tuple[Pixels, Notes]:
    """Returns the images of `source`, mapped from disk, and the notes on them.

    If the digest `content` differs from the entry's, `write(file)` replaces it, so old versions
    never pile up. `write` returns the notes, which must hold the `"shape"` of the images.
    """
    reading = options.value_range, options.bands, options.frames, options.ignore_splits
    path = options.cache_dir / digest(source, options.size, reading, options.lenient) / "pixels"
    key = digest(_FORMAT, *map(version, _DECODERS), content)
    # Reading takes no lock, so that a cache which cannot be written still serves what it has.
    if (found := _read(path)) and found[1]["key"] == key:
        return found
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("lock")):
            if (found := _read(path)) and found[1]["key"] == key:  # Another process wrote it.
                return found
            path.unlink(missing_ok=True)  # This makes room. A job that has it mapped keeps it.
            with replacing(path) as partial, partial.open("wb") as file:
                notes = {**write(file), "source": source, "key": key}
                text = json.dumps(notes).encode()
                file.write(text + len(text).to_bytes(8))
            return np.memmap(path, np.uint8, "r", shape=tuple(notes["shape"])), notes
    except OSError as error:
        raise OSError(f"cannot cache {source} in {options.cache_dir}: {reason(error)}") from error


def _read(path: Path) -> tuple[Pixels, Notes] | None:
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read()))
        notes = json.loads(file.read(end - start))
        images = np.memmap(file, np.uint8, "r", shape=tuple(notes["shape"]))
        if images.nbytes == start and {"key", "source"} <= notes.keys():
            return images, notes
    return None


def describe(entry: Path) -> str:
    """Says what an entry holds and where that came from."""
    if not (found := _read(entry / "pixels")):
        return "unfinished, damaged or outdated"
    count, *shape = found[0].shape
    return f"{count:,} images of {'x'.join(map(str, shape))} from {found[1]['source']}"


def is_entry(folder: Path) -> bool:
    """Whether `folder` is part of a cache. The `.npz` files are those of `score`."""
    return bool(ENTRY.fullmatch(folder.name)) and all(
        FILES.fullmatch(path.name) or path.suffix == ".npz" for path in folder.iterdir()
    )
