"""The MNIST digits."""

from importlib import resources

import numpy as np
from numpy.typing import NDArray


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
