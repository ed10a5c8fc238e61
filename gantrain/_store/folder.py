"""The run folder: its checkpoints and its *manifest*, `gantrain.json`. See `docs/formats.md`."""

import collections
import contextlib
import errno
import logging
import os
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.files import (
    atomic_write,
    put_in_place,
    read_versioned,
    sha256,
    unless_in_use,
    write_versioned,
)
from gantrain._store.remote import Remote, is_url

ENDINGS = ".index", ".data-00000-of-00001"
log = logging.getLogger("gantrain")

_FILE = re.compile(r"model\.ckpt-(0|[1-9][0-9]*)\.(index|data-00000-of-00001)")
# Characters that TensorFlow takes for a glob pattern, and bytes that are not UTF-8.
_MISREAD = re.compile(r"[*?\[\ud800-\udfff]" + ("" if os.sep == "\\" else r"|\\"))


class DamagedError(OSError):
    """A checkpoint is corrupt or missing, as opposed to unreadable through an I/O error."""


def values(prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields a checkpoint's names and values. Raises `DamagedError` if a checksum is wrong."""
    try:
        reader = tf.train.load_checkpoint(prefix)
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype != tf.variant:
                yield name, reader.get_tensor(name)
    except tf.errors.ResourceExhaustedError:
        raise
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        # TensorFlow may report an unreadable file as missing. Reading it raises the real error.
        for file in filter(os.path.lexists, (Path(prefix + ending) for ending in ENDINGS)):
            sha256(file)
        if os.strerror(errno.EIO) in str(error):  # The disk failed, if only for a moment.
            raise OSError(f"Could not read {prefix}: {error}") from error
        raise DamagedError(str(error)) from error


def check_written(prefix: str) -> None:
    """Reads a new checkpoint back, since TensorFlow misses some failed writes."""
    collections.deque(values(prefix), maxlen=0)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.remote = Remote(os.fspath(path)) if is_url(path) else None
        self.path = self.remote.fetch() if self.remote else Path(path).expanduser().absolute()
        if _MISREAD.search(str(self.path)):
            raise ValueError(
                "A run folder must be a local path in UTF-8, without *, ?, [ or a backslash, which "
                f"TensorFlow reads as a pattern, not {str(self.path)!r}."
            )
        self._manifest = self.path / "gantrain.json"
        self.manifest = read_versioned(self._manifest)
        self.damaged: list[int] = []

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self._check_is_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with self.remote.turn if self.remote else contextlib.nullcontext():
                lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RuntimeError(
                f"Another process is training in {self.path}. Stop it, or use another folder."
            ) from None
        with lock, self.remote.sent_at_end() if self.remote else contextlib.nullcontext():
            yield

    def _check_is_ours(self) -> None:
        """Raises if the folder has another program's `.lock`, or checkpoints but no manifest."""
        found = [name for name in self._names() if name == "checkpoint" or _FILE.fullmatch(name)]
        if found and not self._manifest.exists():
            raise FileExistsError(
                f"{self.path} holds {found[0]!r} but no gantrain.json, so training there could "
                "replace another program's files. Use another folder; `warm_start_from` reads "
                "weights from this one."
            )
        lock = self.path / ".lock"
        # Taking the lock would truncate a file of this name, or the target of a symlink.
        if lock.is_symlink() or (lock.exists() and lock.stat().st_size):
            raise FileExistsError(f"{lock} is not gantrain's. Move it, or use another folder.")

    def _names(self) -> list[str]:
        # Not `glob`, which treats an unreadable folder as empty.
        return sorted(file.name for file in self.path.iterdir()) if self.path.exists() else []

    def history(self) -> list[dict[str, Any]]:
        """Returns the manifest's records of the graphs that wrote the checkpoints."""
        return list(self.manifest.get("history", []))

    def prefix(self, step: int) -> str:
        return str(self.path / f"model.ckpt-{step}")

    def steps(self) -> list[int]:
        names = map(_FILE.fullmatch, self._names())
        return sorted(int(name[1]) for name in names if name and name[2] == "index")

    def newest(self) -> tuple[int, dict[str, Any]] | None:
        """Returns the step and values of the newest undamaged checkpoint, or None in a new run.

        An I/O error is raised rather than skipped, since that checkpoint may be intact.
        """
        self.damaged = []
        # The `checkpoint` list may name a newest checkpoint whose files are missing.
        state = self.path / "checkpoint"
        text = state.read_bytes() if state.exists() else b""
        listed = re.findall(rb'model\.ckpt-(\d+)"', text)[:1]
        for step in sorted({*self.steps(), *map(int, listed)}, reverse=True):
            try:
                return step, dict(values(self.prefix(step)))
            except DamagedError as error:
                warn(f"The checkpoint {self.prefix(step)} is damaged, so it is skipped: {error}")
                self.damaged.append(step)
        if self.damaged:
            raise ValueError(
                f"Every checkpoint in {self.path} is damaged or missing. Restore one from a "
                "backup, or start again in another folder."
            )
        return None

    def read(self, step: int | None = None) -> tuple[int, dict[str, Any]]:
        """Returns the step and the values of one checkpoint, by default the newest."""
        if step is None:
            if (newest := self.newest()) is not None:
                return newest
            if found := _FILE.fullmatch(self.path.name) or _FILE.fullmatch(
                f"{self.path.name}.index"
            ):
                raise ValueError(f"Give the run folder, {self.path.parent}, and `step` {found[1]}.")
            raise ValueError(f"There is no checkpoint in {self.path}. Train there first.")
        if step not in (kept := self.steps()):
            raise ValueError(f"`step` {step} has no checkpoint. {self.path} has kept {kept}.")
        return step, dict(values(self.prefix(step)))

    def open_for_writing(self, manifest: dict[str, Any]) -> None:
        """Writes the manifest, cleans up after interrupted saves, and moves damaged files aside."""
        self.manifest = manifest | {"version": metadata.version("gantrain")}
        write_versioned(self._manifest, self.manifest)
        for step in self.damaged:
            self._set_aside(step)
        if self.damaged:
            self._list(self.steps())
        self._clear_partial()
        named = {int(name[1]) for name in map(_FILE.fullmatch, self._names()) if name}
        for step in named - set(self.steps()):
            self._remove(step)
        if self.remote:  # A bucket that refuses writes stops the run before its first step.
            self.remote.send_or_warn()

    @contextlib.contextmanager
    def saving(self, step: int, keep: int | None) -> Iterator[str]:
        """Yields a prefix to write a checkpoint to, commits it atomically, and prunes old ones."""
        partial = self.path / ".saving"
        try:
            partial.mkdir(exist_ok=True)
            yield (prefix := str(partial / f"model.ckpt-{step}"))
            check_written(prefix)
            for ending in reversed(ENDINGS):  # The index goes last: it marks a complete checkpoint.
                put_in_place(Path(prefix + ending), Path(self.prefix(step) + ending))
        except (OSError, tf.errors.OpError) as error:
            # A file that is too large raises OutOfRangeError, which looks like the end of data.
            raise OSError(
                f"Could not save step {step} in {self.path}. Is the disk full? {error}"
            ) from error
        finally:
            self._clear_partial()
        steps = [step for step in self.steps() if self._is_own(step)]
        kept = sorted({*steps[-(keep or 0) :], *self.manifest.get("kept", ())}.intersection(steps))
        with unless_in_use():  # A resume finds the new checkpoint without the list too.
            self._list(kept or [step])
        for old in set(steps) - set(kept):
            self._remove(old)
        if self.remote:
            self.remote.send_or_warn()

    def _files(self, step: int) -> list[Path]:
        """Returns a checkpoint's existing files, the index first."""
        files = (Path(self.prefix(step) + ending) for ending in ENDINGS)
        return list(filter(os.path.lexists, files))

    def _is_own(self, step: int) -> bool:
        """Whether gantrain wrote a checkpoint: it never writes a `.meta` file or makes symlinks."""
        saver = Path(f"{self.prefix(step)}.meta").exists()
        return not saver and not any(file.is_symlink() for file in self._files(step))

    def _remove(self, step: int) -> None:
        with unless_in_use():
            for file in self._files(step) if self._is_own(step) else ():
                file.unlink()

    def _set_aside(self, step: int) -> None:
        """Moves a checkpoint to `damaged/`, or on a name clash to `damaged/again/`, and so on."""
        aside, files = self.path / "damaged", self._files(step)
        while any(os.path.lexists(aside / file.name) for file in files):
            aside /= "again"
        aside.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.replace(aside / file.name)

    def _clear_partial(self) -> None:
        partial = self.path / ".saving"
        with contextlib.suppress(OSError):
            for file in partial.iterdir():
                if _FILE.fullmatch(file.name.partition(".tempstate")[0]):
                    file.unlink()
            partial.rmdir()

    def _list(self, steps: list[int]) -> None:
        """Writes the file that `tf.train.latest_checkpoint` reads, with relative names."""
        lines = [f'model_checkpoint_path: "model.ckpt-{steps[-1]}"\n']
        lines += [f'all_model_checkpoint_paths: "model.ckpt-{step}"\n' for step in steps]
        with atomic_write(self.path / "checkpoint") as partial:
            partial.write_text("".join(lines))
