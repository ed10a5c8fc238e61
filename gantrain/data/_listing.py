"""The files of a folder or a zip, under the same names and in the same order on any system."""

import copy
import heapq
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, ZipInfo

from gantrain.data._cache import checksum, is_entry
from gantrain.data._image_set import MAX_BYTES, MAX_FILE_BYTES, Options, reason

# What systems leave in folders and hide from the user, besides names that start with a dot.
_HIDDEN = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}

# What gantrain writes beside each of these files. A run may lie among its own data.
_OUTPUTS = {
    "gantrain.json": re.compile(
        r"(gantrain|settings)\.json|checkpoint|model\.ckpt-.*|events\.out\..*|graph\.pbtxt"
        r"|report\.html|projection\.(png|npy)|best\.keras|metrics\.jsonl|not_finite_\d+"
        r"|samples|recordings|damaged|projector(_config\.pbtxt)?"
    ),
    "compare.json": re.compile(r"compare\.(json|md|png)"),
}


class File(NamedTuple):
    name: str  # With "/" between folders.
    fault: str | None  # Why it is not worth opening.
    place: Any = None  # What its listing's `open` takes.
    length: int = 0
    stamp: str = ""  # Changes when its content does.


class Listing(NamedTuple):
    files: list[File]
    open: Callable[[Any], AbstractContextManager[IO[bytes]]]
    again: Callable[[], "Listing"]

    def stamps(self) -> list[object]:
        return [(file.name, file.stamp, file.fault) for file in self.files]


def list_folder(folder: Path, options: Options) -> Listing:
    """Lists all below `folder`, following links, but for gantrain's own caches and runs."""
    files = _arranged(list(_walk(folder, options.first_rules)))
    return Listing(
        files, lambda place: Path(place).open("rb"), lambda: list_folder(folder, options)
    )


def list_zip(path: Path, archive: ZipFile) -> Listing:
    """Lists the members of `archive`. They are read in place and never extracted."""
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_BYTES:
        raise ValueError(
            f"{archive.filename} unpacks to {unpacked / 1e9:,.0f} GB, "
            f"over the limit of {MAX_BYTES / 1e9:,.0f} GB"
        )

    @contextmanager
    def open_member(member: ZipInfo) -> Iterator[IO[bytes]]:
        # Each has a handle of its own: in some releases of Python 3.12 and 3.13, members that
        # share one lose their place when they seek.
        own = copy.copy(archive)
        with path.open("rb") as own.fp, own.open(member) as file:
            yield file

    # A member's own checksum stays the same when the member is damaged.
    with path.open("rb") as whole:
        stamp = checksum(whole)
    files = []
    for member in archive.infolist():
        *folders, last = _member_name(member).split("/")
        parts = [part for part in folders if part not in ("", ".", "..")] + [last]
        if last and not any(map(is_hidden, parts)):
            fault = "locked with a password" if member.flag_bits & 1 else _fault(member.file_size)
            files.append(File("/".join(parts), fault, member, member.file_size, stamp))
    return Listing(_arranged(files), open_member, lambda: list_zip(path, archive))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HIDDEN


def wrapper_length(names: Sequence[str]) -> int:
    """Returns the length of the leading folders that all `names` share, with the last slash."""
    ends = min(names, default=""), max(names, default="")
    shared = posixpath.commonpath([posixpath.dirname(name) for name in ends])
    return len(shared) + 1 if shared else 0


def _walk(root: Path, first_rules: bool) -> Iterator[File]:
    """Reads each folder once, by the path with the fewest links, and of those the shortest."""
    seen: dict[Path, str] = {}
    # Each has its number of links, its depth, its name, its path and the real folders above it.
    waiting: list[tuple[int, int, str, Path, tuple[Path, ...]]] = [(0, 0, "", root, ())]
    while waiting:
        links, depth, prefix, folder, above = heapq.heappop(waiting)
        if (real := folder.resolve()) in above:
            continue
        if not first_rules and any(each.is_relative_to(real) for each in above):
            yield File(prefix[:-1], "a link to a folder that it lies in")
        elif not first_rules and seen.setdefault(real, prefix) != prefix:
            yield File(prefix[:-1], f"the same folder as {seen[real][:-1]}, which is read once")
        else:
            try:
                paths = _contents(folder, first_rules)
            except OSError as error:
                if not prefix:
                    raise
                paths = []
                yield File(prefix[:-1], reason(error))
            for path in paths:
                name = prefix + os.fsencode(path.name).decode(errors="backslashreplace")
                try:
                    if not path.is_dir():
                        yield _file(name, path)
                    elif not is_entry(path):
                        rank = links + path.is_symlink(), depth + 1
                        heapq.heappush(waiting, (*rank, name + "/", path, (*above, real)))
                except OSError as error:
                    yield File(name, reason(error))


def _contents(folder: Path, with_outputs: bool) -> list[Path]:
    paths = [path for path in folder.iterdir() if not is_hidden(path.name)]
    for marker in () if with_outputs else _OUTPUTS.keys() & {path.name for path in paths}:
        paths = [path for path in paths if not _OUTPUTS[marker].fullmatch(path.name)]
    return paths


def _file(name: str, path: Path) -> File:
    length = path.stat().st_size
    if fault := _fault(length) if path.is_file() else "not a regular file":
        return File(name, fault)
    with path.open("rb", buffering=0) as file:
        return File(name, None, str(path), length, checksum(file))


def _fault(length: int) -> str | None:
    if length > MAX_FILE_BYTES:
        return f"over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB a file"
    return None if length else "empty file"


def _member_name(member: ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 without the flag that says so.
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name


def _arranged(files: list[File]) -> list[File]:
    """Drops a wrapping folder, composes the accents that macOS splits off, and sorts."""
    start = wrapper_length([file.name for file in files])
    files = [file._replace(name=unicodedata.normalize("NFC", file.name[start:])) for file in files]
    return sorted(files, key=lambda file: (file.name.casefold().replace("/", "\0"), file.name))
