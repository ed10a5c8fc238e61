"""The data sets that `load` knows by name."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gantrain._base.downloads import download
from gantrain.data._array_files import Layout, as_stored, idx_folder_layout
from gantrain.data._cifar import cifar_layout
from gantrain.data._image_set import reason

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"  # The one that Keras uses.
_CIFAR = {
    "cifar10": (
        "cifar-10-python.tar.gz",
        "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    ),
    "cifar100": (
        "cifar-100-python.tar.gz",
        "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    ),
}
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


def _shipped_digits(progress: bool) -> Layout:
    images, labels = mnist()
    return Layout(as_stored("mnist", images), as_stored("labels", labels))


def _fashion(progress: bool) -> Layout:
    installed = idx_folder_layout(_DEBIAN_FASHION) if _DEBIAN_FASHION.is_dir() else None
    layout = installed or _from_keras("fashion-mnist", "fashion_mnist", progress)
    return layout._replace(class_names=_GARMENTS)


def _cifar(name: str, progress: bool) -> Layout:
    file, checksum = _CIFAR[name]
    found = cifar_layout(download(_MIRROR + file, checksum, progress))
    assert found
    return found


def _from_keras(name: str, keras_name: str, progress: bool) -> Layout:
    import keras

    try:
        with redirect_stdout(sys.stderr if progress else io.StringIO()):
            (images, labels), (test, _) = getattr(keras.datasets, keras_name).load_data()
    except Exception as error:  # Keras raises a bare Exception.
        raise OSError(
            f"cannot download {name}; try again, or give the path of a copy ({reason(error)})"
        ) from error
    return Layout(
        as_stored(name, images), as_stored("labels", labels), as_stored(f"{name} test", test)
    )


# Each takes whether to show the progress of a download.
NAMED: dict[str, Callable[[bool], Layout]] = {
    "mnist": _shipped_digits,
    "mnist-full": partial(_from_keras, "mnist-full", "mnist"),
    "fashion-mnist": _fashion,
    **{name: partial(_cifar, name) for name in _CIFAR},
}


def is_named(source: object) -> bool:
    """Whether `source` names a known data set. A file or folder called cifar10 is read instead."""
    return (
        isinstance(source, str)
        and source in NAMED
        and not (source in _CIFAR and Path(source).exists())
    )
