"""Published data sets: those that `load` knows by name, and CIFAR's archives."""

import io
import os
import re
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.hub import download
from gantrain._base.pickles import read_pickle
from gantrain.data._arrays import Arrays, idx_folder_arrays
from gantrain.data._image_set import reason

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"  # The one that Keras uses.
_CIFAR_CHECKSUMS = {
    10: "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    100: "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
}
# The files of CIFAR-10 and CIFAR-100, for Python or in binary.
_CIFAR_FILE = re.compile(
    r"(?P<train>(data_batch_[1-5]|train)(\.bin)?)|(?P<test>(test_batch|test)(\.bin)?)"
    r"|(?P<names>batches\.meta(\.txt)?|meta|fine_label_names\.txt)"
)
_MAX_CIFAR_BYTES = 200 * 10**6  # In one file. CIFAR-100's largest has 155 million.
_GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def mnist(*, full: bool = False) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns MNIST's training images, uint8 `[n, 28, 28, 1]`, and their labels, `[n]`.

    The first 10,000 ship with gantrain. With `full`, Keras downloads and caches all 60,000.
    MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges, under CC BY-SA 3.0.
    """
    if full:
        import keras

        (images, labels), _ = keras.datasets.mnist.load_data()
    else:
        with (resources.files(__package__) / "mnist.npz").open("rb") as file, np.load(file) as npz:
            images, labels = npz["x_train"], npz["y_train"]
    return images[..., np.newaxis], labels.astype(np.int64)


def _fashion(progress: bool) -> Arrays:
    installed = idx_folder_arrays(_DEBIAN_FASHION) if _DEBIAN_FASHION.is_dir() else None
    arrays = installed or _from_keras("fashion-mnist", "fashion_mnist", progress)
    return arrays._replace(class_names=_GARMENTS)


def _cifar(classes: int, progress: bool) -> Arrays:
    url = f"{_MIRROR}cifar-{classes}-python.tar.gz"
    arrays = cifar_arrays(download(url, _CIFAR_CHECKSUMS[classes], progress))
    assert arrays
    return arrays


def _from_keras(name: str, keras_name: str, progress: bool) -> Arrays:
    import keras

    try:
        with redirect_stdout(sys.stderr if progress else io.StringIO()):
            (images, labels), (test, _) = getattr(keras.datasets, keras_name).load_data()
    except Exception as error:  # Keras raises a bare Exception.
        raise OSError(
            f"cannot download {name}; try again, or give the path of a copy ({reason(error)})"
        ) from error
    return Arrays(images, labels, test)


# Each loader's argument says whether to show the progress of a download.
NAMED: dict[str, Callable[[bool], Arrays]] = {
    "mnist": lambda _: Arrays(*mnist()),
    "mnist-full": partial(_from_keras, "mnist-full", "mnist"),
    "fashion-mnist": _fashion,
    "cifar10": partial(_cifar, 10),
    "cifar100": partial(_cifar, 100),
}


def is_named(source: object) -> bool:
    """Whether `source` names a known data set. A file or folder called cifar10 is read instead."""
    if not isinstance(source, str) or source not in NAMED:
        return False
    return not (source.startswith("cifar") and Path(source).exists())


def cifar_arrays(path: Path) -> Arrays | None:
    """Reads CIFAR from a tar file or a folder. Returns `None` if `path` lacks CIFAR's files."""
    parts: dict[str, dict[str, bytes]] = {"train": {}, "test": {}, "names": {}}
    try:
        for name, length, read in _members(path):
            if (found := _CIFAR_FILE.fullmatch(name.lower())) and length <= _MAX_CIFAR_BYTES:
                parts[str(found.lastgroup)][name.lower()] = read()
        batches = sum("batch" in name for name in parts["train"])
        if batches and not (batches >= 5 and parts["names"]):
            raise ValueError("it lacks one of the five data batches, or batches.meta")
        if not (parts["train"] and parts["names"]):
            return None
        names = _class_names(parts["names"].popitem()[1])
        train = [_batch(*file) for file in sorted(parts["train"].items())]
        images, labels = map(np.concatenate, zip(*train, strict=True))
        if not 0 <= labels.min() <= labels.max() < len(names):
            raise ValueError("some of its labels have no name")
        held_out = _batch(*parts["test"].popitem())[0] if parts["test"] else None
    except Exception as error:  # A damaged archive or pickle can raise many exception types.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"cannot read it as CIFAR: {reason(error)}") from error
    return Arrays(images, labels, held_out, names)


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """Yields the name, the length and a reader of each file in a folder or a tar file."""
    if path.is_dir():
        # `path` may be where the archive was unpacked, with the files in its only sub-folder.
        inner = [entry for entry in path.glob("[!._]*") if entry.is_dir()]
        is_wrapped = len(inner) == 1 and inner[0].name.lower().startswith("cifar-10")
        for entry in filter(Path.is_file, (inner[0] if is_wrapped else path).iterdir()):
            yield entry.name, entry.stat().st_size, entry.read_bytes
        return
    try:
        archive = tarfile.open(path, "r|*")  # noqa: SIM115
    except tarfile.TarError:
        return
    with archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name.rpartition("/")[2], member.size, file.read


def _batch(name: str, content: bytes) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    if name.endswith(".bin"):  # A row is: coarse label (CIFAR-100 only), label, pixels.
        rows = np.frombuffer(content, np.uint8).reshape(-1, 3073 + ("batch" not in name))
        pixels, labels = rows[:, -3072:], rows[:, -3073]
    else:
        fields = _unpickled(content)
        _, shape, _, is_fortran, data = fields["data"].state
        flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, np.uint8)
        pixels = flat.reshape(shape, order="F" if is_fortran else "C")
        labels = fields.get("fine_labels") or fields["labels"]
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.asarray(labels, np.int64)


def _class_names(content: bytes) -> list[str]:
    if not content.startswith(b"\x80"):  # It is not a pickle.
        return content.decode().split()
    fields = _unpickled(content)
    return list(map(os.fsdecode, fields.get("fine_label_names") or fields["label_names"]))


def _unpickled(content: bytes) -> dict[str, Any]:
    """Reads a pickled dict as data. None of the code that it names is run."""
    stand_ins = {
        "numpy.core.multiarray._reconstruct": _StandIn,
        "numpy._core.multiarray._reconstruct": _StandIn,
        "numpy.dtype": _StandIn,
        "numpy.ndarray": None,
        "_codecs.encode": lambda text, _: text.encode("latin1"),
    }
    fields = read_pickle(io.BytesIO(content), stand_ins)
    return {os.fsdecode(key): x for key, x in fields.items()}


class _StandIn:
    """Takes the place of a pickled array or dtype, and only keeps its state."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state
