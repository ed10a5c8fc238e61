"""The recordings on disk. `docs/recording.md` describes the layout."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gantrain._base.files import read_versioned, replacing, write_versioned

MODES = "train", "eval"
FOLDER = "recordings"


def check_name(argument: str, name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(
            f"`{argument}` names a folder, so it must be letters, digits, _ and -, not {name!r}."
        )


class Store:
    """One mode's records: a NumPy archive for each collection, step and batch."""

    def __init__(self, logdir: Path, mode: str) -> None:
        self.path = logdir / FOLDER / mode
        self._progress = self.path / "progress.json"

    def file(self, collection: str, step: int, batch: int) -> Path:
        return self.path / collection / f"{step:09}-{batch}.npz"

    def collections(self) -> list[str]:
        return sorted(path.name for path in self.path.glob("*") if path.is_dir())

    def records(self, collection: str) -> list[tuple[int, int]]:
        """The step and batch of each record, in order."""
        files = (self.path / collection).glob("*.npz")
        names = (re.fullmatch(r"([0-9]{9,})-(0|[1-9][0-9]*)", file.stem) for file in files)
        return sorted((int(name[1]), int(name[2])) for name in names if name)

    def write(self, collection: str, step: int, batch: int, arrays: Mapping[str, Any]) -> None:
        file = self.file(collection, step, batch)
        # What `np.savez` does, which cannot take the name "file".
        with replacing(file) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def remove(self, collection: str, first: int, last: float = np.inf) -> None:
        """Removes the records of some steps, and what a killed writer left."""
        for step, batch in reversed(self.records(collection)):
            if first <= step <= last:
                self.file(collection, step, batch).unlink()
        for partial in (self.path / collection).glob(".partial.*-*.npz"):
            partial.unlink()

    def rewind(self, step: int) -> None:
        """Forgets `step` and all after it."""
        if self.reached() > step:
            self.reach(step)
        for collection in self.collections():
            self.remove(collection, step)

    def reached(self) -> int:
        """The first step that may still be recorded."""
        reached = read_versioned(self._progress).get("reached", 0)
        if not isinstance(reached, int):
            raise ValueError(f'{self._progress} is damaged: "reached" is {reached!r}, not a step.')
        return reached

    def reach(self, step: int) -> None:
        write_versioned(self._progress, {"reached": step})
