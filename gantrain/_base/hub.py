"""Downloads, caches, reads and checks published files and pretrained weights."""

import http.client
import json
import os
import shutil
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from gantrain._base.files import atomic_write, sha256, user_cache

DINOV2 = "facebook/dinov2-small"
RESNET_18 = "timm/resnet18.a1_in1k"
# Pinned commits, because an update of a model's main branch would change results.
REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    RESNET_18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_FILES = "config.json", "model.safetensors"


def download(url: str, checksum: str, progress: bool = True) -> Path:
    """Returns the cached file, downloading it if needed. Its SHA-256 must start with `checksum`."""
    path = user_cache("downloads") / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                _fetch(url, checksum, path, progress)
    if not sha256(path).startswith(checksum):  # Not removed: a user may have put it there.
        raise ValueError(
            f"{path} is damaged, or is another file: its SHA-256 should start with {checksum[:8]}. "
            "Remove it, and it is downloaded again."
        )
    return path


def _fetch(url: str, checksum: str, path: Path, progress: bool) -> None:
    try:
        with urllib.request.urlopen(url, timeout=30) as source, atomic_write(path) as partial:
            bar = tqdm.wrapattr(
                source, "read", source.length, desc=path.name, leave=False, disable=not progress
            )
            with bar as read, partial.open("wb") as file:
                shutil.copyfileobj(read, file)
            if not sha256(partial).startswith(checksum):
                raise ConnectionError("what arrived has the wrong checksum")
    except (OSError, http.client.HTTPException) as error:
        raise ConnectionError(
            f"cannot download {path.name} ({getattr(error, 'reason', error)}); get it from {url} "
            f"and put it in {path.parent}"
        ) from error


def fetch(source: str | os.PathLike[str]) -> Path:
    """Returns a model's folder, given a path or a Hugging Face name, which is downloaded once."""
    folder = Path(source).expanduser()
    is_name = isinstance(source, str) and source.count("/") == 1 and source[0].isalnum()
    if is_name and not folder.is_dir():
        name = os.fspath(source)
        try:
            files = [
                huggingface_hub.hf_hub_download(name, file, revision=REVISIONS.get(name))
                for file in _FILES
            ]
        except Exception as error:  # A proxy's refusal raises the HTTP client's own error type.
            raise ConnectionError(_how_to_get(name, error.__cause__ or error)) from error
        return Path(files[0]).parent
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(
            f"A model's folder must hold {' and '.join(_FILES)}; {folder} lacks "
            f"{' and '.join(missing)}. Copy them from its page on the Hugging Face hub."
        )
    return folder


def _how_to_get(name: str, cause: BaseException) -> str:
    revision = f" --revision {REVISIONS[name]}" if name in REVISIONS else ""
    why = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return (
        f"{name} is not in the cache, and the Hugging Face hub did not give it ({why}). To get it, "
        f'run "hf download {name} {" ".join(_FILES)}{revision}" on a machine that is online, and '
        f"copy that machine's hub cache to {huggingface_hub.constants.HF_HUB_CACHE}"
    )


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{folder / 'config.json'} is damaged: {error}") from error


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    """Returns the arrays in a safetensors file. Unlike a pickle, that format cannot run code."""
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error


def check_weights(
    weights: Mapping[str, NDArray[Any]], shapes: Mapping[str, Sequence[int]], failure: str
) -> None:
    """Raises `ValueError` unless `weights` are finite floats, with just these names and shapes.

    The message is `failure`, which names the file, and then the first fault.
    """
    for name, shape in shapes.items():
        if name not in weights:
            raise ValueError(f"{failure}: it lacks {name}.")
        if (value := weights[name]).shape != tuple(shape):
            raise ValueError(f"{failure}: its {name} has shape {value.shape}, not {tuple(shape)}.")
        if "float" not in value.dtype.name:  # NumPy does not count bfloat16 as `floating`.
            raise ValueError(f"{failure}: its {name} holds {value.dtype}, not floats.")
        if not np.all(np.abs(value) <= np.finfo(np.float32).max):
            raise ValueError(f"{failure}: its {name} holds values that are not finite.")
    if others := sorted(weights.keys() - shapes.keys()):
        raise ValueError(f"{failure}: it also has {others[0]}.")
