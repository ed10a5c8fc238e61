"""Arrays kept on disk under a digest of all that determines them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from gantrain._base.checks import warn
from gantrain._base.files import digest, replacing, user_cache

# All that an entry may hold, and so all that `gantrain cache` clears. That command imports this
# file, which must therefore do without TensorFlow.
FILES = re.compile(r"lock|(\.partial\.)?(features|moments|radii-\d+|gaps-[0-9a-f]{16})\.npz")

Array = NDArray[Any]


def cache_folder(cache: bool | str | Path) -> Path | None:
    if isinstance(cache, bool):
        return user_cache("eval") if cache else None
    return Path(cache).expanduser()


def cached(path: Path | None, compute: Callable[[], Iterable[Any]]) -> list[Array]:
    """The arrays at `path`; if they are missing or damaged, `compute`'s, which are then saved."""
    if path is None:
        return list(map(np.asarray, compute()))
    # A damaged zip raises all kinds of errors, or none: its own checksums miss parts of it.
    with suppress(Exception), path.open("rb") as file, np.load(file) as npz:
        *arrays, seal = npz.values()
        if seal == _seal(path, arrays):
            return list(arrays)
    arrays = list(map(np.asarray, compute()))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(path.with_name("lock")),
            replacing(path) as partial,
            partial.open("wb") as out,
        ):
            np.savez(out, *arrays, _seal(path, arrays))
    except OSError as error:
        warn(
            f"The statistics were not cached in {path.parent.parent} ({error.strerror or error}). "
            "Set `cache` to another folder or to False."
        )
    return arrays


def _seal(path: Path, arrays: list[Array]) -> str:
    return digest(path.parent.name, path.name, *arrays)
