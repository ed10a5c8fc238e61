"""The data sets that `load` knows by name."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from gantrain._base.downloads import download
from gantrain.data._arrays import from_arrays
from gantrain.data._cifar import from_cifar
from gantrain.data._image_set import ImageSet, Options, reason
from gantrain.data._layouts import Layout, idx_folder_layout
from gantrain.data._mnist import mnist
from gantrain.data._stored import in_memory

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


def _shipped_digits(options: Options) -> ImageSet:
    images, labels = mnist()
    return from_arrays(Layout(in_memory("mnist", images), in_memory("labels", labels)), options)


def _all_digits(options: Options) -> ImageSet:
    return from_arrays(_download("mnist-full", "mnist", options), options)


def _fashion(options: Options) -> ImageSet:
    installed = idx_folder_layout(_DEBIAN_FASHION) if _DEBIAN_FASHION.is_dir() else None
    data = from_arrays(installed or _download("fashion-mnist", "fashion_mnist", options), options)
    return data._replace(classes=tuple(_GARMENTS[int(name)] for name in data.classes))


def _cifar(name: str, options: Options) -> ImageSet:
    file, checksum = _CIFAR[name]
    found = from_cifar(download(_MIRROR + file, checksum, options.progress), options)
    assert found
    return found


def _download(name: str, keras_name: str, options: Options) -> Layout:
    import keras

    try:
        with redirect_stdout(sys.stderr if options.progress else io.StringIO()):
            (images, labels), (test, _) = getattr(keras.datasets, keras_name).load_data()
    except Exception as error:  # Keras raises a bare Exception.
        raise OSError(
            f"cannot download {name}; try again, or give the path of a copy ({reason(error)})"
        ) from error
    return Layout(
        in_memory(name, images), in_memory("labels", labels), in_memory(f"{name} test", test)
    )


NAMED: dict[str, Callable[[Options], ImageSet]] = {
    "mnist": _shipped_digits,
    "mnist-full": _all_digits,
    "fashion-mnist": _fashion,
    **{name: partial(_cifar, name) for name in _CIFAR},
}


def is_named(source: object) -> bool:
    """A file or folder called cifar10 was read as such before that was a name, and so still is."""
    return (
        isinstance(source, str)
        and source in NAMED
        and not (source in _CIFAR and Path(source).exists())
    )
