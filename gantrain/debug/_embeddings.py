"""The embedding projector's files. `docs/tensorboard.md` describes the layout."""

import contextlib
import itertools
import math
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
from gantrain._base.outputs import followed, output_folder, remove_folder

_SPRITE_SIDE = 8192  # The most that the viewer loads.
_THUMBNAIL_SIDE = 64
_KIND = "projector entry"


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
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        table = "".join("\t".join(map(_cell, row)) + "\n" for row in rows)
        # An earlier session's entry of this step is still there if the user has changed it.
        names = (f"{step:09}" + (f"-{again}" if again else "") for again in itertools.count())
        folder = next(self._folder / name for name in names if not (self._folder / name).exists())
        path = folder.relative_to(self._config.parent).as_posix()
        entry: dict[str, Any] = {
            "tensor_name": f"{self._name} at step {step}",
            "tensor_shape": features.shape,
            "tensor_path": f"{path}/tensors.tsv",
            "metadata_path": f"{path}/metadata.tsv",
        }
        with output_folder(folder, _KIND) as new:
            np.savetxt(new / "tensors.tsv", features, "%.6g", "\t")
            (new / "metadata.tsv").write_bytes(table.encode())
            if pixels is not None:
                picture, side = sprite(pixels)
                picture.save(new / "sprite.png")
                sheet = {"image_path": f"{path}/sprite.png", "single_image_dim": [side, side]}
                entry["sprite"] = sheet
        # The entry is listed after its files are written, so that the viewer never meets half of
        # one. It goes at the top, since the viewer opens the first.
        self._write(_as_text(entry) + self._read())

    def remove_after(self, step: int) -> None:
        """Takes later entries off the list, and removes those that the user has not changed."""
        stale = [path for path in self._folder.glob("[0-9]" * 9 + "*") if int(path.name[:9]) > step]
        if stale:
            text = self._read()
            for entry in text_format.Parse(text, ProjectorConfig()).embeddings:
                if (self._config.parent / entry.tensor_path).parent in stale:
                    text = text.replace(_as_text(entry), b"")
            self._write(text)
        for path in stale:
            with contextlib.suppress(FileExistsError):
                remove_folder(path, _KIND)

    def _read(self) -> bytes:
        """The list is edited as text, so that the user's own lines and comments stay."""
        text = self._config.read_bytes() if self._config.exists() else b""
        try:
            text_format.Parse(text, ProjectorConfig())
        except (text_format.ParseError, ValueError) as error:
            raise ValueError(f"{self._config} is not a projector's list: {error}") from error
        return text

    def _write(self, text: bytes) -> None:
        with replacing(followed(self._config)) as partial:
            partial.write_bytes(text)


def _as_text(entry: Any) -> bytes:
    return str(text_format.MessageToString(ProjectorConfig(embeddings=[entry]))).encode()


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
