"""The files of a folder or a zip, under the same names and in the same order on any system."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, ZipInfo

from gantrain.data._cache import stamp
from gantrain.data._image_set import MAX_BYTES, MAX_FILE_BYTES, reason

# What systems leave in folders and hide from the user, besides names that start with a dot.
_HIDDEN = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}


class File(NamedTuple):
    name: str  # With "/" between folders.
    place: Any  # What its listing's `open` takes.
    stamp: object  # Changes when the file does.
    fault: str | None  # Why it is not worth opening.


class Listing(NamedTuple):
    files: list[File]
    open: Callable[[Any], AbstractContextManager[IO[bytes]]]


def list_folder(folder: Path, cache_dir: Path) -> Listing:
    """Lists all below `folder`, following links, but for a cache that is kept in there."""
    files = _walk(folder, "", {folder.resolve(), cache_dir.resolve()})
    return Listing(_arranged(list(files)), lambda place: Path(place).open("rb"))


def list_zip(archive: ZipFile) -> Listing:
    """Lists the members of `archive`. They are read in place and never extracted."""
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_BYTES:
        raise ValueError(
            f"{archive.filename} unpacks to {unpacked / 1e9:,.0f} GB, "
            f"over the limit of {MAX_BYTES / 1e9:,.0f} GB"
        )

    @contextmanager
    def open_member(member: ZipInfo) -> Iterator[IO[bytes]]:
        with archive.open(member) as file:
            yield file
            while file.read(2**20):  # The checksum is compared only at the end.
                pass

    files = []
    for member in archive.infolist():
        *folders, last = _member_name(member).split("/")
        parts = [part for part in folders if part not in ("", ".", "..")] + [last]
        if last and not any(map(is_hidden, parts)):
            fault = "locked with a password" if member.flag_bits & 1 else _fault(member.file_size)
            files.append(File("/".join(parts), member, (member.file_size, member.CRC), fault))
    return Listing(_arranged(files), open_member)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HIDDEN


def wrapper_length(names: Sequence[str]) -> int:
    """Returns the length of the leading folders that all `names` share, with the last slash."""
    ends = min(names, default=""), max(names, default="")
    shared = posixpath.commonpath([posixpath.dirname(name) for name in ends])
    return len(shared) + 1 if shared else 0


def _walk(folder: Path, prefix: str, barred: set[Path]) -> Iterator[File]:
    for path in folder.iterdir():
        if is_hidden(path.name):
            continue
        name = prefix + os.fsencode(path.name).decode(errors="backslashreplace")
        try:
            if not path.is_dir():
                marks = stamp(path)
                fault = _fault(marks[0]) if path.is_file() else "not a regular file"
                yield File(name, str(path), marks, fault)
            elif path.resolve() not in barred:  # A link to a folder above would never end.
                yield from _walk(path, name + "/", barred | {path.resolve()})
        except OSError as error:
            yield File(name, None, None, reason(error))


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
