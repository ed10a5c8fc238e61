"""Decoded images on disk.

An entry is a folder that holds the raw `pixels` and then, written last, `notes.json`. It counts
only if both match their checksum, so a process can be killed at any point.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pi_heif  # type: ignore[import-untyped]
import PIL
from filelock import FileLock
from PIL import ImageFile
from tqdm import tqdm

from gantrain._base.files import digest
from gantrain.data._image_set import MAX_BYTES, Options, Pixels, reason
from gantrain.data._mapped import mapped
from gantrain.data._parallel import cores

ENTRY = re.compile(r"([0-9a-f]{16}){1,2}")  # The first release's names have 32 digits.
FILES = re.compile(r"lock|pixels|notes\.json")
_FORMAT = 4  # Goes up whenever the same files would give other pixels or notes.
_PIECE_BYTES = 2**22

Notes = dict[str, Any]


def cached(
    name: str,
    stamps: Sequence[object],
    stamps_now: Callable[[], Sequence[object]],
    options: Options,
    write: Callable[[IO[bytes]], Notes],
    still_true: Callable[[Notes], bool] = lambda _: True,
) -> tuple[Pixels, Notes]:
    """Returns the images of the source `name`, mapped from disk, and the notes on them.

    If `stamps` differ from the entry's, or its notes are not `still_true`, `write(file)` replaces
    it, so old versions never pile up. It returns the notes, which must hold the `"shape"` of what
    it wrote. If the source changed meanwhile, as `stamps_now` tells, they serve this call alone.
    """
    entry, unscaled = (
        options.cache_dir / digest(name, size, options.first_rules) for size in (options.size, None)
    )
    decoders = PIL.__version__, pi_heif.__version__
    version = digest(_FORMAT, decoders, ImageFile.LOAD_TRUNCATED_IMAGES, *stamps)

    def written_version() -> str | None:
        return version if stamps_now() == stamps else None

    def usable(place: Path) -> tuple[Pixels, Notes] | None:
        found = _read(place, version, options)
        return found if found and still_true(found[1]) else None

    # Reading takes no lock, so that a cache which cannot be written still serves what it has.
    # Images that already have the size need no second copy.
    if found := usable(entry) or (options.size and usable(unscaled)):
        return found
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):
            return usable(entry) or _replace(entry, name, written_version, write)
    except OSError as error:
        raise OSError(f"cannot cache {name} in {options.cache_dir}: {reason(error)}") from error


def checksum(file: Any) -> str:
    """Returns a digest of the rest of an open file. Dates would miss some changes."""
    sha = hashlib.sha256()
    while piece := file.read(2**18):
        sha.update(piece)
    return sha.hexdigest()[:32]


def is_entry(folder: Path) -> bool:
    """Whether `folder` is part of a cache, whichever call or version wrote it."""
    return bool(ENTRY.fullmatch(folder.name)) and all(
        FILES.fullmatch(path.name) or path.suffix == ".npz"  # Those are the files of `score`.
        for path in folder.iterdir()
    )


def describe(entry: Path) -> str:
    """Says what an entry holds and where that came from, as far as its notes tell."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        stored = json.loads((entry / "notes.json").read_bytes())
        count, *shape = stored.get("notes", stored)["shape"]
        source = stored.get("source", "an earlier release")
        return f"{count:,} images of {'x'.join(map(str, shape))} from {source}"
    return "unfinished or damaged"


def check_limit(name: str, needed: int) -> None:
    if needed > MAX_BYTES:
        raise ValueError(
            f"{name} would take {needed / 1e9:,.1f} GB, but the limit is {MAX_BYTES / 1e9:,.0f} GB"
            "; give a smaller size"
        )


def check_room(name: str, needed: int, options: Options) -> None:
    """Refuses a result of `needed` bytes before hours go into filling the disk with it."""
    check_limit(name, needed)
    if needed > (free := shutil.disk_usage(options.cache_dir).free):
        raise ValueError(
            f"no space on the disk of {options.cache_dir}: {name} would take "
            f"{tqdm.format_sizeof(needed, 'B')}, and {tqdm.format_sizeof(free, 'B')} are free; "
            "give a smaller size, or make room"
        )


def _read(entry: Path, version: str, options: Options) -> tuple[Pixels, Notes] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads((entry / "notes.json").read_bytes())
        notes = stored["notes"]
        if stored["version"] == version and options.size in (None, tuple(notes["shape"][1:3])):
            with (entry / "pixels").open("rb") as file:
                sealed = stored["checksum"] == _seal(entry / "pixels", notes)
                # Another process may have replaced the file while it was being checked.
                if sealed and os.path.samestat(os.fstat(file.fileno()), (entry / "pixels").stat()):
                    return mapped(file, tuple(notes["shape"])), notes
    return None


def _replace(
    entry: Path, name: str, version: Callable[[], str | None], write: Callable[[IO[bytes]], Notes]
) -> tuple[Pixels, Notes]:
    pixels, record = entry / "pixels", entry / "notes.json"
    record.unlink(missing_ok=True)
    pixels.unlink(missing_ok=True)  # Not overwritten: a running job may have it mapped.
    try:
        with pixels.open("x+b") as file:
            notes = write(file)
            file.flush()
            os.fsync(file.fileno())
            images = mapped(file, tuple(notes["shape"]))
        stored = {"version": version(), "checksum": _seal(pixels, notes), "notes": notes}
        record.write_text(json.dumps({"source": name, **stored}))
        return images, notes
    except BaseException:
        record.unlink(missing_ok=True)
        pixels.unlink(missing_ok=True)
        raise


def _seal(pixels: Path, notes: Notes) -> str:
    def piece(start: int) -> str:
        with pixels.open("rb") as file:
            file.seek(start)
            sha = hashlib.sha256()
            for _ in range(_PIECE_BYTES // 2**18):
                sha.update(file.read(2**18))
            return sha.hexdigest()

    with ThreadPoolExecutor(cores()) as pool:
        pieces = pool.map(piece, range(0, pixels.stat().st_size, _PIECE_BYTES))
        return digest(*pieces, json.dumps(notes))
