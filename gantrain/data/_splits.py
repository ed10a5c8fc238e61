"""Folders that are split into images to train on and images to hold out."""

from pathlib import Path
from typing import NamedTuple

from gantrain._base.checks import warn
from gantrain.data._listing import wrapper_length

_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Split(NamedTuple):
    train: slice = slice(None)
    held_out: slice | None = None
    unused: tuple[tuple[str, str], ...] = ()  # As in `ImageSet.skipped`.


def find_split(source: Path, names: list[str], unread: list[str]) -> Split:
    """Returns the parts of the sorted images `names`. Where that is unclear, all are data."""
    _check_train_was_read(source, names, unread)
    start = wrapper_length(names)
    paths = [name[start:].split("/") for name in names]
    tops = [path[0] + "/" * (len(path) > 1) for path in paths]
    folders = list(dict.fromkeys(tops))
    if doubt := _doubt(folders, paths):
        warn(
            f"{source} is not read as a split, since {doubt}; so all its images are data, and "
            "any to be held out are among them"
        )
    found = {_role(folder): folder for folder in folders}
    if doubt or None in found or len(found) < 2:
        return Split()

    def rows(folder: str) -> slice:
        return slice(first := tops.index(folder), first + tops.count(folder))

    held_out, unused = found.get("valid") or found["test"], []
    if len(found) == 3:
        unused.append((names[0][:start] + found["test"][:-1], f"unused, as {held_out} is held out"))
    return Split(rows(found["train"]), rows(held_out), tuple(unused))


def _check_train_was_read(source: Path, names: list[str], unread: list[str]) -> None:
    """Fails if no image in `train/` was readable, since `valid/` would then pass for the data."""
    wrappers = names[0][: wrapper_length(names)].split("/")[:-1]
    for depth, wrapper in enumerate(wrappers):
        for *folders, _ in (name.split("/") for name in unread):
            beside = folders[depth] if folders[:depth] == wrappers[:depth] != folders else ""
            if _role(f"{wrapper}/") in ("valid", "test") and _role(f"{beside}/") == "train":
                raise ValueError(
                    f"{source} has readable images in {wrapper}/, but none in {beside}/"
                )


def _role(folder: str) -> str | None:
    return _ROLES.get(folder[:-1].casefold()) if folder.endswith("/") else None


def _doubt(folders: list[str], paths: list[list[str]]) -> str | None:
    """Says why folders that look like a split are not taken as one.

    A single such name is a class, since `train/` may hold pictures of trains.
    """
    named = [folder for folder in folders if _role(folder)]
    if len(named) < 2:
        below = {_role(path[1] + "/") if len(path) > 2 else None for path in paths}
        inside = "train" in below and None not in below and len(below) > 1
        return "train/ lies inside the classes, and not above them" if inside else None
    for role in "train", "valid", "test":
        if len(same := [folder for folder in named if _role(folder) == role]) > 1:
            return f"it has both {same[0]} and {same[1]}"
    if "train" not in map(_role, named):
        return f"it has {' and '.join(named)} but no images in a train/"
    others = [folder for folder in folders if folder not in named]
    return f"{others[0]} lies beside {' and '.join(named)}" if others else None
