"""CIFAR-10 and CIFAR-100, as their archives for Python or in binary, packed or not."""

import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.pickles import read_pickle
from gantrain.data._array_files import Layout, as_stored
from gantrain.data._image_set import reason
from gantrain.data._listing import is_hidden

_TRAIN = re.compile(r"(data_batch_[1-5]|train)(\.bin)?")
_TEST = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")
_MOST_BYTES = 200 * 10**6  # In one member. CIFAR-100's largest has 155 million.


def cifar_layout(path: Path) -> Layout | None:
    """Returns `None` if `path` is neither a tar file nor a folder that has CIFAR's files."""
    try:
        files = dict(_members(path))
        if any("data_batch" in name for name in files) and not any(map(_NAMES.fullmatch, files)):
            raise ValueError("it has no batches.meta, which names the classes")
        if not any(map(_TRAIN.fullmatch, files)) or not any(map(_NAMES.fullmatch, files)):
            return None
        names = _class_names(next(files[name] for name in files if _NAMES.fullmatch(name)))
        if 0 < (found := sum("data_batch" in name for name in files)) < 5:
            raise ValueError(f"it has {found} of the five batches")
        train, test = (
            [_batch(name, files.pop(name)) for name in sorted(files) if part.fullmatch(name)]
            for part in (_TRAIN, _TEST)
        )
        images, labels = map(np.concatenate, zip(*train, strict=True))
        if not 0 <= labels.min() <= labels.max() < len(names):
            raise ValueError("some of its labels have no name")
    except Exception as error:  # A damaged archive or pickle raises all kinds.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"cannot read {path} as CIFAR: {reason(error)}") from error
    name = str(path.resolve())
    held_out = as_stored(f"{name} test", test[0][0]) if test else None
    return Layout(as_stored(name, images), as_stored("labels", labels), held_out, names)


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    def wanted(name: str, length: int) -> bool:
        found = any(pattern.fullmatch(name.lower()) for pattern in (_TRAIN, _TEST, _NAMES))
        return found and length <= _MOST_BYTES

    if path.is_dir():
        entries = [entry for entry in path.iterdir() if not is_hidden(entry.name)]
        # The folder that it was unpacked in holds one folder, perhaps beside the archive.
        inner = [entry for entry in entries if entry.is_dir()]
        if len(inner) == 1 and inner[0].name.lower().startswith("cifar-10"):
            entries = list(inner[0].iterdir())
        for entry in entries:
            if wanted(entry.name, 0) and entry.is_file() and entry.stat().st_size <= _MOST_BYTES:
                yield entry.name.lower(), entry.read_bytes()
    elif _is_tar(path):
        with tarfile.open(path, "r|*") as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if (
                    member.isfile()
                    and wanted(name, member.size)
                    and (file := archive.extractfile(member))
                ):
                    yield name.lower(), file.read()


def _is_tar(path: Path) -> bool:
    """An IDX file of blank pictures starts with zeros, and so would pass for an empty archive."""
    try:
        with tarfile.open(path, "r|*") as archive:
            return archive.next() is not None
    except tarfile.TarError:
        return False


def _batch(name: str, content: bytes) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    if name.endswith(".bin"):  # A row has its label, in CIFAR-100 after a coarse one, and pixels.
        rows = np.frombuffer(content, np.uint8).reshape(-1, 3073 + ("batch" not in name))
        pixels, labels = rows[:, -3072:], rows[:, -3073]
    else:
        fields = _fields(io.BytesIO(content))
        pixels, labels = fields["data"].values, fields.get("fine_labels") or fields["labels"]
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.asarray(labels, np.int64)


def _class_names(content: bytes) -> list[str]:
    if not content.startswith(b"\x80"):
        return content.decode().split()
    fields = _fields(io.BytesIO(content))
    return list(map(_text, fields.get("fine_label_names") or fields["label_names"]))


def _fields(file: IO[bytes]) -> dict[str, Any]:
    stand_ins = {
        "numpy.core.multiarray._reconstruct": _Bytes,
        "numpy._core.multiarray._reconstruct": _Bytes,
        "numpy.dtype": _Type,
        "numpy.ndarray": None,
        "_codecs.encode": lambda text, _: text.encode("latin1"),
    }
    return {_text(key): value for key, value in read_pickle(file, stand_ins).items()}


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


class _Type:
    """Stands in for a pickled dtype, which must be uint8."""

    def __init__(self, code: str, *_: Any) -> None:
        if code != "u1":
            raise ValueError(f"it has an array of type {code}, and not of bytes")

    def __setstate__(self, _: Any) -> None:
        """A byte has no byte order."""


class _Bytes:
    """Stands in for a pickled array."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0, np.uint8)

    def __setstate__(self, state: Any) -> None:
        _, shape, _, by_column, data = state
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, np.uint8)
        self.values = flat.reshape(shape, order="F" if by_column else "C")
