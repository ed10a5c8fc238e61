"""Writes result files, overwriting only files that gantrain wrote and nobody has edited since.

The writer puts `mark(kind)` where the file format has room for a comment. To *seal* the file is to
replace the mark's zeros by the SHA-256 of the rest of the file. The seal survives a move or a copy,
and any edit breaks it. Files whose format has no comments are listed, with their SHA-256, in a
sealed file beside them, the *record*.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock

from gantrain._base.files import digest, put_in_place, sha256

_RECORD = "gantrain.sha256"  # The record's file name, for an output that is a folder.
_REACH = 1024  # The mark must be within this many bytes of the file's start or end.
_DIGITS = 64
_STAGE = ".partial.gantrain."
_MOST_FLUSHED = 100  # Larger outputs skip fsync, which would take hours for a million samples.


def mark(kind: str) -> str:
    return f"Written by gantrain ({kind}), SHA-256 {'0' * _DIGITS}"


def is_own(path: Path, kind: str, record: Path | None = None) -> bool:
    """Whether `path` is a `kind` of file that gantrain wrote, and is unchanged since."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if (start := _find_digits(file, kind)) is not None:
            file.seek(start)
            return file.read(_DIGITS) == _checksum(file, start)
    return bool(record and is_own(record, kind) and sha256(path) in record.read_text("utf-8"))


def check_output(path: Path, kind: str, record: Path | None = None) -> None:
    if path.exists() and not is_own(path, kind, record):
        raise FileExistsError(
            f"{path} exists, and is not an earlier {kind} that gantrain knows to be its own and "
            "unchanged. Move it, or choose another path."
        )


@contextlib.contextmanager
def output(path: Path, kind: str, *, expendable: bool = False) -> Iterator[Path]:
    """Yields a hidden path to write. The file is then sealed, and replaces `path`.

    If `path` is a symlink, its target is replaced. With `expendable`, an old file is replaced even
    if it has no seal: the caller has checked that nothing is lost with it.
    """
    with _stage(target := link_target(path)) as stage:
        # Libraries choose a format by the suffix, and know it only in lower case.
        yield (new := stage / "new" / f"output{path.suffix.lower()}")
        _seal(new, kind)
        if not expendable:
            check_output(path, kind)
        put_in_place(new, target)


@contextlib.contextmanager
def outputs(paths: Sequence[Path], kind: str, record: Path | None = None) -> Iterator[list[Path]]:
    """As `output`, for files that belong together: all are replaced, or none."""
    with contextlib.ExitStack() as stack:
        places = [*filter(None, [record]), *paths]
        stages = {path: stack.enter_context(_stage(link_target(path))) for path in places}
        new = {path: stage / "new" / path.name for path, stage in stages.items()}
        yield [new[path] for path in paths]
        unsealed = {path.name: new[path] for path in paths if not _seal(new[path], kind)}
        if record:
            _write_record(new[record], unsealed, kind)
        for path in places:
            check_output(path, kind, record)
        _exchange(
            {link_target(path): stages[path] / "old" for path in places if path.exists()},
            {link_target(path): new[path] for path in places},
        )


def check_folder(folder: Path, kind: str) -> list[Path]:
    """Returns the earlier outputs in `folder`. Raises if it holds any other non-hidden file."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} exists, and is not a folder. Choose another path.")
    found = []
    for path in _visible(folder):
        if path.is_symlink():
            raise FileExistsError(f"{folder} holds the link {path.name}. Choose another path.")
        check_output(path, kind, folder / _RECORD)
        found.append(path)
    return found


@contextlib.contextmanager
def output_folder(folder: Path, kind: str) -> Iterator[Path]:
    """Yields a hidden folder to fill. Its files then replace the earlier output in `folder`."""
    check_folder(folder, kind)
    with _stage(link_target(folder) / _RECORD, folder) as stage:
        yield (new := stage / "new")
        files = {file.relative_to(new).as_posix(): file for file in _visible(new)}
        if unsealed := {name: file for name, file in files.items() if not _seal(file, kind)}:
            _write_record(new / _RECORD, unsealed, kind)
            files = {_RECORD: new / _RECORD} | files
        old = sorted(check_folder(folder, kind), key=lambda path: path.name != _RECORD)
        _exchange(
            {path: stage / f"old_{number}" for number, path in enumerate(old)},
            {folder / name: file for name, file in files.items()},
        )


def remove_folder(folder: Path, kind: str) -> None:
    """Removes what `output_folder` wrote, if all of it is unchanged. Hidden files stay."""
    with output_folder(folder, kind):
        pass
    with contextlib.suppress(OSError):
        folder.rmdir()


def link_target(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _visible(folder: Path) -> Iterator[Path]:
    """Yields the files and symlinks under `folder`, recursively, skipping hidden names."""
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        if not path.name.startswith("."):
            yield from _visible(path) if path.is_dir() and not path.is_symlink() else [path]


@contextlib.contextmanager
def _stage(target: Path, blamed: Path | None = None) -> Iterator[Path]:
    """Yields a *stage*: a private hidden folder beside `target`, with an empty subfolder `new`.

    A writer holds its stage's lock, so an unlocked stage was left by a killed writer, and is
    removed. Raises `FileExistsError` if another writer has a locked stage for the same target.
    """
    prefix = f"{_STAGE}{digest(target.name.casefold())}{target.suffix[:8]}."
    with contextlib.ExitStack() as stack:
        (stage := target.with_name(prefix + secrets.token_hex(8))).mkdir(parents=True)
        stack.callback(shutil.rmtree, stage, ignore_errors=True)
        stack.enter_context(filelock.FileLock(stage / "lock"))
        (stage / "new").mkdir()  # Other writers do not remove a stage until `new` exists.
        for other in set(target.parent.glob(f"{_STAGE}*")) - {stage}:
            if not _remove_if_abandoned(other) and other.name.startswith(prefix):
                raise FileExistsError(
                    f"Another command is writing {blamed or target}. Wait for it, or choose "
                    "another path."
                )
        yield stage


def _remove_if_abandoned(stage: Path) -> bool:
    """Removes a stage that a killed writer left. Returns False if its writer is still running."""
    try:
        if (stage / "new").is_dir() and not stage.is_symlink():
            filelock.FileLock(stage / "lock").acquire(blocking=False).lock.release()
            shutil.rmtree(stage, ignore_errors=True)
    except filelock.Timeout:
        return False
    except OSError:  # The stage belongs to another user, or has just been removed.
        pass
    return True


def _exchange(old: Mapping[Path, Path], new: Mapping[Path, Path]) -> None:
    """Moves each `old` file aside, then puts each `new` one in place. An error undoes all moves.

    Even a kill leaves no mixture of old and new files. The record, which must be first in both
    mappings, is the last old file to be moved and the first new one.
    """
    move = put_in_place if len(new) <= _MOST_FLUSHED else Path.replace
    try:
        for path in reversed(list(old)):
            path.replace(old[path])
        for path, file in new.items():
            path.parent.mkdir(exist_ok=True)
            move(file, path)
    except BaseException:
        for path, file in new.items():
            if not file.exists():
                path.unlink()
        for path, aside in old.items():
            if aside.exists():
                aside.replace(path)
        raise


def _write_record(record: Path, files: Mapping[str, Path], kind: str) -> None:
    """Writes a sealed list of the files' hashes, in the format that `sha256sum --check` reads."""
    lines = "".join(f"{sha256(file)}  {name}\n" for name, file in files.items())
    record.write_bytes(f"# {mark(kind)}\n{lines}".encode())
    _seal(record, kind)


def _seal(path: Path, kind: str) -> bool:
    """Writes the checksum into the file's mark. Returns False if the file has no mark."""
    with path.open("r+b") as file:
        if (start := _find_digits(file, kind)) is None:
            return False
        digits = _checksum(file, start)
        if _is_png(file):
            chunk = b"tEXtSoftware\0" + mark(kind).encode()[:-_DIGITS] + digits
            digits += zlib.crc32(chunk).to_bytes(4, "big")
        file.seek(start)
        file.write(digits)
    return True


def _find_digits(file: BinaryIO, kind: str) -> int | None:
    pattern = re.escape(mark(kind).encode()[:-_DIGITS]) + rb"([0-9a-f]{64})"
    for offset in 0, max(file.seek(0, os.SEEK_END) - _REACH, 0):
        file.seek(offset)
        if found := re.search(pattern, file.read(_REACH)):
            return offset + found.start(1)
    return None


def _checksum(file: BinaryIO, start: int) -> bytes:
    """Returns the file's SHA-256, skipping the digits at `start` and, in a PNG, their CRC."""
    end = start + _DIGITS + 4 * _is_png(file)
    file.seek(0)
    sha = hashlib.sha256()
    while block := file.read(min(start - file.tell(), 2**20)):
        sha.update(block)
    file.seek(end)
    while block := file.read(2**20):
        sha.update(block)
    return sha.hexdigest().encode()


def _is_png(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) == b"\x89PNG"
