"""The files of a folder or a zip, under the same names and in the same order on any system."""

import heapq
import os
import posixpath
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile, ZipInfo

from gantrain.data._cache import is_entry
from gantrain.data._image_set import MAX_BYTES, MAX_FILE_BYTES, Options, reason

# What systems leave in folders and hide from the user, besides names that start with a dot.
_HIDDEN = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}

# What gantrain writes beside each of these files. No pattern takes in a whole folder, since a
# class of the user's may be called `samples` or `damaged`.
_OUTPUTS = {
    "gantrain.json": r"(gantrain|settings)\.json|checkpoint|events\.out\.[^/]*|graph\.pbtxt"
    r"|not_finite_\d+/inputs\.npz"
    r"|(damaged/|not_finite_\d+/)?model\.ckpt-[^/]*|report\.html|projection\.(png|npy)|best\.keras"
    r"|metrics\.jsonl|samples/(latest|\d{7,})\.png|recordings/.*\.(npz|npy|json)"
    r"|projector/.*/(sprite\.png|tensors\.tsv|metadata\.tsv)|projector_config\.pbtxt",
    "compare.json": r"compare\.(json|md|png)",
}
_RUN_FOLDERS_OF_RELEASE_2 = r"|(samples|recordings|damaged|projector)/.*"

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class File(NamedTuple):
    name: str  # With "/" between folders.
    open: Opener  # It raises if the file is not worth reading.


def list_folder(folder: Path, options: Options) -> list[File]:
    """Lists all below `folder`, following links, but for gantrain's own caches and outputs."""
    return _arranged(list(_walk(folder, once=options.files_of_release != 1)), options)


def list_zip(archive: ZipFile, options: Options) -> list[File]:
    """Lists the members of `archive`, as `list_folder` would list them unpacked."""
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > MAX_BYTES:
        raise ValueError(
            f"{archive.filename} unpacks to {unpacked / 1e9:,.0f} GB, "
            f"over the limit of {MAX_BYTES / 1e9:,.0f} GB"
        )
    files = []
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 without the flag that says so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        *folders, last = name.split("/")
        parts = [part for part in folders if part not in ("", ".", "..")] + [last]
        if last and not any(map(is_hidden, parts)):
            files.append(File("/".join(parts), partial(_open_member, archive, member)))
    return _arranged(files, options)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HIDDEN


def wrapper_length(names: Sequence[str]) -> int:
    """Returns the length of the leading folders that all `names` share, with the last slash."""
    ends = min(names, default=""), max(names, default="")
    shared = posixpath.commonpath([posixpath.dirname(name) for name in ends])
    return len(shared) + 1 if shared else 0


def _walk(root: Path, once: bool) -> Iterator[File]:
    """Reads each folder `once`, by the path with the fewest links, and of those the shortest."""
    seen: dict[Path, str] = {}
    # Each has its number of links, its depth, its name, its path and the real folders above it.
    waiting: list[tuple[int, int, str, Path, tuple[Path, ...]]] = [(0, 0, "", root, ())]
    while waiting:
        links, depth, prefix, folder, above = heapq.heappop(waiting)
        if (real := folder.resolve()) in above:
            continue
        try:
            if once and any(each.is_relative_to(real) for each in above):
                raise OSError("a link to a folder that it lies in")
            if once and seen.setdefault(real, prefix) != prefix:
                raise OSError(f"the same folder as {seen[real][:-1]}, which is read once")
            paths = [] if is_entry(folder) else list(folder.iterdir())
        except OSError as error:
            if not prefix:
                raise
            yield File(prefix[:-1], partial(_refuse, reason(error)))
            continue
        for path in paths:
            name = prefix + os.fsencode(path.name).decode(errors="backslashreplace")
            if is_hidden(path.name):
                continue
            if os.path.isdir(path):  # noqa: PTH112  Unlike `Path.is_dir`, it never raises.
                rank = links + path.is_symlink(), depth + 1
                heapq.heappush(waiting, (*rank, name + "/", path, (*above, real)))
            else:
                yield File(name, partial(open_file, path))


def _refuse(why: str) -> IO[bytes]:
    raise ValueError(why)


def open_file(path: Path) -> IO[bytes]:
    length = path.stat().st_size
    if not path.is_file():
        raise ValueError("not a regular file")
    _check_length(length)
    return path.open("rb")


@contextmanager
def _open_member(archive: ZipFile, member: ZipInfo) -> Iterator[IO[bytes]]:
    """Yields a nameless copy. Decoders seek, and a member unpacks again for each step back."""
    if member.flag_bits & 1:
        raise ValueError("locked with a password")
    _check_length(member.file_size)
    with tempfile.SpooledTemporaryFile(2**26) as copy:
        with archive.open(member) as stream:
            shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _check_length(length: int) -> None:
    if length > MAX_FILE_BYTES:
        raise ValueError(f"over the limit of {MAX_FILE_BYTES / 1e9:.0f} GB a file")
    if not length:
        raise ValueError("empty file")


def _arranged(files: list[File], options: Options) -> list[File]:
    """Drops gantrain's outputs and a wrapping folder, composes macOS's split accents, and sorts."""
    for folder, _, marker in [file.name.rpartition("/") for file in files]:
        if marker in _OUTPUTS and options.files_of_release != 1:
            names = _OUTPUTS[marker]
            if options.files_of_release == 2 and marker == "gantrain.json":
                names += _RUN_FOLDERS_OF_RELEASE_2
            output = re.compile(f"{re.escape(folder and folder + '/')}({names})")
            files = [file for file in files if not output.fullmatch(file.name)]
    if options.files_of_release == 1:
        files = [file for file in files if not file.name.lower().endswith((".heic", ".heif"))]
    start = wrapper_length([file.name for file in files])
    files = [file._replace(name=unicodedata.normalize("NFC", file.name[start:])) for file in files]
    return sorted(files, key=lambda file: (file.name.casefold().replace("/", "\0"), file.name))
