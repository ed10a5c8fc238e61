"""A run folder in object storage, and this machine's working copy of it.

An object appears whole or not at all. So with the files sent in the order in which a local run
writes them, a job that is killed at any moment leaves a folder that resumes.
"""

import contextlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

import filelock
import fsspec  # type: ignore[import-untyped]
import tenacity

from gantrain._base.files import digest, read_versioned, replacing, user_cache, write_versioned

log = logging.getLogger("gantrain")

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_SENDING = "sending"  # In place of a stamp: the object may be the old one or the new one.
_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(Exception)
    & tenacity.retry_if_not_exception_type((FileExistsError, PermissionError)),
    wait=tenacity.wait_exponential(1),
    stop=tenacity.stop_after_attempt(4),
    reraise=True,
)


def is_url(logdir: Any) -> bool:
    """`Path` drops a slash of `s3://`. That is refused as a URL, and never taken for a folder."""
    is_mangled = re.match(r"(?i)(s3|gs|gcs):[/\\]", str(logdir))
    return bool(is_mangled) or (isinstance(logdir, str) and "://" in logdir)


def local(logdir: str | os.PathLike[str]) -> Path:
    """The run folder itself, or for a URL an up-to-date copy."""
    return Remote(str(logdir)).fetch() if is_url(logdir) else Path(logdir).expanduser()


class Remote:
    """`known` has, for each file as it was last sent or fetched, its stamps there and here."""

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
        self._record, self._known = home / "known.json", dict[str, list[Any]]()
        self.turn = filelock.FileLock(home / "lock")  # Held to start training, or to copy.

    def fetch(self) -> Path:
        """Brings the copy up to date, and returns it."""
        self._between_runs(self._fetch, "read")
        return self.path

    def send_results(self) -> None:
        """Sends what was written outside training, such as an evaluation."""
        self._between_runs(self._send, "write to")

    def _between_runs(self, work: Callable[[], None], verb: str) -> None:
        """Does nothing while this machine trains: the copy is then the newer, and will be sent."""
        training = filelock.FileLock(self.path / ".lock", blocking=False)
        with self.turn, contextlib.suppress(filelock.Timeout), training:
            self._try(work, verb)

    def send_or_warn(self) -> None:
        try:
            self._try(self._send, "write to")
        except ConnectionError as error:
            never_sent = all(stamp == _SENDING for stamp, _ in self._known.values())
            if never_sent and isinstance(error.__cause__, FileNotFoundError | PermissionError):
                raise  # No such bucket, or no right to it: a mistake, which will not pass.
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
        self._known = read_versioned(self._record).get("known", {})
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
        there, here = self._there(), self._here()
        if there and "gantrain.json" not in there:
            raise FileExistsError(
                f"{self.url} holds {min(there)!r} but no gantrain.json. In object storage, a run "
                "needs a path of its own."
            )
        unsent, changed = self._unsent(here), self._changed(there)
        # Unless another job has trained on or the run was deleted, what is unsent still counts.
        if (changed and not there) or any(map(_is_checkpoint, changed)):
            if any(map(_is_checkpoint, unsent & here.keys())):
                aside = shutil.copytree(
                    self.path, self._record.with_name(f"unsent_{time.time_ns()}")
                )
                log.warning("%s has changed. What had not reached it is in %s.", self.url, aside)
            changed |= unsent
        # What a cleaner of caches has removed comes back, or it would be removed there too.
        for name in sorted(changed | there.keys() - here.keys(), key=_order):
            if name in there:
                with replacing(self.path / name) as partial:
                    self._files.get_file(f"{self._root}/{name}", str(partial))
                self._known[name] = [there[name], _stamp(self.path / name)]
            else:
                (self.path / name).unlink(missing_ok=True)
                self._known.pop(name, None)

    def _send(self) -> None:
        here = self._here()
        if not (unsent := self._unsent(here)):
            return
        if "gantrain.json" not in here:
            raise FileNotFoundError(f"{self.path} has lost its gantrain.json")
        there, trains = self._there(), any(map(_is_checkpoint, unsent))
        for name in sorted(self._changed(there) & there.keys()):
            if name in unsent or (trains and _is_checkpoint(name)):
                raise FileExistsError(
                    f"Another job has written {self.url}/{name}. Stop it, or use another path. "
                    f"This job's files are in {self.path}."
                )
        self._known |= {name: [_SENDING, None] for name in unsent}
        self._remember()
        for name in sorted(unsent & here.keys(), key=_order):
            self._files.put_file(str(self.path / name), f"{self._root}/{name}")
        for name in sorted(unsent & there.keys() - here.keys(), key=_order, reverse=True):
            self._files.rm_file(f"{self._root}/{name}")
        there = self._there()
        for name in unsent:
            if name in here:
                self._known[name] = [there[name], here[name]]
            else:
                del self._known[name]

    def _remember(self) -> None:
        write_versioned(self._record, {"url": self.url, "known": self._known})

    def _unsent(self, here: dict[str, str]) -> set[str]:
        """The files that this machine has written or removed."""
        same = {name for name, (_, stamp) in self._known.items() if stamp == here.get(name, "")}
        return (here.keys() | self._known.keys()) - same

    def _changed(self, there: dict[str, str]) -> set[str]:
        """The objects that anyone else has written or removed."""
        same = {
            name for name, (old, _) in self._known.items() if old in (_SENDING, there.get(name))
        }
        return (there.keys() | self._known.keys()) - same

    def _here(self) -> dict[str, str]:
        files = {
            f.relative_to(self.path).as_posix(): f for f in self.path.rglob("*") if f.is_file()
        }
        return {name: _stamp(file) for name, file in files.items() if _is_shared(name)}

    def _there(self) -> dict[str, str]:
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
    """Leaves out locks and unfinished files, and any object's name that leads out of the folder."""
    parts = re.split(r"[/\\]", name)
    return all(part and part[0] != "." for part in parts) and not PurePath(name).anchor


def _is_checkpoint(name: str) -> bool:
    return name.startswith("model.ckpt-")


def _order(name: str) -> tuple[bool, bool, bool, bool, str]:
    """The manifest, all else, the checkpoints' data, the indices that announce it, their list."""
    is_list = name.rpartition("/")[2] == "checkpoint"
    return name != "gantrain.json", is_list, name.endswith(".index"), _is_checkpoint(name), name
