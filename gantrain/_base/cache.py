"""The user's cache of decoded images and statistics.

An entry is a folder that is named by a digest. Its files appear by a rename, so a process can be
killed at any point, and reading takes no lock.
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
# All that an entry may hold, and so all that `gantrain cache` clears.
FILES = re.compile(
    r"lock|notes\.json|(\.partial\.)?(pixels|(features|moments|radii-\d+|gaps-[0-9a-f]{16})\.npz)"
)


def cached(path: Path, read: Callable[[Path], T], write: Callable[[IO[bytes]], object]) -> T:
    """Returns `read(path)`. If that fails, `write(file)` first makes the file anew."""
    with suppress(Exception):  # A missing, outdated or damaged file raises all kinds.
        return read(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name("lock")):
        with suppress(Exception):  # Another process may have written it meanwhile.
            return read(path)
        path.unlink(missing_ok=True)  # This makes room. A job that has it mapped keeps it.
        with atomic_write(path) as partial, partial.open("wb") as file:
            write(file)
        return read(path)


def is_entry(folder: Path) -> bool:
    names = (path.name for path in folder.iterdir())
    return bool(ENTRY.fullmatch(folder.name)) and all(map(FILES.fullmatch, names))
