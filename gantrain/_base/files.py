"""Writing files so that a kill leaves the old one or the new one, and their format versions."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

FORMAT = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_versioned(path: Path, fields: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **fields}, indent=1))


def read_versioned(path: Path) -> dict[str, Any]:
    """The fields that `write_versioned` stored, or none if there is no such file."""
    if not path.exists():
        return {}
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        if (version := fields.pop("format")) <= FORMAT:
            return fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    raise ValueError(
        f"{path} has format version {version}, and this gantrain reads up to version {FORMAT}. "
        "Upgrade gantrain."
    )


def digest(*parts: Any) -> str:
    """16 hexadecimal digits that depend on the parts: arrays by content, all else by their text."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(ascii(part).encode())
    return sha.hexdigest()[:16]


def user_cache(part: str) -> Path:
    return platformdirs.user_cache_path("gantrain", appauthor=False) / part
