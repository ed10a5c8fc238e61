"""Folders whose names mark them as training, validation or test data."""

import re
from collections import defaultdict
from pathlib import Path

from gantrain.data._image_set import Options
from gantrain.data._listing import wrapper_length

_MARKS = {
    "train": "train(ing|val)?",
    "valid": "val(id|idate|idation)?|eval(uation)?|h[eo]ld ?out",
    "test": "test(s|ing)?",
}
_HELD_OUT = {"valid", "test"}

Folder = tuple[str, ...]


def mark(name: str) -> str | None:
    """Returns the part that a word in `name` marks, as in `seg_test`, `val2017` or `trainA`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    for part, pattern in _MARKS.items():
        if re.search(rf"\b({pattern})(set|data|dataset|images|imgs)?\b", words):
            return part
    return None


def find_split(
    source: Path, pictures: list[str], unread: list[str], options: Options
) -> tuple[list[str], list[str], dict[str, str]]:
    """Returns the pictures to train on, those to hold out, and why anything is in neither.

    A folder is split if it has a training folder and a held-out folder side by side in it. Any
    other name that marks held-out data is refused, since it could as well be a class.
    """
    if options.ignore_splits or not pictures:
        return pictures, [], {}
    folders = {_folder(name) for name in pictures}
    marks: dict[Folder, set[str | None]] = defaultdict(set)
    for folder in folders | {_folder(name) for name in unread}:
        for depth, name in enumerate(folder):
            # An unreadable train/ still counts, or the test images would pass for the data.
            if folder in folders or mark(name) == "train":
                marks[folder[:depth]].add(mark(name))
    splits = {folder for folder, found in marks.items() if "train" in found and found & _HELD_OUT}
    wrappers = pictures[0][: wrapper_length(pictures)]  # If all are test data, that is meant.
    # A name such as test_tubes is a class if the held-out folder has it too.
    classes = {
        name
        for folder in folders
        for depth in range(len(folder))
        if folder[:depth] in splits and mark(folder[depth]) in _HELD_OUT
        for name in folder[depth + 1 :]
    }

    def part_of(folder: Folder) -> tuple[str | None, str]:
        """Returns the part, and the folder that marks it."""
        in_train = False
        for depth, name in enumerate(folder):
            part, path = mark(name), "/".join(folder[: depth + 1])
            if in_train and name in classes:
                break
            if folder[:depth] in splits:
                if part is None:
                    raise ValueError(
                        f"{source} has {path}/ beside its training and held-out folders; move it "
                        "into one of them or away, give the training folder's own path, or set "
                        "`ignore_splits` to train on all the images"
                    )
                if part != "train":
                    return part, path
                in_train = True
            elif part in _HELD_OUT and not wrappers.startswith(f"{path}/"):
                raise ValueError(
                    f"{source} has {path}/, which is named as test or validation data, but no "
                    "train/ beside it; move the training images into a train/, or, if that name "
                    "is a class, rename it or set `ignore_splits`"
                )
        return None if folder in splits else "train", ""

    parts = {folder: part_of(folder) for folder in sorted(folders)}
    held_out = "valid" if any(part == "valid" for part, _ in parts.values()) else "test"
    chosen: dict[str, list[str]] = {"train": [], held_out: []}
    unused = {}
    for name in pictures:
        part, path = parts[_folder(name)]
        if part in chosen:
            chosen[part].append(name)
        elif part:
            unused[path] = "unused, as the validation images are held out"
        else:
            unused[name] = "unused, as it lies beside the training and held-out folders"
    return chosen["train"], chosen[held_out], unused


def _folder(name: str) -> Folder:
    return tuple(name.split("/")[:-1])
