"""The embedding projector's files. `docs/tensorboard.md` describes the layout."""

import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tensorboard.plugins.projector import ProjectorConfig

from gantrain._base.files import replacing
from gantrain._base.images import grid

_SPRITE_SIDE = 8192  # The most that the viewer loads.
_THUMBNAIL_SIDE = 64


class Embeddings:
    """The entries of one name, and their lines in the list that the viewer reads."""

    def __init__(self, logdir: Path, name: str) -> None:
        self._name, self._folder = name, logdir / "projector" / name
        self._config = logdir / "projector_config.pbtxt"

    def add(
        self,
        step: int,
        features: NDArray[Any],
        columns: Mapping[str, Sequence[Any]],
        pixels: NDArray[np.uint8] | None,
    ) -> None:
        folder = self._folder / f"{step:09}"
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "tensors.tsv", features, "%.6g", "\t")
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        table = "".join("\t".join(map(_cell, row)) + "\n" for row in rows)
        (folder / "metadata.tsv").write_bytes(table.encode())

        path = folder.relative_to(self._config.parent).as_posix()
        entry: dict[str, Any] = {
            "tensor_name": f"{self._name} at step {step}",
            "tensor_shape": features.shape,
            "tensor_path": f"{path}/tensors.tsv",
            "metadata_path": f"{path}/metadata.tsv",
        }
        if pixels is not None:
            picture, side = sprite(pixels)
            picture.save(folder / "sprite.png")
            entry["sprite"] = {"image_path": f"{path}/sprite.png", "single_image_dim": [side, side]}
        # Listed last, so the viewer never meets half an entry; and first, as the one it opens.
        self._list([entry, *self._listed()])

    def remove_after(self, step: int) -> None:
        stale = [path for path in self._folder.glob("[0-9]" * 9) if int(path.name) > step]
        if stale:
            root = self._config.parent
            self._list([e for e in self._listed() if (root / e.tensor_path).parent not in stale])
        for path in stale:
            shutil.rmtree(path)

    def _listed(self) -> list[Any]:
        return list(self._read().embeddings)

    def _read(self) -> ProjectorConfig:
        text = self._config.read_bytes() if self._config.exists() else b""
        return text_format.Parse(text, ProjectorConfig())

    def _list(self, entries: list[Any]) -> None:
        config = self._read()
        config.ClearField("embeddings")
        config.MergeFrom(ProjectorConfig(embeddings=entries))
        with replacing(self._config) as partial:
            partial.write_bytes(text_format.MessageToString(config).encode())


def sprite(pixels: NDArray[np.uint8]) -> tuple[Image.Image, int]:
    """A square sheet of square thumbnails, and the side of one."""
    columns = math.ceil(math.sqrt(len(pixels)))
    side = min(max(pixels.shape[1:3]), _THUMBNAIL_SIDE, _SPRITE_SIDE // columns)
    thumbnails = [ImageOps.pad(grid(image[None]).convert("RGB"), (side, side)) for image in pixels]
    # Cropping past the edge fills a missing last row with black.
    return grid(np.array(thumbnails), columns).crop((0, 0, columns * side, columns * side)), side


def _cell(value: Any) -> str:
    """A tab or a line break is written as its escape, since the viewer knows no quoting."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
