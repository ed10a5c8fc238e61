"""Recordings on disk, and their reader. `docs/recording.md` describes the layout."""

import contextlib
import difflib
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gantrain._base.files import atomic_write, read_versioned, write_versioned
from gantrain._store.remote import existing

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
        """Returns the step and batch of each record, in order."""
        files = (self.path / collection).glob("*.npz")
        names = (re.fullmatch(r"([0-9]{9,})-(0|[1-9][0-9]*)", file.stem) for file in files)
        return sorted((int(name[1]), int(name[2])) for name in names if name)

    def write(self, collection: str, step: int, batch: int, arrays: Mapping[str, Any]) -> None:
        file = self.file(collection, step, batch)
        # The same format as `np.savez`, which cannot save an array named "file".
        with atomic_write(file) as partial, zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def remove(self, collection: str, first: int, last: float = np.inf) -> None:
        """Removes the records from step `first` to `last`, and a killed writer's partial files."""
        for step, batch in reversed(self.records(collection)):
            if first <= step <= last:
                self.file(collection, step, batch).unlink()
        for partial in (self.path / collection).glob(".partial.*-*.npz"):
            partial.unlink()

    def rewind(self, step: int) -> None:
        """Removes the records of `step` and later, and moves the progress marker back to `step`."""
        if self.reached() > step:
            self.reach(step)
        for collection in self.collections():
            self.remove(collection, step)

    def reached(self) -> int:
        """Returns the progress marker: the first step that may still be recorded."""
        return int(read_versioned(self._progress).get("reached", 0))

    def reach(self, step: int) -> None:
        write_versioned(self._progress, {"reached": step})


class UnknownTensorError(LookupError):
    """No step has a tensor of this name."""


class StepNotSavedError(LookupError):
    """The run has passed this step without saving the tensor."""


class StepNotReachedError(LookupError):
    """The run has not finished this step, which may yet be saved."""


class Recording:
    """The tensors recorded in a run folder. Each call sees the folder as it is then.

    A tensor's name starts with its collection, as in `losses/generator`.

    Args:
        logdir: The run folder.
        mode: Whether to read what was recorded in training or in evaluation.
    """

    def __init__(
        self, logdir: str | os.PathLike[str], mode: Literal["train", "eval"] = "train"
    ) -> None:
        if mode not in MODES:
            raise ValueError(f'`mode` must be "train" or "eval", not {mode!r}.')
        self._store = Store(existing(logdir), mode)
        self._store.reached()  # Raises if the recording has a newer format.

    def collections(self) -> list[str]:
        """Returns the names of the collections that have a record."""
        return [name for name in self._store.collections() if self._store.records(name)]

    def names(self, collection: str | None = None, *, pattern: str = "") -> list[str]:
        """Returns the tensor names in one collection or all, filtered by `re.search(pattern)`."""
        known = self.collections()
        if collection is not None and collection not in known:
            raise UnknownTensorError(f"There is no collection {collection!r}, only {known}.")
        names = {
            f"{group}/{key}"
            for group in ([collection] if collection else known)
            for record in self._store.records(group)
            for key in self._keys(group, *record)
        }
        return sorted(name for name in names if re.search(pattern, name))

    def steps(self, name: str | None = None) -> list[int]:
        """Returns the global steps at which the tensor `name`, or by default any, was saved."""
        if name is None:
            records = [r for group in self.collections() for r in self._store.records(group)]
        else:
            records = self._records(name)
        return sorted({step for step, _ in records})

    def batches(self, name: str, step: int) -> list[int]:
        """Returns the batches saved in the evaluation at `step`. Training has only batch 0."""
        return [batch for saved, batch in self._records(name) if saved == step]

    def value(self, name: str, step: int, *, batch: int = 0) -> NDArray[Any]:
        """A tensor's value in the round that started at `step`, or in a batch of that evaluation.

        Raises:
            UnknownTensorError: If the name is wrong.
            StepNotSavedError: If the step is past, and was not on the schedule.
            StepNotReachedError: If the run has not finished the step yet.
        """
        # Read the progress first: a record is on disk before the progress marker passes its step.
        reached = self._store.reached()
        collection, _, key = name.partition("/")
        file = self._store.file(collection, step, batch)
        with contextlib.suppress(FileNotFoundError), np.load(file) as archive:
            if key in archive:
                return np.asarray(archive[key])
        # A collection that has no record yet cannot tell a wrong name from a right one.
        waiting = collection in self._store.collections() and not self._store.records(collection)
        saved = [] if waiting else self.steps(name)
        if step >= reached:
            raise StepNotReachedError(
                f"Step {step} is not reached yet: the records cover the steps before {reached}."
            )
        if step in saved:
            raise StepNotSavedError(
                f"Batch {batch} of {name!r} was not saved at step {step}, only the batches "
                f"{self.batches(name, step)}."
            )
        nearest = sorted(sorted(saved, key=lambda other: abs(other - step))[:4])
        raise StepNotSavedError(
            f"{name!r} was not saved at step {step}. The nearest saved steps are {nearest}."
        )

    def _records(self, name: str) -> list[tuple[int, int]]:
        collection, _, key = name.partition("/")
        records = self._store.records(collection)
        if found := [record for record in records if key in self._keys(collection, *record)]:
            return found
        names = self.names()
        close = difflib.get_close_matches(name, names, cutoff=0)
        hint = f"The closest of {len(names)} are {close}." if names else "Nothing is recorded yet."
        raise UnknownTensorError(f"There is no tensor {name!r} in {self._store.path}. {hint}")

    def _keys(self, collection: str, step: int, batch: int) -> list[str]:
        # A resuming run may just have removed the file.
        file = self._store.file(collection, step, batch)
        with contextlib.suppress(FileNotFoundError), np.load(file) as archive:
            return list(archive)
        return []
