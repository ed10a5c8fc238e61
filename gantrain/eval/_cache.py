"""Arrays kept on disk under a digest of all that determines them."""

import hashlib
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock

from gantrain._checks import warn
from gantrain._files import replacing
from gantrain.eval._checks import Array


def digest(*parts: Any) -> str:
    """16 hexadecimal digits that depend on the parts: arrays by content, all else by `repr`."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(repr(part).encode())
    return sha.hexdigest()[:16]


def cache_folder(cache: bool | str | Path) -> Path | None:
    if isinstance(cache, bool):
        return platformdirs.user_cache_path("gantrain", appauthor=False) / "eval" if cache else None
    return Path(cache).expanduser()


def cached(path: Path | None, compute: Callable[[], Iterable[Any]]) -> list[Array]:
    """The arrays at `path`; if they are missing or damaged, `compute`'s, which are then saved."""
    if path is None:
        return list(map(np.asarray, compute()))
    with (
        suppress(OSError, EOFError, ValueError, zipfile.BadZipFile),
        path.open("rb") as file,
        np.load(file) as npz,
    ):
        return list(npz.values())
    arrays = list(map(np.asarray, compute()))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("lock")), replacing(path) as partial:
            np.savez(partial, *arrays)
    except OSError as error:
        warn(f"The statistics were not cached ({error}). Set `cache` to a folder or to False.")
    return arrays
