"""A generator from images to images: a light decoder on a frozen, pretrained encoder."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count
from gantrain.networks._backbone import backbone
from gantrain.networks._layers import CropLike, DoublingConv
from gantrain.networks._projected import small_start


def translation_generator(
    input_channels: int = 3,
    output_channels: int = 3,
    *,
    residual: bool = False,
    scale: int = 1,
    width: int = 32,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a U-Net on a frozen ResNet-18, from `[n, height, width, channels]` to such images.

    Both are in [-1, 1], and may have any size. At inference its batch norm uses stored statistics,
    so an output pixel depends on its surroundings alone, and not on the batch or the image's size.

    Args:
        input_channels: 1 for grey, or 3.
        output_channels: 1 for grey, or 3.
        residual: Whether it predicts a change to its input, and so starts near the identity.
        scale: How many times longer the output's sides are than the input's.
        width: The decoder's channels at half the output's size. They double as the size halves.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_count("scale", scale)
    check_count("width", width, minimum=2)
    settings = {"kernel_initializer": small_start(), "dtype": dtype}

    def activated(x: Any) -> Any:
        return layers.ReLU(dtype=dtype)(layers.BatchNormalization(momentum=0.95, dtype=dtype)(x))

    def convolved(x: Any, filters: int) -> Any:
        return activated(layers.Conv2D(filters, 3, padding="same", **settings)(x))

    image = given = keras.Input([None, None, input_channels], name="images")
    if scale > 1:
        image = layers.UpSampling2D(scale, interpolation="bilinear", dtype="float32")(image)
    skips = [image, *backbone(stages=3, stored=True, dtype=dtype)(image)]
    x = convolved(skips.pop(), 4 * width)
    for skip, filters in zip(skips[::-1], [3 * width, 2 * width, width, width // 2], strict=True):
        x = CropLike(dtype=dtype)([DoublingConv(filters, **settings)(x), skip])
        x = activated(layers.Add(dtype=dtype)([x, layers.Dense(filters, **settings)(skip)]))
        x = convolved(x, filters) if filters > width else x
    x = layers.Conv2D(
        output_channels, 3, padding="same", kernel_initializer=small_start(0.01), dtype="float32"
    )(x)
    if not residual:
        return keras.Model(given, keras.ops.tanh(x), name="generator")
    x += image if input_channels <= output_channels else keras.ops.mean(image, 3, True)
    return keras.Model(given, ClipAtInference(dtype="float32")(x), name="generator")


@keras.saving.register_keras_serializable("gantrain")
class ClipAtInference(keras.Layer):
    """Clips to [-1, 1] in inference. In training, a clip or tanh would stall saturated pixels."""

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return x if training else tf.clip_by_value(x, -1, 1)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape
