"""The user's cache of decoded images and statistics.

An entry is a folder that is named by a hash. Its files are written atomically, so a process can be
killed at any point, and reading needs no lock.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from filelock import FileLock

from gantrain._base.files import atomic_write

T = TypeVar("T")
ENTRY = re.compile(r"[0-9a-f]{16}")
# The file names that an entry may hold. `gantrain cache` deletes no others.
FILES = re.compile(
    r"lock|notes\.json|(\.partial\.)?(pixels|(features|moments|radii-\d+|gaps-[0-9a-f]{16})\.npz)"
)


def cached(path: Path, read: Callable[[Path], T], write: Callable[[IO[bytes]], object]) -> T:
    """Returns `read(path)`. If that fails, rewrites the file with `write(file)` and reads again."""
    with suppress(Exception):  # A missing, outdated or damaged file can raise any exception.
        return read(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("lock")):
        with suppress(Exception):  # Another process may have written it meanwhile.
            return read(path)
        path.unlink(missing_ok=True)  # Frees disk space. Existing memory maps stay valid.
        with atomic_write(path) as partial, partial.open("wb") as file:
            write(file)
        return read(path)


def is_entry(folder: Path) -> bool:
    names = (path.name for path in folder.iterdir())
    return bool(ENTRY.fullmatch(folder.name)) and all(map(FILES.fullmatch, names))
