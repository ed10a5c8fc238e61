"""Lists a folder or zip with the same names and order on any system, and finds its data split."""

import os
import posixpath
import re
import shutil
import tempfile
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile, ZipInfo, is_zipfile

from gantrain._base.cache import is_entry
from gantrain.data._image_set import MAX_BYTES, Options, reason

_MAX_FILE_BYTES = 2 * 10**9

# Hidden files and folders that operating systems create, besides names that start with a dot.
_HIDDEN = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}

# Patterns of the outputs that gantrain writes beside each of these marker files. None matches a
# whole folder, since the user may have a class called `samples` or `damaged`.
OUTPUTS = {
    "gantrain.json": r"(gantrain|settings)\.json|checkpoint|events\.out\.[^/]*|graph\.pbtxt"
    r"|not_finite_\d+/inputs\.npz"
    r"|(damaged/|not_finite_\d+/)?model\.ckpt-[^/]*|report\.html|projection\.(png|npy)|best\.keras"
    r"|metrics\.jsonl|samples/(latest|\d{7,})\.png|recordings/.*\.(npz|npy|json)"
    r"|projector/.*/(sprite\.png|tensors\.tsv|metadata\.tsv)|projector_config\.pbtxt",
    "compare.json": r"compare\.(json|md|png)",
}

# The words that mark a folder, file or column name as training, validation or test data.
_MARKS = {
    "train": "train(ing|val)?",
    "valid": "val(id|idate|idation)?|eval(uation)?|h[eo]ld ?out|^dev(?=( ?set)?$)",
    "test": "test(s|ing)?",
}
_ENDINGS = "(data)?sets?|data|images?|imgs?|split|dir|folder|a|b"  # As in `testset` or `trainA`.
HELD_OUT = {"valid", "test"}

# Names of columns and arrays that may assign each image to a split. A match of `part`, such as
# `is_valid` or `test_mask`, counts only if `mark` finds a split's word in it.
_SPLIT_NAME = re.compile(r"(.*_)?(split|partition)|(?P<part>is_.*|[^_]*(_mask)?)")

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class File(NamedTuple):
    name: str  # With "/" between folders.
    open: Opener  # Raises if the file is empty, too large or not a regular file.


@contextmanager
def listed(path: Path, options: Options) -> Iterator[list[File]]:
    """Yields the files of a folder or a zip. A zip stays open until the block ends."""
    if path.is_dir():
        yield list_folder(path, options)
    elif is_zipfile(path):
        with ZipFile(path) as archive:
            yield list_zip(archive, options)
    else:
        raise ValueError(
            f"{path} {'is not a folder or an intact zip' if path.exists() else 'does not exist'}"
        )


def list_folder(folder: Path, options: Options) -> list[File]:
    """Lists `folder` recursively, following links, without gantrain's own caches and outputs."""
    return _arranged(list(_walk(folder)), options)


def list_zip(archive: ZipFile, options: Options) -> list[File]:
    """Lists the members of `archive`, as `list_folder` would list them unpacked."""
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError("it unpacks to more than the limit of 1,000 GB")
    files = []
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 without the flag that says so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        *folders, last = name.split("/")
        parts = [part for part in folders if part not in ("", ".", "..")] + [last]
        if last and not any(map(_is_hidden, parts)):
            files.append(File("/".join(parts), partial(_open_member, archive, member)))
    return _arranged(files, options)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HIDDEN


def wrapper_length(names: Sequence[str]) -> int:
    """Returns the length of the leading folders that all `names` share, with the last slash."""
    ends = min(names, default=""), max(names, default="")
    shared = posixpath.commonpath([posixpath.dirname(name) for name in ends])
    return len(shared) + 1 if shared else 0


def _walk(root: Path) -> Iterator[File]:
    """Yields the files under `root`. Each folder is read once, by its real name before any link."""
    waiting, seen = deque([("", root)]), set[Path]()
    while waiting:
        prefix, folder = waiting.popleft()
        try:
            if (real := folder.resolve()) in seen:
                raise OSError("a link to a folder that is read already, or to one above that")
            seen |= {real, *real.parents}
            paths = [] if is_entry(folder) else sorted(folder.iterdir())
        except OSError as error:
            if not prefix:
                raise
            yield File(prefix[:-1], partial(_refuse, reason(error)))
            continue
        for path in (path for path in paths if not _is_hidden(path.name)):
            name = prefix + os.fsencode(path.name).decode(errors="backslashreplace")
            if os.path.isdir(path):  # noqa: PTH112  Unlike `Path.is_dir`, it never raises.
                waiting.insert(len(waiting) if path.is_symlink() else 0, (f"{name}/", path))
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
    """Yields a temporary copy, as decoders seek and a zip decompresses anew on each seek back."""
    _check_length(member.file_size)
    with tempfile.SpooledTemporaryFile(2**26) as copy:
        with archive.open(member) as stream:
            shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _check_length(length: int) -> None:
    if length > _MAX_FILE_BYTES:
        raise ValueError("over the limit of 2 GB a file")
    if not length:
        raise ValueError("empty file")


def own_outputs(names: list[str], patterns: dict[str, str] = OUTPUTS) -> set[str]:
    """Returns the names of the files that gantrain wrote."""
    found: set[str] = set()
    for folder, slash, last in (name.rpartition("/") for name in names):
        if last in patterns:
            output = re.compile(f"{re.escape(folder)}{slash}({patterns[last]})")
            found.update(filter(output.fullmatch, names))
    return found


def _arranged(files: list[File], options: Options) -> list[File]:
    """Sorts the files, without gantrain's outputs or a shared leading folder, under NFC names."""
    left_out = (options.leave_out or own_outputs)([file.name for file in files])
    files = [file for file in files if file.name not in left_out]
    start = wrapper_length([file.name for file in files])
    files = [file._replace(name=unicodedata.normalize("NFC", file.name[start:])) for file in files]
    return sorted(files, key=lambda file: (file.name.casefold().replace("/", "\0"), file.name))


@lru_cache(4096)
def mark(name: str) -> str | None:
    """Returns "train", "valid" or "test" for a name like `trainA`, `val2017` or `seg_test`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    for part, pattern in _MARKS.items():
        if re.search(rf"\b({pattern})({_ENDINGS})?\b", words):
            return part
    return None


def names_a_split(heading: str) -> bool:
    found = _SPLIT_NAME.fullmatch(heading)
    return bool(found and (found["part"] is None or mark(heading)))


def is_split(heading: str, values: set[str]) -> bool:
    """Whether a column or array, with these `values` for the training images, defines a split."""
    parts = {mark(value) for value in values if value}
    has_both = "train" in parts and bool(parts & HELD_OUT)
    if len(values) > 5:  # Among captions, or many classes, a "train" and a "test" mean nothing.
        return has_both and None not in parts
    return has_both or (names_a_split(heading) and len(values) > 1 and parts != {"train"})


def find_split(
    pictures: list[str], unread: list[str], options: Options
) -> tuple[list[str], list[str], dict[str, str]]:
    """Returns the pictures to train on, those to hold out, and the reason for each unused name.

    A picture's split is that of the first folder in its path that `mark` recognizes. Leading
    folders that all pictures share do not count, so that test images can be loaded by themselves.
    """
    # An unreadable train/ still counts, or the test images would be taken for training data.
    start = wrapper_length(pictures + [x for x in unread if mark(posixpath.dirname(x)) == "train"])
    marked = {name: list(filter(mark, name[start:].split("/")[:-1])) for name in pictures}
    if options.ignore_splits or not any(mark(x) in HELD_OUT for y in marked.values() for x in y):
        return pictures, [], {}
    parts: dict[str | None, list[str]] = defaultdict(list)
    for name, folders in marked.items():
        parts[mark(folders[0]) if folders else None].append(name)
    # A name such as train/test_tubes is a class if the held-out folder has it too.
    classes = {x for name in parts["valid"] + parts["test"] for x in marked[name][1:]}
    unclear = [name for name in parts[None] if "/" in name[start:]]
    unclear += [x for x in parts["train"] if HELD_OUT & set(map(mark, {*marked[x]} - classes))]
    if unclear or not parts["train"]:
        raise ValueError(
            "it has test or validation folders, and it is unclear whether "
            f"{(unclear or pictures)[0]} is to be trained on; put the training images in a train/ "
            "beside them, rename any that is a class, or set `ignore_splits` to train on all"
        )
    unused = dict.fromkeys(parts[None], "unused, as it lies beside the training folder")
    for name in parts["test"] if parts["valid"] else ():
        unused[marked[name][0]] = "unused, as the validation images are held out"
    return parts["train"], parts["valid"] or parts["test"], unused
