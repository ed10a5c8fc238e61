"""Published files, downloaded once into the user's cache."""

import hashlib
import http.client
import shutil
import urllib.request
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from gantrain._base.faults import fault_in
from gantrain._base.files import replacing, user_cache


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, checksum: str, progress: bool = True) -> Path:
    """The cached copy of a file whose SHA-256 starts with `checksum`."""
    path = user_cache("downloads") / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                _fetch(url, checksum, path, progress)
    if not sha256(path).startswith(checksum):  # A user may have put it there, so it stays.
        raise ValueError(
            f"{path} is damaged, or is another file: its SHA-256 should start with {checksum[:8]}. "
            "Remove it, and it is downloaded again."
        )
    return path


def _fetch(url: str, checksum: str, path: Path, progress: bool) -> None:
    try:
        with urllib.request.urlopen(url, timeout=30) as source, replacing(path) as partial:
            bar = tqdm.wrapattr(
                source, "read", source.length, desc=path.name, leave=False, disable=not progress
            )
            with bar as read, partial.open("wb") as file:
                shutil.copyfileobj(read, file)
            if not sha256(partial).startswith(checksum):
                raise ConnectionError("what arrived has the wrong checksum")
    except (OSError, http.client.HTTPException) as error:
        if fault_in(error):
            raise
        raise ConnectionError(
            f"cannot download {path.name} ({getattr(error, 'reason', error)}); get it from {url} "
            f"and put it in {path.parent}"
        ) from error
