"""Grids of images, and TensorBoard summaries of a model tuple.

In a `tf.Graph` the summaries join the `SUMMARIES` collection. Otherwise they go to the default
`tf.summary` writer, at its default step. They show tensors that the model already has and never
call a network, so they change neither its state nor its randomness.
"""

from collections.abc import Callable, Sequence
from math import ceil, sqrt
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import sizes
from gantrain._base.images import tile
from gantrain._graph.network import scopes_of
from gantrain._steps.loss import regularizers
from gantrain._tuples import CycleGANModel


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
    """Returns `(n, height, width, channels)`, of which only n may be None."""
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


def add_gan_model_image_summaries(
    gan_model: Any, grid_size: int = 4, model_summaries: bool = True
) -> None:
    """Adds square grids of the batch's first real and generated images.

    Args:
        gan_model: A `GANModel` whose data are images `[n, height, width, channels]`.
        grid_size: The images along each side of a grid.
        model_summaries: Whether to call `add_gan_model_summaries` too.
    """
    _refuse_cyclegan(gan_model)
    check_count("grid_size", grid_size)
    for field in ("real_data", "generated_data"):
        (images,) = _first(gan_model, [field], grid_size**2, "grid_size")
        _image(field, image_reshaper(images, grid_size))
    if model_summaries:
        add_gan_model_summaries(gan_model)


def add_image_comparison_summaries(
    gan_model: Any, num_comparisons: int = 2, display_diffs: bool = False
) -> None:
    """Adds one image for an image-to-image model. Its rows are inputs, generated and real.

    Args:
        gan_model: A `GANModel` whose inputs and data are images `[n, height, width, channels]`.
        num_comparisons: How many examples to show, one in each column.
        display_diffs: Whether to add a row with |generated - real|.
    """
    _refuse_cyclegan(gan_model)
    fields = ["generator_inputs", "generated_data", "real_data"]
    rows = _first(gan_model, fields, num_comparisons, "num_comparisons")
    if display_diffs:
        rows.append(tf.abs(rows[1] - rows[2]))
    _image("image_comparison", image_reshaper(tf.concat(rows, axis=0), num_comparisons))


def add_cyclegan_image_summaries(cyclegan_model: Any) -> None:
    """Adds, for each direction, the first input beside its translation and its reconstruction.

    Args:
        cyclegan_model: A `CycleGANModel` whose data are images `[n, height, width, channels]`.
    """
    if not isinstance(cyclegan_model, CycleGANModel):
        raise ValueError(
            f"`cyclegan_model` must be a CycleGANModel; got a {type(cyclegan_model).__name__}. "
            "Use `add_gan_model_image_summaries` or `add_image_comparison_summaries`."
        )
    for name, model, back in [
        ("x2y", cyclegan_model.model_x2y, cyclegan_model.reconstructed_x),
        ("y2x", cyclegan_model.model_y2x, cyclegan_model.reconstructed_y),
    ]:
        with tf.name_scope(f"{name}_image_comparison_summaries"):
            fields = ["generator_inputs", "generated_data", "real_data"]
            row = _first(model._replace(real_data=back), fields, 1, "the batch size")
            _image("image_comparison", image_reshaper(tf.concat(row, axis=0), 3))


def add_stargan_image_summaries(
    stargan_model: Any, num_images: int = 2, display_diffs: bool = False
) -> None:
    """Adds inputs beside their translations into the batch's target domains, and back.

    Args:
        stargan_model: A `StarGANModel` whose data are images `[n, height, width, channels]`.
        num_images: How many inputs to show, each in an image of its own.
        display_diffs: Whether a second row shows each image's absolute difference from the input.
    """
    fields = ["input_data", "generated_data", "reconstructed_data"]
    columns = _first(stargan_model, fields, num_images, "num_images")
    images = tf.concat(columns, axis=2)
    if display_diffs:
        diffs = tf.concat([tf.abs(column - columns[0]) for column in columns], axis=2)
        images = tf.concat([images, diffs], axis=1)
    _image("stargan_image_generation", images)


def add_gan_model_summaries(gan_model: Any) -> None:
    """Adds a histogram of each variable of both networks, or of a CycleGAN's four.

    Args:
        gan_model: A model tuple of any family.
    """
    if isinstance(gan_model, CycleGANModel):
        _each_direction(add_gan_model_summaries, gan_model, "summaries")
        return
    for field in ("generator_variables", "discriminator_variables"):
        with tf.name_scope(field):
            for variable in getattr(gan_model, field):
                name = getattr(variable, "path", variable.name).replace(":", "_")
                if _in_graph():
                    # Reuse the variable's existing read. A new read would add a stateful op.
                    value = tf.compat.v1.get_default_graph().as_graph_element(variable)
                    tf.compat.v1.summary.histogram(name, value)
                else:
                    tf.summary.histogram(name, variable)


def add_regularization_loss_summaries(gan_model: Any) -> None:
    """Adds the sum of the regularization losses in each network's scope, if it has a scope.

    Args:
        gan_model: A model tuple of any family, in a graph.
    """
    if not _in_graph():
        raise RuntimeError(
            "Regularization losses are collected in a `tf.Graph`; this call is outside one. "
            "Make it where the model is built."
        )
    if isinstance(gan_model, CycleGANModel):
        _each_direction(
            add_regularization_loss_summaries, gan_model, "regularization_loss_summaries"
        )
        return
    for player in ("generator", "discriminator"):
        if scopes_of(gan_model, player):
            total = sum(tf.cast(part, tf.float32) for part in regularizers(gan_model, player))
            tf.compat.v1.summary.scalar(f"{player}_regularization_loss", total)


def _each_direction(add: Callable[[Any], None], model: CycleGANModel, suffix: str) -> None:
    for name, direction in [("x2y", model.model_x2y), ("y2x", model.model_y2x)]:
        with tf.name_scope(f"cyclegan_{name}_{suffix}"):
            add(direction)


def _refuse_cyclegan(gan_model: Any) -> None:
    if isinstance(gan_model, CycleGANModel):
        raise ValueError(
            "`gan_model` must have one generator; got a CycleGANModel. "
            "Use `add_cyclegan_image_summaries`."
        )


def _first(model: Any, fields: list[str], count: int, option: str) -> list[tf.Tensor]:
    """Returns each field's first `count` images as float32, with grey tiled to match colour."""
    check_count(option, count)
    batches = []
    for field in fields:
        images = tf.convert_to_tensor(getattr(model, field))
        size, *shape = image_batch_shape(field, images)
        if size is not None and size < count:
            raise ValueError(f"`{option}` needs {count} images; `{field}` has {size}. Lower it.")
        # A batch of unknown size can turn out short, which should not end a training run.
        images = tf.cast(images[:count], tf.float32)
        images = tf.pad(images, [[0, count - tf.shape(images)[0]], [0, 0], [0, 0], [0, 0]])
        batches.append(tf.ensure_shape(images, [count, *shape]))
    channels = max(images.shape[-1] for images in batches)
    return [tf.tile(images, [1, 1, 1, channels // images.shape[-1]]) for images in batches]


def _image(name: str, images: tf.Tensor) -> None:
    if _in_graph():
        tf.compat.v1.summary.image(name, images, max_outputs=images.shape[0])
    else:
        # Unlike the graph's op, this one clips to [0, 1] instead of scaling.
        low, high = tf.reduce_min(images), tf.reduce_max(images)
        scaled = tf.math.divide_no_nan(images - low, high - low)
        tf.summary.image(name, scaled, max_outputs=images.shape[0])


def _in_graph() -> bool:
    return not tf.compat.v1.executing_eagerly_outside_functions()
