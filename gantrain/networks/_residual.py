"""The ResNet GANs, which are variants built from the same residual blocks.

- SNGAN: Miyato et al. 2018, with the projection of Miyato and Koyama 2018.
- SAGAN: Zhang et al. 2019. It adds self-attention, and spectral norm in the generator.
- BigGAN: Brock et al. 2019. Each block also gets a slice of the noise and a shared class embedding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count
from gantrain.features import ConditionalBatchNorm, ProjectionHead, SpectralNorm
from gantrain.networks import _shapes
from gantrain.networks._layers import DoublingConv

# For each number of doublings: each resolution's channels, smallest first, in units of `width`.
_MULTIPLES = {
    2: [4, 4, 4],
    3: [4, 4, 4, 4],
    4: [16, 8, 4, 2, 1],
    5: [16, 16, 8, 4, 2, 1],
    6: [16, 16, 8, 8, 4, 2, 1],
    7: [16, 16, 8, 8, 4, 2, 1, 1],
}
_VARIANTS = "sngan", "sagan", "biggan", "biggan_cifar10"


def residual_generator(
    image_shape: Sequence[int],
    variant: str = "sngan",
    *,
    latent_size: int | None = None,
    classes: int = 0,
    width: int | Sequence[int] = 64,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to images, float32 in [-1, 1].

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 512.
        variant: `"sngan"` (Miyato and Koyama 2018), `"sagan"` (Zhang et al. 2019) or `"biggan"`
            (Brock et al. 2019). `"biggan_cifar10"` is the network of BigGAN-PyTorch's script for
            CIFAR-10: SAGAN's without attention, and with initial weights of deviation 0.02.
        latent_size: The length of the noise: 128, or for BigGAN 20 for each size.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: Channels at the full size. They grow to 16 times that at the smallest. Images under
            64 pixels have four times the width at all sizes. A list gives each size's channels
            instead, from about 4x4 up.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    widths = _widths(image_shape, variant, width, classes)
    parts = _Parts(variant, spectral=variant != "sngan", dtype=dtype)
    if latent_size is None:
        latent_size = 20 * len(widths) if variant == "biggan" else 128
    check_count("latent_size", latent_size, minimum=len(widths))
    noise, labels = keras.Input([latent_size], name="noise"), _shapes.label_input()
    x, conditions = noise, [_shapes.OneHot(classes)(labels) if classes else None] * len(widths)
    if variant == "biggan":
        share = latent_size // len(widths)
        x, *conditions = keras.ops.split(noise, [share * i for i in range(1, len(widths))], 1)
        if classes:
            embedded = layers.Embedding(classes, 128, "orthogonal")(labels)
            conditions = [layers.Concatenate()([embedded, part]) for part in conditions]

    rows, columns, _ = _shapes.smallest_grid(image_shape)
    x = parts.weighted(layers.Dense, rows * columns * widths[0])(x)
    x = layers.Reshape([rows, columns, widths[0]], dtype=dtype)(x)
    for level, (filters, condition) in enumerate(zip(widths[1:], conditions, strict=False), 1):
        x = parts.up_block(x, filters, condition)
        if level == _attention_level(variant, widths):
            x = SelfAttention(dtype=dtype)(x)
    x = parts.conv(image_shape[2], 3)(parts.normalized(x, None))
    images = layers.Activation("tanh", dtype="float32")(_shapes.cropped(x, image_shape, dtype))
    return keras.Model([noise, labels] if classes else noise, images, name="generator")


def residual_discriminator(
    image_shape: Sequence[int],
    variant: str = "sngan",
    *,
    classes: int = 0,
    width: int | Sequence[int] = 64,
    logit_bias: bool = True,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, 1]` logits, all under spectral norm.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 512.
        variant: As in `residual_generator`.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: As in `residual_generator`, whose channels these mirror.
        logit_bias: Whether the last layer has a bias. In SNGAN for CIFAR-10 it has none.
        dtype: A Keras policy for the hidden layers, such as `"mixed_bfloat16"`.
    """
    widths = _widths(image_shape, variant, width, classes)
    parts = _Parts(variant, spectral=True, dtype=dtype)
    images = keras.Input(image_shape, name="images")
    x, doublings = _shapes.padded(images), len(widths) - 1
    if doublings > 3 or isinstance(width, Sequence):
        plan = [(filters, True) for filters in widths[:0:-1]] + [(widths[0], False)]
    else:  # For small images the papers halve twice, and SNGAN has half the channels.
        plan = [(widths[0] // (1 + (variant == "sngan")), i < 2) for i in range(4)]
    for i, (filters, halves) in enumerate(plan):
        x = parts.down_block(x, filters, halves, is_first=not i)
        if doublings - 1 - i == _attention_level(variant, widths):
            x = SelfAttention(dtype=dtype)(x)
    x = keras.ops.sum(layers.ReLU(dtype="float32")(x), [1, 2])
    if not classes:
        score = layers.Dense(1, None, logit_bias, parts.start(), dtype="float32")
        return keras.Model(images, SpectralNorm(score)(x), name="discriminator")
    labels = _shapes.label_input()
    head = ProjectionHead(spectral_norm=True, use_bias=logit_bias, dtype="float32")
    logits = head([x, _shapes.OneHot(classes)(labels)])
    return keras.Model([images, labels], logits, name="discriminator")


def _widths(image_shape: Sequence[int], variant: str, width: Any, classes: int) -> list[int]:
    _shapes.check_arguments(image_shape, 512, 1, classes)
    if variant not in _VARIANTS:
        raise ValueError(f"`variant` must be one of {_VARIANTS}, not {variant!r}.")
    if isinstance(width, Sequence):
        return _shapes.for_each_size(image_shape, "width", width)
    check_count("width", width)
    return [width * multiple for multiple in _MULTIPLES[_shapes.smallest_grid(image_shape)[2]]]


def _attention_level(variant: str, widths: list[int]) -> int | None:
    """Returns the level that gets self-attention: 32 pixels in SAGAN and 64 in BigGAN.

    It is at most half the image size. Level 0 is the smallest grid. Other variants get None.
    """
    level = {"sagan": 3, "biggan": 4}.get(variant)
    return level and min(level, len(widths) - 2)


class _Parts(NamedTuple):
    variant: str
    spectral: bool
    dtype: str | None

    def start(self, in_branch: bool = False) -> Any:
        if self.variant == "biggan_cifar10":
            return keras.initializers.RandomNormal(stddev=0.02)
        if self.variant == "sngan" and in_branch:  # Glorot times √2.
            return keras.initializers.VarianceScaling(2, "fan_avg", "uniform")
        return "orthogonal" if self.variant == "biggan" else "glorot_uniform"

    def weighted(self, kind: type, *args: Any, in_branch: bool = False, **kwargs: Any) -> Any:
        start = self.start(in_branch)
        layer = kind(*args, use_bias=True, kernel_initializer=start, dtype=self.dtype, **kwargs)
        return SpectralNorm(layer) if self.spectral else layer

    def conv(self, filters: int, size: int, in_branch: bool = False) -> Any:
        return self.weighted(layers.Conv2D, filters, size, padding="same", in_branch=in_branch)

    def normalized(self, x: Any, condition: Any) -> Any:
        options: dict[str, Any] = {"momentum": 0.9, "epsilon": 1e-5, "dtype": self.dtype}
        if condition is None:
            return self.relu(layers.BatchNormalization(**options)(x))
        return self.relu(ConditionalBatchNorm(**options)([x, condition]))

    def relu(self, x: Any) -> Any:
        return layers.ReLU(dtype=self.dtype)(x)

    def up_block(self, x: Any, filters: int, condition: Any) -> Any:
        y = self.weighted(DoublingConv, filters, in_branch=True)(self.normalized(x, condition))
        y = self.conv(filters, 3, in_branch=True)(self.normalized(y, condition))
        x = layers.UpSampling2D(dtype=self.dtype)(self.conv(filters, 1)(x))
        return layers.Add(dtype=self.dtype)([x, y])

    def down_block(self, x: Any, filters: int, halves: bool, is_first: bool) -> Any:
        inner = x.shape[-1] if self.variant == "sngan" and not is_first else filters
        y = self.conv(inner, 3, in_branch=True)(x if is_first else self.relu(x))
        y = self.conv(filters, 3, in_branch=True)(self.relu(y))
        if halves:
            x, y = (layers.AveragePooling2D(2, dtype=self.dtype)(part) for part in (x, y))
        if halves or x.shape[-1] != filters:
            x = self.conv(filters, 1)(x)
        return layers.Add(dtype=self.dtype)([x, y])


@keras.saving.register_keras_serializable("gantrain")
class SelfAttention(keras.Layer):
    """SAGAN's self-attention over positions, added to the input with a gain that starts at 0.

    Queries and keys have an eighth of the channels, and values half. Keys and values are pooled.
    """

    def build(self, shape: Any) -> None:
        def projection(name: str, inputs: int, outputs: int) -> keras.Layer:
            conv = keras.layers.Conv2D(outputs, 1, use_bias=False, dtype=self.dtype_policy)
            layer = SpectralNorm(conv, name=name)
            layer.build([None, None, None, inputs])
            return layer

        channels = shape[-1]
        eighth, half = max(1, channels // 8), max(1, channels // 2)
        self.query = projection("query", channels, eighth)
        self.key = projection("key", channels, eighth)
        self.value = projection("value", channels, half)
        self.back = projection("back", half, channels)
        self.gain = self.add_weight((), "zeros", name="gain")

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        def places(layer: keras.Layer, pooled: bool) -> tf.Tensor:
            y = layer(x, training=training)
            y = tf.nn.max_pool2d(y, 2, 2, "SAME") if pooled else y
            return tf.reshape(y, [-1, y.shape[1] * y.shape[2], y.shape[3]])

        scores = tf.matmul(places(self.query, False), places(self.key, True), transpose_b=True)
        gathered = tf.nn.softmax(scores) @ places(self.value, True)
        gathered = tf.reshape(gathered, [-1, *x.shape[1:3], gathered.shape[-1]])
        return x + self.gain * self.back(gathered, training=training)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape
