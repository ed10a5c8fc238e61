"""Writing where the user chose, in place of nothing but earlier output of the same kind.

Each such file carries `mark(kind)` where its format has room for a comment, so the proof of whose
it is travels with it, and no list is kept beside it.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from gantrain._base.faults import naming
from gantrain._base.files import replacing

_REACH = 1024  # The mark is within this many bytes of either end.


def mark(kind: str) -> str:
    return f"Written by gantrain ({kind})"


def may_replace(path: Path, kind: str, known: Callable[[Path], bool] | None = None) -> bool:
    """Whether nothing is at `path`, or a file with the mark, or one that `known` recognises."""
    if not path.is_file():
        return not path.exists()
    with naming(path), path.open("rb") as file:
        start = file.read(_REACH)
        file.seek(max(path.stat().st_size - _REACH, 0))
        if mark(kind).encode() in start + file.read():
            return True
    try:
        return known is not None and known(path)
    except Exception:  # The file may hold anything, and one that cannot be parsed is not ours.
        return False


def check_output(path: Path, kind: str, known: Callable[[Path], bool] | None = None) -> None:
    if not may_replace(path, kind, known):
        raise FileExistsError(
            f"{path} exists, and is not an earlier {kind} of gantrain's. Move it, or choose "
            "another path."
        )


@contextlib.contextmanager
def output(path: Path, kind: str, same: Callable[[Path, Path], bool]) -> Iterator[Path]:
    """As `replacing`, if the old file has the mark or `same(old, new)` says that nothing is lost.

    A link stays, and the file that it leads to is written.
    """
    with replacing(followed(path), path.suffix) as partial:
        yield partial
        check_output(path, kind, lambda old: same(old, partial))


def followed(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path
