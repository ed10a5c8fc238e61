"""Pretrained weights in Hugging Face's layout, from its hub or from a folder."""

import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.numpy
from numpy.typing import NDArray

from gantrain._base.faults import fault_in

DINOV2 = "facebook/dinov2-small"
RESNET_18 = "timm/resnet18.a1_in1k"
# A model's main branch may move, and would then change results.
REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    RESNET_18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_FILES = "config.json", "model.safetensors"


def fetch(source: str | os.PathLike[str]) -> Path:
    """The folder that holds a model. A name on the hub is downloaded once, with a progress bar."""
    folder = Path(source).expanduser()
    is_name = isinstance(source, str) and source.count("/") == 1 and source[0].isalnum()
    if is_name and not folder.is_dir():
        name = os.fspath(source)
        try:
            files = [
                huggingface_hub.hf_hub_download(name, file, revision=REVISIONS.get(name))
                for file in _FILES
            ]
        except Exception as error:  # A proxy's refusal comes as an error of the HTTP client's.
            if fault_in(error):
                raise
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
    """The arrays in a safetensors file, a format that can name no code."""
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
