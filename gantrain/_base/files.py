"""Atomic file writes, JSON files with a format version, and hashes."""

import contextlib
import errno
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import tenacity

FORMAT = 2


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write. The file is then flushed to disk, and replaces `path`.

    Use it for run state or a cache whose lock the caller holds; results go through `outputs.py`.
    The hidden name is always the same, so the next write removes what a killed writer left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Libraries choose a format by the suffix, and know it only in lower case.
    partial = path.with_name(f".partial.{path.stem}{path.suffix.lower()}")
    partial.unlink(missing_ok=True)
    try:
        yield partial
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(new: Path, path: Path) -> None:
    """Renames `new` to `path` durably, with an fsync of the file before and of its folder after."""
    with new.open("r+b") as file:
        os.fsync(file.fileno())
    _rename(new, path)
    try:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:  # Windows and some network drives cannot flush a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def is_in_use(error: BaseException) -> bool:
    """Whether the error may be Windows refusing to replace or remove a file that is open."""
    return sys.platform == "win32" and isinstance(error, PermissionError)


# Retries, because viewers, virus scanners and readers of a run keep a file open only briefly.
@tenacity.retry(
    retry=tenacity.retry_if_exception(is_in_use),
    wait=tenacity.wait_exponential(0.01, max=1),
    stop=tenacity.stop_after_attempt(12),
    reraise=True,
)
def _rename(new: Path, path: Path) -> None:
    new.replace(path)


@contextlib.contextmanager
def unless_in_use() -> Iterator[None]:
    """Suppresses Windows's file-in-use error, for work that can wait until the next attempt."""
    try:
        yield
    except OSError as error:
        if not is_in_use(error):
            raise


def write_versioned(path: Path, fields: dict[str, Any]) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **fields}, indent=1))


def read_versioned(
    path: Path, upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> dict[str, Any]:
    """Returns the fields that `write_versioned` stored, or `{}` if the file does not exist.

    Fields in an older format are passed through `upgrade`. A newer format raises `ValueError`.
    """
    if not path.exists():
        return {}
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not gantrain's: {error}") from error
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if not isinstance(version, int | float):
        raise ValueError(f'{path} is damaged, or is not gantrain\'s: it has no "format" number.')
    if version <= FORMAT:
        return fields if version == FORMAT else upgrade(fields)
    raise ValueError(
        f"{path} has format version {version}, and this gantrain reads up to version {FORMAT}. "
        "Upgrade gantrain."
    )


def digest(*parts: Any) -> str:
    """Returns a hash of 16 hex digits. Arrays are hashed by content, other parts by `repr`."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(ascii(part).encode())
    return sha.hexdigest()[:16]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_cache(part: str) -> Path:
    return platformdirs.user_cache_path("gantrain", appauthor=False) / part
