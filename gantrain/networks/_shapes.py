"""Shape helpers that fit networks with 2x up- and downsampling to images of any size."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count


def check_arguments(image_shape: Sequence[int], most: int, width: int, classes: int) -> None:
    check_count("width", width)
    check_count("classes", classes, minimum=0)
    sides, has_channels = image_shape[:2], tuple(image_shape[2:]) in ((1,), (3,))
    if not has_channels or not 16 <= min(sides) <= max(sides) <= most:
        fix = "Resize the images" if has_channels else "The channels come last"
        raise ValueError(
            f"`image_shape` must be (height, width, 1 or 3) with sides from 16 to {most}, not "
            f"{tuple(image_shape)}. {fix}."
        )


def smallest_grid(image_shape: Sequence[int], grid: Any = None) -> tuple[int, int, int]:
    """Returns the smallest feature map's rows and columns, and the doublings to cover the image.

    Unless `grid` gives the rows and columns, the longer side is from 4 to 8.
    """
    if grid is not None:
        rows, columns = grid
        check_count("grid", min(rows, columns))
        factor = max(-(-image_shape[0] // rows), -(-image_shape[1] // columns))
        return rows, columns, int(factor - 1).bit_length()
    doublings = int(max(image_shape[:2])).bit_length() - 3
    rows, columns = (-(-side // 2**doublings) for side in image_shape[:2])
    return rows, columns, doublings


def for_each_size(image_shape: Sequence[int], name: str, setting: Any) -> list[int]:
    """Returns `setting` as a list with a count per resolution. A single number is repeated."""
    count = smallest_grid(image_shape)[2] + 1
    values = list(setting) if isinstance(setting, Sequence) else [setting] * count
    if len(values) != count:
        raise ValueError(f"These images have {count} stages, but `{name}` is {setting}.")
    for value in values:
        check_count(name, value)
    return values


def cropped(x: Any, image_shape: Sequence[int], dtype: str | None = None) -> Any:
    spare = [(0, have - want) for have, want in zip(x.shape[1:3], image_shape[:2], strict=True)]
    return x if spare == [(0, 0)] * 2 else keras.layers.Cropping2D(spare, dtype=dtype)(x)


def padded(x: Any, grid: Any = None) -> Any:
    """Returns the images zero-padded, so that repeated halving gives exactly the smallest grid."""
    rows, columns, doublings = smallest_grid(x.shape[1:], grid)
    lack = [
        (0, n * 2**doublings - have) for n, have in zip((rows, columns), x.shape[1:3], strict=True)
    ]
    return x if lack == [(0, 0)] * 2 else keras.layers.ZeroPadding2D(lack)(x)


def label_input() -> Any:
    return keras.Input([], dtype="int32", name="labels")


def one_hot(labels: tf.Tensor, classes: int) -> tf.Tensor:
    """Like `tf.one_hot`, but on a CPU a label out of range raises an error instead of giving 0s."""
    return tf.one_hot(tf.gather(tf.range(classes), tf.cast(labels, tf.int32)), classes)


@keras.saving.register_keras_serializable("gantrain")
class OneHot(keras.Layer):
    """`one_hot` as a Keras layer."""

    def __init__(self, classes: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.classes = classes

    def call(self, labels: tf.Tensor) -> tf.Tensor:
        return one_hot(labels, self.classes)

    def compute_output_shape(self, shape: Any) -> Any:
        return *shape, self.classes

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes}


@keras.saving.register_keras_serializable("gantrain")
class LearnedGrid(keras.Layer):
    """A learned constant input: one feature map, initially normal noise, tiled over the batch."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(shape)

    def build(self, _: Any) -> None:
        normal = keras.initializers.RandomNormal(stddev=1)
        self.grid = self.add_weight(self.shape, normal, name="grid")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tile(tf.expand_dims(self.grid, 0), [tf.shape(x)[0], 1, 1, 1])

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], *self.shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shape": self.shape}
