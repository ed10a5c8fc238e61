"""The run folder on disk. `docs/runs.md` describes its layout."""

import collections
import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.files import read_versioned, replacing, write_versioned

log = logging.getLogger("gantrain")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if "://" in os.fspath(path) or re.search(r"[*?\[]", str(self.path)):
            raise ValueError(
                f"A run folder must be a local path without *, ? or [, which TensorFlow reads as a "
                f"pattern, not {os.fspath(path)!r}."
            )
        self._manifest = self.path / "gantrain.json"
        self.manifest = read_versioned(self._manifest)
        self.damaged: list[int] = []

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RuntimeError(
                f"Another process is training in {self.path}. Stop it, or use another folder."
            ) from None
        with lock:
            yield

    def prefix(self, step: int) -> str:
        return str(self.path / f"model.ckpt-{step}")

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"model\.ckpt-(\d+)\.index", p.name) for p in self.path.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def newest(self) -> tuple[int, dict[str, Any]] | None:
        """The step and values of the newest checkpoint whose checksums are right."""
        self.damaged = []
        # The list also names a checkpoint whose files have gone.
        state = self.path / "checkpoint"
        listed = re.findall(rb'ckpt-(\d+)"', state.read_bytes())[:1] if state.exists() else []
        for step in sorted({*self.steps(), *map(int, listed)}, reverse=True):
            try:
                return step, dict(_read(self.prefix(step)))
            except OSError as error:
                warn(f"The checkpoint {self.prefix(step)} is damaged, so it is skipped: {error}")
                self.damaged.append(step)
        if self.damaged:
            raise ValueError(
                f"Every checkpoint in {self.path} is damaged or missing. Restore one from a "
                "backup, or start again in another folder."
            )
        return None

    def read(self) -> tuple[int, dict[str, Any]]:
        if (newest := self.newest()) is None:
            raise ValueError(f"There is no checkpoint in {self.path}. Train there first.")
        return newest

    def open_for_writing(self, manifest: dict[str, Any]) -> None:
        """Records the format, clears what interrupted saves left, and sets damaged files aside."""
        self.manifest = manifest
        write_versioned(self._manifest, manifest)
        for step in self.damaged:
            (self.path / "damaged").mkdir(exist_ok=True)
            for file in self._files(step):
                file.replace(self.path / "damaged" / file.name)
        if self.damaged:
            self._list(self.steps())
        shutil.rmtree(self.path / ".saving", ignore_errors=True)
        for file in self.path.glob("model.ckpt-*.data-*"):
            if not file.with_suffix(".index").exists():
                file.unlink()

    @contextlib.contextmanager
    def saving(self, step: int, keep: int | None) -> Iterator[str]:
        """Yields a prefix to write to. The checkpoint appears whole, or not at all."""
        partial = self.path / ".saving"
        partial.mkdir(exist_ok=True)
        try:
            try:
                yield (prefix := str(partial / f"model.ckpt-{step}"))
                collections.deque(_read(prefix), maxlen=0)  # TensorFlow misses some failed writes.
            # A file that is too large is an OutOfRangeError, which would pass for the data's end.
            except (OSError, tf.errors.OutOfRangeError, tf.errors.ResourceExhaustedError) as error:
                raise OSError(
                    f"Could not save step {step} in {self.path}. Is the disk full?"
                ) from error
            for file in sorted(partial.iterdir()):  # The data, then the index that announces it.
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
                file.replace(self.path / file.name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        steps = self.steps()
        kept = steps[-keep:] if keep else steps
        self._list(kept)
        for old in steps[: -len(kept)]:
            for file in self._files(old):
                file.unlink()

    def _files(self, step: int) -> list[Path]:
        """A checkpoint's files, the index first."""
        return sorted(self.path.glob(f"model.ckpt-{step}.*"), reverse=True)

    def _list(self, steps: list[int]) -> None:
        """Writes the file that `tf.train.latest_checkpoint` reads, with names that can move."""
        lines = [f'model_checkpoint_path: "model.ckpt-{steps[-1]}"\n']
        lines += [f'all_model_checkpoint_paths: "model.ckpt-{step}"\n' for step in steps]
        with replacing(self.path / "checkpoint") as partial:
            partial.write_text("".join(lines))


def _read(prefix: str) -> Iterator[tuple[str, Any]]:
    """A checkpoint's values, each checked against its checksum."""
    try:
        reader = tf.train.load_checkpoint(prefix)
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype != tf.variant:
                yield name, reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        raise OSError(str(error)) from error
