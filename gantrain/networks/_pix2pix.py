"""The networks of pix2pix (Isola et al. 2017) and of CycleGAN (Zhu et al. 2017)."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count
from gantrain._keras.saving import all_layers
from gantrain.networks._layers import CropLike


def unet_generator(
    input_channels: int = 3,
    output_channels: int = 3,
    *,
    levels: int = 8,
    width: int = 64,
    dtype: str | None = None,
) -> keras.Model:
    """Returns pix2pix's U-Net, from images `[n, height, width, channels]` to such images.

    Both are in [-1, 1], and may have any size. Each image is normalized by its own statistics, in
    training and after it. That is what the authors' batch norm does at their batch size of 1.
    Dropout is off at inference.

    Args:
        input_channels: 1 for grey, or 3.
        output_channels: 1 for grey, or 3.
        levels: How often it halves the image: 8 for 256 pixels, and 7 for 128.
        width: The first layer's channels.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_count("levels", levels, minimum=2)
    check_count("width", width)
    x = image = keras.Input([None, None, input_channels], name="images")
    skips, settings = [], {"padding": "same", "use_bias": False, "dtype": dtype}
    for level in range(levels):
        x = layers.LeakyReLU(0.2, dtype=dtype)(x) if level else x
        x = _conv(layers.Conv2D, width * min(2**level, 8), 4, 2, **settings)(x)
        x = InstanceNorm(affine=True, dtype=dtype)(x) if 0 < level < levels - 1 else x
        skips.append(x)
    for level, skip in reversed(list(enumerate(skips[:-1]))):
        x = layers.ReLU(dtype=dtype)(x)
        x = _conv(layers.Conv2DTranspose, skip.shape[3], 4, 2, **settings)(x)
        x = InstanceNorm(affine=True, dtype=dtype)(CropLike(dtype=dtype)([x, skip]))
        x = layers.Dropout(0.5, dtype=dtype)(x) if 3 <= level < levels - 2 else x
        x = layers.Concatenate(dtype=dtype)([skip, x])
    x = layers.ReLU(dtype=dtype)(x)
    x = _conv(layers.Conv2DTranspose, output_channels, 4, 2, padding="same", dtype=dtype)(x)
    return keras.Model(image, _finished(x, image), name="generator")


def resnet_generator(
    input_channels: int = 3,
    output_channels: int = 3,
    *,
    blocks: int = 9,
    width: int = 64,
    dtype: str | None = None,
) -> keras.Model:
    """Returns CycleGAN's generator, from images `[n, height, width, channels]` to such images.

    Both are in [-1, 1], and may have any size from 8 pixels.

    Args:
        input_channels: 1 for grey, or 3.
        output_channels: 1 for grey, or 3.
        blocks: The residual blocks: 9 for 256 pixels, and 6 for 128.
        width: The first layer's channels.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_count("blocks", blocks)
    check_count("width", width)

    def mirrored(x: Any, filters: int, kernel: int) -> Any:
        edge = kernel // 2, kernel // 2
        x = keras.ops.pad(x, [(0, 0), edge, edge, (0, 0)], "reflect")
        return _conv(layers.Conv2D, filters, kernel, 1, dtype=dtype)(x)

    def activated(x: Any) -> Any:
        return layers.ReLU(dtype=dtype)(InstanceNorm(dtype=dtype)(x))

    image = keras.Input([None, None, input_channels], name="images")
    x = activated(mirrored(image, width, 7))
    for filters in 2 * width, 4 * width:
        x = layers.ZeroPadding2D(1, dtype=dtype)(x)
        x = activated(_conv(layers.Conv2D, filters, 3, 2, dtype=dtype)(x))
    for _ in range(blocks):
        branch = mirrored(activated(mirrored(x, 4 * width, 3)), 4 * width, 3)
        x = layers.Add(dtype=dtype)([x, InstanceNorm(dtype=dtype)(branch)])
    for filters in 2 * width, width:
        x = _conv(layers.Conv2DTranspose, filters, 3, 2, dtype=dtype)(x)
        x = activated(layers.Cropping2D([(1, 0), (1, 0)], dtype=dtype)(x))  # Matches PyTorch.
    return keras.Model(image, _finished(mirrored(x, output_channels, 7), image), name="generator")


def patch_discriminator(
    channels: int = 3, *, norm: str = "instance", width: int = 64, dtype: str | None = None
) -> keras.Model:
    """Returns the PatchGAN, from images `[n, height, width, channels]` to `[n, rows, columns, 1]`.

    Each logit sees 70x70 pixels. A 256-pixel image gives 30x30 logits. The smallest input is 24x24.

    Args:
        channels: The images' channels. For pix2pix, the input's plus the output's.
        norm: `"instance"` as in CycleGAN, or `"batch"` as in pix2pix.
        width: The first layer's channels.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    check_count("width", width)
    if norm not in ("instance", "batch"):
        raise ValueError(f'`norm` must be "instance" or "batch", not {norm!r}.')
    x = images = keras.Input([None, None, channels], name="images")
    for level, stride in enumerate([2, 2, 2, 1]):
        has_bias = norm == "instance" or not level
        x = layers.ZeroPadding2D(1, dtype=dtype)(x)
        x = _conv(layers.Conv2D, width * 2**level, 4, stride, use_bias=has_bias, dtype=dtype)(x)
        if level and norm == "batch":
            x = layers.BatchNormalization(-1, 0.9, 1e-5, gamma_initializer=_normal(1), dtype=dtype)(
                x
            )
        elif level:
            x = InstanceNorm(dtype=dtype)(x)
        x = layers.LeakyReLU(0.2, dtype=dtype)(x)
    logits = _conv(layers.Conv2D, 1, 4, 1, dtype="float32")(layers.ZeroPadding2D(1)(x))
    return keras.Model(images, logits, name="discriminator")


def _normal(mean: float) -> Any:
    return keras.initializers.RandomNormal(mean, 0.02)


def _conv(kind: Any, filters: int, kernel: int, stride: int, **settings: Any) -> Any:
    return kind(filters, kernel, stride, kernel_initializer=_normal(0), **settings)


def _finished(x: Any, image: Any) -> Any:
    return layers.Activation("tanh", dtype="float32")(CropLike(dtype="float32")([x, image]))


@contextlib.contextmanager
def with_statistics_of(sample: Any, generator: keras.Model) -> Iterator[bool]:
    """Makes each `InstanceNorm` use the statistics of `sample`. Yields whether the model has any.

    Otherwise each tile of a large picture is normalized separately, and gets a different tone.
    """
    norms: list[Any] = [layer for layer in all_layers(generator) if isinstance(layer, InstanceNorm)]
    try:
        for layer in norms:
            vars(layer)["shared_moments"] = {}  # Keras would track an assignment.
        if norms:
            generator(sample, training=False)
        yield bool(norms)
    finally:
        for layer in norms:
            del vars(layer)["shared_moments"]


@keras.saving.register_keras_serializable("gantrain")
class InstanceNorm(keras.Layer):
    """Instance normalization, with a learned scale and shift per channel if `affine`."""

    shared_moments: dict[str, Any] | None = None  # See `with_statistics_of`.

    def __init__(self, affine: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.affine = affine

    def build(self, shape: Any) -> None:
        if self.affine:
            self.gamma = self.add_weight(shape[-1:], _normal(1), autocast=False, name="gamma")
            self.beta = self.add_weight(shape[-1:], "zeros", autocast=False, name="beta")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(values := tf.cast(x, tf.float32), [1, 2], keepdims=True)
        if (shared := self.shared_moments) is not None:
            mean, variance = shared.setdefault("first", (mean, variance))
        beta, gamma = (self.beta, self.gamma) if self.affine else (None, None)
        return tf.cast(
            tf.nn.batch_normalization(values, mean, variance, beta, gamma, 1e-5), x.dtype
        )

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "affine": self.affine}
