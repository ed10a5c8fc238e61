"""Which arrays of a source are its images, its labels and its test images."""

import re
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from gantrain.data._listing import is_hidden
from gantrain.data._stored import Stored, in_file, in_npz

# The names of images in a .npz file, in order of preference, and of their labels and test split.
_NPZ_LAYOUTS = {
    "x_train": ("y_train", "x_test"),
    "train_images": ("train_labels", "test_images"),
    "images": ("labels", "test_images"),
    "x": ("y", "x_test"),
    "arr_0": ("arr_1", ""),
}


class Layout(NamedTuple):
    images: Stored
    labels: Stored | None = None
    held_out: Stored | None = None


def is_npz(archive: ZipFile) -> bool:
    names = archive.namelist()
    return bool(names) and all(name.endswith(".npy") for name in names)


def npz_layout(path: Path, archive: ZipFile) -> Layout:
    """Goes by the usual names, or else takes the only array that could be images."""
    arrays = {
        member.removesuffix(".npy").lower(): in_npz(path, archive, member)
        for member in archive.namelist()
    }
    labels = arrays.get("labels") or arrays.get("y")
    for name, (labels_name, test_name) in _NPZ_LAYOUTS.items():
        if name in arrays:
            return Layout(arrays[name], arrays.get(labels_name, labels), arrays.get(test_name))
    candidates = [array for array in arrays.values() if len(array.shape) > 2 or len(arrays) == 1]
    if len(candidates) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{path} holds {found}; name the array of images x_train or images")
    return Layout(candidates[0], labels)


def file_layout(path: Path) -> Layout:
    """Takes a `.npy` or IDX file, and the labels beside it if it is named as MNIST's are."""
    images, name = in_file(path), _plain_name(path)
    wanted = re.sub(r"idx\d", "idx1", "labels".join(name.rsplit("images", 1)))
    labels = _files(path.parent).get(wanted) if "images" in name else None
    return Layout(images, in_file(labels) if labels else None)


def idx_folder_layout(folder: Path) -> Layout | None:
    """Returns `None` if no file directly in `folder` is named like IDX images."""
    found = {
        name: path
        for name, path in _files(folder).items()
        if re.search(r"images-idx\d?(-ubyte)?$", name)
    }
    test = [path for name, path in found.items() if re.search(r"\b(t10k|test)\b", name)]
    train = [path for path in found.values() if path not in test]
    if not train:
        train, test = test, []
    if len(train) > 1 or len(test) > 1:
        names = ", ".join(path.name for path in found.values())
        raise ValueError(f"{folder} holds several sets of IDX images ({names}); give one file")
    if not train:
        return None
    return file_layout(train[0])._replace(held_out=in_file(test[0]) if test else None)


def _files(folder: Path) -> dict[str, Path]:
    """Returns the files that may be images or labels. An unpacked copy beats its `.gz`."""
    paths = (path for path in folder.iterdir() if re.search("images|labels", path.name.lower()))
    return {
        _plain_name(path): path
        for path in sorted(paths, reverse=True)
        if path.is_file() and not is_hidden(path.name)
    }


def _plain_name(path: Path) -> str:
    """Copies of MNIST differ in letter case, in separators and in being gzipped."""
    return re.sub(r"[._ ]", "-", path.name.lower().removesuffix(".gz"))
