"""Fitting a network that doubles or halves its maps to images of any size."""

from collections.abc import Sequence
from typing import Any

import keras

from gantrain._base.checks import check_count


def check_arguments(image_shape: Sequence[int], most: int, width: int, classes: int) -> None:
    check_count("width", width)
    check_count("classes", classes, minimum=0)
    sides = image_shape[:2]
    if (
        len(image_shape) != 3
        or image_shape[2] not in (1, 3)
        or not 16 <= min(sides) <= max(sides) <= most
    ):
        raise ValueError(
            f"`image_shape` must be (height, width, 1 or 3) with sides from 16 to {most}, not "
            f"{tuple(image_shape)}. Resize the images."
        )


def smallest_grid(image_shape: Sequence[int]) -> tuple[int, int, int]:
    """Rows and columns, from 4 to 8 on the longer side, and the doublings that cover the image."""
    doublings = int(max(image_shape[:2])).bit_length() - 3
    rows, columns = (-(-side // 2**doublings) for side in image_shape[:2])
    return rows, columns, doublings


def cropped(x: Any, image_shape: Sequence[int], dtype: str | None = None) -> Any:
    spare = [(0, have - want) for have, want in zip(x.shape[1:3], image_shape[:2], strict=True)]
    return x if spare == [(0, 0)] * 2 else keras.layers.Cropping2D(spare, dtype=dtype)(x)


def label_input() -> Any:
    return keras.Input([], dtype="int32", name="labels")
