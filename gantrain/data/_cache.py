"""Decoded images on disk.

An entry is a folder that holds the raw `pixels` and then, written last, `notes.json`. Without
whole notes it does not count, so a process can be killed at any point.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from gantrain._base.files import digest
from gantrain.data._image_set import MAX_BYTES, Options, Pixels, reason

_FORMAT = 1  # Goes up whenever the same files would give other pixels or notes.

Notes = dict[str, Any]


def cached(
    name: str, stamps: Iterable[object], options: Options, write: Callable[[IO[bytes]], Notes]
) -> tuple[Pixels, Notes]:
    """Returns the images of the source `name`, mapped from disk, and the notes on them.

    If `stamps` differ from the entry's, `write(file)` replaces it, so old versions never pile
    up. It returns the notes, which must hold the `"shape"` of what it wrote.
    """
    entry = options.cache_dir / digest(name, options.size)
    version = digest(_FORMAT, *stamps)
    with suppress(OSError, ValueError):  # Images that already have the size need no second copy.
        unscaled, notes = _read(options.cache_dir / digest(name, None), version)
        if unscaled.shape[1:3] == options.size:
            return unscaled, notes
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):
            with suppress(FileNotFoundError, ValueError):
                return _read(entry, version)
            _replace(entry, version, write)
            return _read(entry, version)
    except OSError as error:
        raise OSError(f"cannot cache {name} in {options.cache_dir}: {reason(error)}") from error


def stamp(path: str | Path) -> tuple[int, int, int]:
    """Returns what changes when a file does, even under tools that keep its date."""
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def check_room(name: str, needed: int, options: Options) -> None:
    """Refuses a result of `needed` bytes before hours go into filling the disk with it."""
    free = shutil.disk_usage(options.cache_dir).free
    if needed > min(free, MAX_BYTES):
        raise ValueError(
            f"{name} would take {needed / 1e9:,.1f} GB, but the limit is {MAX_BYTES / 1e9:,.0f} GB "
            f"and {options.cache_dir} has {free / 1e9:,.1f} GB free; give a smaller size"
        )


def _read(entry: Path, version: str) -> tuple[Pixels, Notes]:
    notes = json.loads((entry / "notes.json").read_bytes())
    if notes["version"] != version:
        raise ValueError(f"{entry} is out of date")
    return np.memmap(entry / "pixels", np.uint8, "r", shape=tuple(notes["shape"])), notes


def _replace(entry: Path, version: str, write: Callable[[IO[bytes]], Notes]) -> None:
    pixels = entry / "pixels"
    (entry / "notes.json").unlink(missing_ok=True)
    pixels.unlink(missing_ok=True)  # Not overwritten: a running job may have it mapped.
    try:
        with pixels.open("w+b") as file:
            notes = write(file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        pixels.unlink(missing_ok=True)
        raise
    (entry / "notes.json").write_text(json.dumps({"version": version, **notes}))
