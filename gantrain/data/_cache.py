"""Decoded images on disk.

An entry is a folder with one file, `pixels`: the raw images, then notes on them in JSON, then the
notes' length in 8 bytes. It appears by a rename, so a process can be killed at any point.
"""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from gantrain._base.files import digest, put_in_place
from gantrain.data._image_set import MAX_BYTES, Options, Pixels, reason

ENTRY = re.compile(r"[0-9a-f]{16}")
FILES = re.compile(r"lock|(\.partial\.)?pixels|notes\.json")  # All that an entry ever held.
_FORMAT = 5  # Goes up whenever the same files would give other pixels or notes.
_DECODERS = "pillow", "pillow-heif", "tifffile", "imagecodecs"

Notes = dict[str, Any]


def cached(
    source: str,
    content: str,
    options: Options,
    write: Callable[[IO[bytes]], Notes],
) -> tuple[Pixels, Notes]:
    """Returns the images of `source`, mapped from disk, and the notes on them.

    If the digest `content` differs from the entry's, `write(file)` replaces it, so old versions
    never pile up. `write` returns the notes, which must hold the `"shape"` of the images.
    """
    assert options.cache_dir
    reading = options.value_range, options.bands, options.frames, options.ignore_splits
    path, unscaled = (
        options.cache_dir / digest(source, size, reading, options.lenient) / "pixels"
        for size in (options.size, None)
    )
    key = digest(_FORMAT, *map(version, _DECODERS), content)

    def current(place: Path) -> tuple[Pixels, Notes] | None:
        found = _read(place)
        if found and found[1]["key"] == key and options.size in (None, found[0].shape[1:3]):
            return found
        return None

    # Reading takes no lock, so that a cache which cannot be written still serves what it has.
    # Images that already have the size need no second copy.
    if found := current(path) or (options.size and current(unscaled)):
        return found
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("lock")):
            if found := current(path):
                return found
            path.unlink(missing_ok=True)  # This makes room. A job that has it mapped keeps it.
            partial = path.with_name(".partial.pixels")
            try:
                with partial.open("wb+") as file:
                    notes = {**write(file), "source": source, "key": key}
                    text = json.dumps(notes).encode()
                    file.write(text + len(text).to_bytes(8))
                put_in_place(partial, path)
            finally:
                partial.unlink(missing_ok=True)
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


def check_room(source: str, needed: int, folder: Path | None = None) -> None:
    """Refuses a result of `needed` bytes before hours go into filling the cache's disk with it."""
    size = f"{source} would take {tqdm.format_sizeof(needed, 'B')}"
    if needed > MAX_BYTES:
        raise ValueError(f"{size}, but the limit is {MAX_BYTES / 1e9:,.0f} GB; give a smaller size")
    if folder and needed > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"no space on the disk of {folder}: {size}, and "
            f"{tqdm.format_sizeof(free, 'B')} are free; give a smaller size, or make room"
        )
