"""A run folder in object storage, and this machine's working copy of it.

Each object upload is atomic, and files are uploaded in the order in which a local run writes them.
So a job that is killed at any moment leaves a remote folder that can be resumed.

A file's *stamp* changes whenever the file is written: it is the size with the modification time
(local) or the ETag (remote). Comparing stamps with those of the last transfer tells which side has
changed a file. A local change is sent, and a remote one is fetched. If both sides have changed one
file, or both have new checkpoints, sending is refused, and fetching sets local work aside first.
"""

import contextlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import filelock
import fsspec  # type: ignore[import-untyped]
import tenacity

from gantrain._base.files import atomic_write, digest, read_versioned, user_cache, write_versioned

log = logging.getLogger("gantrain")

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_SENDING = "sending"  # The remote stamp during an upload: the object may be old or new.


def _is_refusal(error: BaseException | None) -> bool:
    """Whether a bucket denied access. gcsfs has a plain OSError for 403, and a code for 401."""
    is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
    return is_forbidden or isinstance(error, PermissionError) or getattr(error, "code", 0) == 401


_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(Exception)
    & tenacity.retry_if_not_exception_type(FileExistsError)
    & tenacity.retry_if_exception(lambda error: not _is_refusal(error)),
    wait=tenacity.wait_exponential(1),
    stop=tenacity.stop_after_attempt(4),
    reraise=True,
)


def is_url(logdir: Any) -> bool:
    """Whether `logdir` is a URL. A `Path`'s mangled `s3:/x` counts, so `Remote` can refuse it."""
    is_mangled = re.match(r"(?i)(s3|gs|gcs):[/\\]", str(logdir))
    return bool(is_mangled) or (isinstance(logdir, str) and "://" in logdir)


def local(logdir: str | os.PathLike[str]) -> Path:
    """Returns the run folder's local path. For a URL, that is a freshly fetched working copy."""
    return Remote(str(logdir)).fetch() if is_url(logdir) else Path(logdir).expanduser()


def existing(logdir: str | os.PathLike[str]) -> Path:
    """As `local`, but raises if there is no such folder."""
    if not (path := local(logdir)).is_dir():
        raise FileNotFoundError(f"`logdir` must be a run folder, but there is no folder {path}.")
    return path


class _Transfer(NamedTuple):
    """A file's stamps when it was last sent or fetched."""

    remote: str
    local: str | None


class Remote:
    """Synchronizes the local working copy at `path` with the objects at `url`."""

    def __init__(self, url: str) -> None:
        scheme, _, root = url.partition("://")
        scheme, self._root = scheme.lower(), re.sub("/+", "/", root).strip("/")
        if scheme not in _EXTRAS or not self._root or re.search(r"[*?\[]|::", root):
            raise ValueError(
                "A run folder must be a local path, or s3://BUCKET/PATH or gs://BUCKET/PATH "
                f"as text and without *, ? or [, not {url!r}."
            )
        try:
            self._files = fsspec.filesystem(scheme, use_listings_cache=False)
        except ImportError as error:
            extra = _EXTRAS[scheme]
            raise ImportError(f"{url} needs gantrain's extra: pip install '.[{extra}]'") from error
        self.url = f"{scheme}://{self._root}"
        home = user_cache("runs") / digest(_EXTRAS[scheme], self._root)
        self.path = home / "copy" / re.sub(r"^\W|[^\w.-]", "_", self._root.rpartition("/")[2])
        self.path.mkdir(parents=True, exist_ok=True)
        self._record, self._known = home / "known.json", dict[str, _Transfer]()
        self.turn = filelock.FileLock(home / "lock")  # Held to start training, or to copy.

    def fetch(self) -> Path:
        """Brings the copy up to date, and returns it."""
        self._between_runs(self._fetch, "read")
        return self.path

    def send_results(self) -> None:
        """Sends what was written outside training, such as an evaluation."""
        self._between_runs(self._send, "write to")

    def _between_runs(self, work: Callable[[], None], verb: str) -> None:
        """Runs a transfer, unless a local job is training: that job will send its newer files."""
        training = filelock.FileLock(self.path / ".lock", blocking=False)
        with self.turn, contextlib.suppress(filelock.Timeout), training:
            self._try(work, verb)

    def send_or_warn(self) -> None:
        try:
            self._try(self._send, "write to")
        except ConnectionError as error:
            never_sent = all(last.remote == _SENDING for last in self._known.values())
            cause = error.__cause__
            if _is_refusal(cause) or (never_sent and isinstance(cause, FileNotFoundError)):
                raise  # Denied access or a missing bucket is permanent, so retrying is useless.
            log.warning("%s. The run is safe in %s, and will be sent later.", error, self.path)

    @contextlib.contextmanager
    def sent_at_end(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            try:
                self._send_for_good()
            except OSError as error:  # The first error is the one to raise.
                log.warning("%s", error)
            raise
        self._send_for_good()

    def _send_for_good(self) -> None:
        try:
            self._try(self._send, "write to")
        except ConnectionError as error:
            raise ConnectionError(
                f"{error}. The run is safe in {self.path}. Resume it on this machine to send it."
            ) from error

    def _try(self, work: Callable[[], None], verb: str) -> None:
        known = read_versioned(self._record).get("known", {})
        self._known = {name: _Transfer(*stamps) for name, stamps in known.items()}
        try:
            _RETRYING.copy()(work)
        except FileExistsError:
            raise
        except Exception as error:  # Each provider's client has errors of its own.
            cause = str(error).rstrip(".") or type(error).__name__
            raise ConnectionError(f"Could not {verb} {self.url}: {cause}") from error
        finally:
            self._remember()

    def _fetch(self) -> None:
        remote, local = self._remote_stamps(), self._local_stamps()
        if remote and "gantrain.json" not in remote:
            raise FileExistsError(
                f"{self.url} holds {min(remote)!r} but no gantrain.json. In object storage, a run "
                "needs a path of its own."
            )
        unsent, outdated = self._changed_locally(local), self._changed_remotely(remote)
        was_deleted = outdated and not remote
        if was_deleted or any(map(_is_checkpoint, outdated)):  # The remote run takes priority.
            if any(_is_checkpoint(name) for name in unsent if name in local):
                aside = self._record.with_name(f"unsent_{time.time_ns()}")
                shutil.copytree(self.path, aside)
                log.warning("%s has changed. The files not yet sent are in %s.", self.url, aside)
            outdated |= unsent
        # Fetches files that a cache cleaner has removed, or `_send` would delete them remotely too.
        missing = {name for name in remote if name not in local}
        for name in sorted(outdated | missing, key=_transfer_order):
            if name in remote:
                with atomic_write(self.path / name) as partial:
                    self._files.get_file(f"{self._root}/{name}", str(partial))
                self._known[name] = _Transfer(remote[name], _stamp(self.path / name))
            else:
                (self.path / name).unlink(missing_ok=True)
                self._known.pop(name, None)

    def _send(self) -> None:
        local = self._local_stamps()
        if not (unsent := sorted(self._changed_locally(local), key=_transfer_order)):
            return
        if "gantrain.json" not in local:
            raise FileNotFoundError(f"{self.path} has lost its gantrain.json")
        remote, has_trained = self._remote_stamps(), any(map(_is_checkpoint, unsent))
        for name in sorted(self._changed_remotely(remote)):
            if name in remote and (name in unsent or (has_trained and _is_checkpoint(name))):
                raise FileExistsError(
                    f"Another job has written {self.url}/{name}. Stop it, or use another path. "
                    f"This job's files are in {self.path}."
                )
        self._known |= dict.fromkeys(unsent, _Transfer(_SENDING, None))
        self._remember()
        written = [name for name in unsent if name in local]
        removed = [name for name in reversed(unsent) if name not in local]
        for name in written:
            self._files.put_file(str(self.path / name), f"{self._root}/{name}")
        for name in filter(remote.__contains__, removed):
            self._files.rm_file(f"{self._root}/{name}")
        remote = self._remote_stamps()
        self._known = {name: last for name, last in self._known.items() if name not in removed}
        self._known |= {name: _Transfer(remote[name], local[name]) for name in written}

    def _remember(self) -> None:
        write_versioned(self._record, {"url": self.url, "known": self._known})

    def _changed_locally(self, stamps: dict[str, str]) -> set[str]:
        """Returns the files that this machine has written or removed since their last transfer."""
        same = {name for name, last in self._known.items() if last.local == stamps.get(name, "")}
        return {*stamps, *self._known} - same

    def _changed_remotely(self, stamps: dict[str, str]) -> set[str]:
        """Returns the objects that others have written or removed since their last transfer."""
        same = {name for name, x in self._known.items() if x.remote in (_SENDING, stamps.get(name))}
        return {*stamps, *self._known} - same

    def _local_stamps(self) -> dict[str, str]:
        files = {
            f.relative_to(self.path).as_posix(): f for f in self.path.rglob("*") if f.is_file()
        }
        return {name: _stamp(file) for name, file in files.items() if _is_shared(name)}

    def _remote_stamps(self) -> dict[str, str]:
        found = {}
        for path, info in self._files.find(self._root, detail=True).items():
            name = path.lstrip("/")[len(self._root) + 1 :]
            if info["type"] == "file" and _is_shared(name):
                version = info.get("ETag") or info.get("generation") or info.get("created")
                found[name] = f"{info['size']} {version}"
        return found


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def _is_shared(name: str) -> bool:
    """Whether a file is transferred: not locks, partial files, or names that escape the folder."""
    parts = re.split(r"[/\\]", name)
    return all(part and part[0] != "." for part in parts) and not PurePath(name).anchor


def _is_checkpoint(name: str) -> bool:
    return name.startswith("model.ckpt-")


def _transfer_order(name: str) -> tuple[bool, bool, bool, bool, str]:
    """Sort key for transfers, so that a partial one never looks complete.

    The manifest goes first. A checkpoint's index follows its data. The `checkpoint` list is last.
    """
    is_list = name.rpartition("/")[2] == "checkpoint"
    return name != "gantrain.json", is_list, name.endswith(".index"), _is_checkpoint(name), name
