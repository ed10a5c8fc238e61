"""Many images as one."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import sizes
from gantrain._base.images import tile


def image_grid(
    input_tensor: Any,
    grid_shape: Sequence[int],
    image_shape: Sequence[int] = (32, 32),
    num_channels: int = 3,
) -> tf.Tensor:
    """Tiles images, row by row, as one `[1, rows * height, columns * width, channels]`.

    Args:
        input_tensor: Images `[n, height, width, channels]`, or each flattened to a row.
        grid_shape: `(rows, columns)`, whose product must be n.
        image_shape: `(height, width)`.
        num_channels: The images' channels.
    """
    images = tf.convert_to_tensor(input_tensor)
    (rows, columns), (height, width) = grid_shape, image_shape
    shapes = [[None, height, width, num_channels], [None, height * width * num_channels]]
    if not any(map(images.shape.is_compatible_with, shapes)):
        raise ValueError(
            f"`input_tensor` must have shape {shapes[0]} or {shapes[1]}; got {images.shape}. "
            "Set `image_shape` and `num_channels` to those of the images."
        )
    _check_fills(grid_shape, sizes(images)[0] if images.shape.rank else None)
    return tile(tf.reshape(images, [-1, height, width, num_channels]), rows, columns, tf)[None]


def python_image_grid(input_array: Any, grid_shape: Sequence[int]) -> Any:
    """Tiles images, row by row, as one array `[rows * height, columns * width, channels]`.

    Args:
        input_array: Images `[n, height, width, channels]`.
        grid_shape: `(rows, columns)`, whose product must be n.
    """
    images = np.asarray(input_array)
    _check_fills(grid_shape, image_batch_shape("input_array", images)[0])
    return tile(images, *grid_shape)


def image_reshaper(images: Any, num_cols: int | None = None) -> tf.Tensor:
    """`image_grid` for any number of images, with zeros in the cells left over.

    `images` is `[n, height, width, c]` or a list of `[height, width, c]`. Without `num_cols`,
    the grid is about square.
    """
    images = tf.convert_to_tensor(images)
    count, height, width, channels = image_batch_shape("images", images)
    if not count:
        raise ValueError(
            f"`images` must hold a known number of images, at least one; got {images.shape}. "
            "Declare the number with `tf.ensure_shape`."
        )
    columns = ceil(sqrt(count)) if num_cols is None else num_cols
    check_count("num_cols", columns)
    rows = ceil(count / columns)
    padded = tf.pad(images, [[0, rows * columns - count], [0, 0], [0, 0], [0, 0]])
    return image_grid(padded, (rows, columns), (height, width), channels)


def image_batch_shape(name: str, images: Any) -> tuple[Any, ...]:
    """`(n, height, width, channels)`, of which only n may be None."""
    shape = tf.TensorShape(images.shape)
    if shape.rank != 4 or not shape[1:].is_fully_defined():
        raise ValueError(
            f"`{name}` must be images of a known size, [n, height, width, channels]; got {shape}. "
            "Reshape them; grey images need a last axis of 1."
        )
    return tuple(shape.as_list())


def _check_fills(grid_shape: Sequence[int], count: int | None) -> None:
    rows, columns = grid_shape
    if any(not tf.is_tensor(side) and side < 1 for side in grid_shape):
        raise ValueError(f"`grid_shape` must have a row and a column; got {rows} by {columns}.")
    if count not in (None, rows * columns):
        raise ValueError(
            f"`grid_shape` {rows} by {columns} needs {rows * columns} images; got {count}. "
            "Slice the batch, or use `image_reshaper`, which pads."
        )
