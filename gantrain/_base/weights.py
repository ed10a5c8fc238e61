"""The check that the arrays from a weights file pass before a network is built from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_weights(
    weights: Mapping[str, NDArray[Any]], shapes: Mapping[str, Sequence[int]], failure: str
) -> None:
    """Raises `ValueError` unless `weights` are finite floats, with just these names and shapes.

    The message is `failure`, which names the file, and then the first fault.
    """
    for name, shape in shapes.items():
        if name not in weights:
            raise ValueError(f"{failure}: it lacks {name}.")
        if (value := weights[name]).shape != tuple(shape):
            raise ValueError(f"{failure}: its {name} has shape {value.shape}, not {tuple(shape)}.")
        if "float" not in value.dtype.name:  # To NumPy, bfloat16 is no kind of `floating`.
            raise ValueError(f"{failure}: its {name} holds {value.dtype}, not floats.")
        if not np.all(np.abs(value) <= np.finfo(np.float32).max):
            raise ValueError(f"{failure}: its {name} holds values that are not finite.")
    if others := sorted(weights.keys() - shapes.keys()):
        raise ValueError(f"{failure}: it also has {others[0]}.")
