"""StyleGAN2, with equalized learning rates. Karras et al. 2020.

The layers have the names used in the authors' code, so that `from_state_dict` can load them.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from gantrain._base.checks import check_count, check_range
from gantrain.features import MinibatchStdDev
from gantrain.networks import _shapes
from gantrain.networks._layers import Down, NoisePlane, Up, blur
from gantrain.networks._shapes import one_hot

GAIN = math.sqrt(2)  # The leaky ReLU's gain. It is cheaper to apply to the preceding weights.


def stylegan2_generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 512,
    classes: int = 0,
    width: int = 512,
    channel_base: int = 32_768,
    style_size: int = 512,
    mapping_layers: int = 8,
    mixing: float = 0.9,
    grid: Sequence[int] | None = None,
    clamp: bool = True,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to float32 images in about [-1, 1].

    It has two layers: `"mapping"` gives `[n, layers, style_size]` styles, and `"synthesis"` draws
    them. In training, styles are mixed and each image gets fresh noise. In inference, it uses
    stored noise. Karras et al. 2020.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: The most channels at any size.
        channel_base: Feature maps of side r have `min(channel_base / r, width)` channels.
        style_size: The length of a style.
        mapping_layers: The depth of the mapping.
        mixing: The chance that a training batch mixes two latents' styles.
        grid: The smallest feature map's rows and columns. By default the longer side is 4 to 8.
        clamp: Whether activations stay within ±256, as in StyleGAN2-ADA. In float16 they always do.
        dtype: A Keras policy for the four largest sizes, such as `"mixed_float16"`.
    """
    grid, levels = _levels(image_shape, classes, width, channel_base, grid, dtype)
    check_count("latent_size", latent_size)
    check_count("style_size", style_size)
    check_count("mapping_layers", mapping_layers)
    check_range("mixing", mixing, 0, 1)
    styles = keras.Input([2 * len(levels), style_size], name="styles")

    def modulated(x: Any, index: int, name: str, *shape: Any, dtype: str) -> Any:
        affine = Equalized(x.shape[-1], bias=1.0, dtype="float32", name=f"{name}.affine")
        return Modulated(*shape, dtype=dtype, name=name)([x, affine(styles[:, index])])

    def layer(x: Any, index: int, name: str, filters: int, doubles: bool, dtype: str) -> Any:
        x = modulated(x, index, name, filters, 3, doubles, dtype=dtype)
        return _activated(NoisePlane(gain=GAIN, dtype=dtype, name=f"{name}.noise")(x), dtype, clamp)

    x = _shapes.LearnedGrid([*grid, levels[0][1]], dtype="float32", name="synthesis.b4")(styles)
    image = None
    for i, (block, filters, policy) in enumerate(levels):
        name = f"synthesis.{block}"
        if i:
            x = layer(x, 2 * i - 1, f"{name}.conv0", filters, True, policy)
        x = layer(x, 2 * i, f"{name}.conv1", filters, False, policy)
        colours = modulated(x, 2 * i + 1, f"{name}.torgb", image_shape[2], 1, dtype=policy)
        colours = (Clamped if clamp or _is_narrow(policy) else layers.Identity)(dtype="float32")(
            colours
        )
        image = layers.Add(dtype="float32")([Up(dtype="float32")(image), colours]) if i else colours
    synthesis = keras.Model(
        styles, _shapes.cropped(image, image_shape, "float32"), name="synthesis"
    )

    noise = keras.Input([latent_size], name="noise")
    inputs = [noise, _shapes.label_input()] if classes else noise
    mapping = Mapping(style_size, mapping_layers, classes, styles.shape[1], mixing, name="mapping")
    return keras.Model(inputs, synthesis(mapping(inputs)), name="generator")


def stylegan2_discriminator(
    image_shape: Sequence[int],
    *,
    classes: int = 0,
    width: int = 512,
    channel_base: int = 32_768,
    skips: bool = True,
    group_size: int = 4,
    mapping_layers: int = 8,
    grid: Sequence[int] | None = None,
    clamp: bool = True,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, 1]` logits. Karras et al. 2020.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: The most channels at any size.
        channel_base: Feature maps of side r have `min(channel_base / r, width)` channels.
        skips: Whether each block has a residual connection.
        group_size: How many images share a minibatch standard deviation.
        mapping_layers: The dense layers after the labels' embedding. The authors' PyTorch program
            has 8, and their TensorFlow program 0.
        grid: The smallest feature map's rows and columns. By default the longer side is 4 to 8.
        clamp: Whether activations stay within ±256, as in StyleGAN2-ADA. In float16 they always do.
        dtype: A Keras policy for the four largest sizes, such as `"mixed_float16"`.
    """
    grid, levels = _levels(image_shape, classes, width, channel_base, grid, dtype)
    check_count("mapping_layers", mapping_layers, minimum=0)

    def activated(
        x: Any,
        name: str,
        units: int,
        size: int = 0,
        halves: bool = False,
        dtype: str = "float32",
        gain: float = 1,
        clamp: bool = clamp,
    ) -> Any:
        x = Equalized(units, size, halves, gain=gain * GAIN, dtype=dtype, name=name)(x)
        return _activated(x, dtype, clamp, gain)

    images = keras.Input(image_shape, name="images")
    block, filters, policy = levels[-1]
    x = activated(_shapes.padded(images, grid), f"{block}.fromrgb", filters, 1, dtype=policy)
    share = 0.5**0.5 if skips else 1
    for (block, filters, policy), (_, after, _) in zip(levels[:0:-1], levels[-2::-1], strict=True):
        y = activated(x, f"{block}.conv0", filters, 3, dtype=policy)
        y = activated(y, f"{block}.conv1", after, 3, True, dtype=policy, gain=share)
        if skips:
            skip = Equalized(after, 1, bias=None, gain=share, dtype=policy, name=f"{block}.skip")
            y = layers.Add(dtype=policy)([y, skip(Down(dtype=policy)(x))])
        x = y

    size = levels[0][1]
    x = activated(MinibatchStdDev(group_size, dtype="float32")(x), "b4.conv", size, 3)
    x = layers.Flatten("channels_last", dtype="float32")(_channels_first(x))
    x = activated(x, "b4.fc", size, clamp=False)
    out = Equalized(
        size if classes else 1, gain=size**-0.5 if classes else 1, dtype="float32", name="b4.out"
    )
    if not classes:
        return keras.Model(images, out(x), name="discriminator")
    labels = _shapes.label_input()
    embedded = Mapping(size, mapping_layers, classes, 0, name="mapping")(labels)
    logits = layers.Dot(1, dtype="float32")([out(x), embedded])
    return keras.Model([images, labels], logits, name="discriminator")


def _levels(
    image_shape: Sequence[int], classes: int, width: int, channel_base: int, grid: Any, dtype: Any
) -> tuple[Sequence[int], list[tuple[str, int, str]]]:
    """Returns the smallest grid, and each resolution's block name, channels and dtype policy."""
    _shapes.check_arguments(image_shape, 1024, width, classes)
    check_count("channel_base", channel_base)
    rows, columns, doublings = _shapes.smallest_grid(image_shape, grid)
    sides = [4 * 2**level for level in range(doublings + 1)]
    halved = sides[1:][-4:] if dtype else ()
    return (rows, columns), [
        (
            f"b{side}",
            max(1, min(channel_base // side, width)),
            str(dtype) if side in halved else "float32",
        )
        for side in sides
    ]


def _channels_first(x: Any) -> Any:
    return layers.Permute([3, 1, 2], dtype="float32")(x)


def _activated(x: Any, dtype: str, clamp: bool, gain: float = 1) -> Any:
    """Applies a leaky ReLU, as one layer in any precision so that the weights keep their order."""
    if clamp or _is_narrow(dtype):
        return Clamped(256 * gain, 0.2, dtype=dtype)(x)
    return layers.LeakyReLU(0.2, dtype=dtype)(x)


def _is_narrow(dtype: str) -> bool:
    return bool(keras.DTypePolicy(dtype).compute_dtype == "float16")


@keras.saving.register_keras_serializable("gantrain")
class Equalized(keras.Layer):
    """A dense layer or convolution with equalized learning rate: it uses kernel / √fan-in.

    Args:
        units: The output's channels.
        size: The side of the kernel, or 0 for a dense layer.
        halves: Whether the convolution blurs first, and has stride 2.
        bias: The bias's initial value, or None for no bias.
        gain: A factor on the output.
        rate: The learning rate multiplier, applied as a factor on the stored weights.
    """

    def __init__(
        self,
        units: int,
        size: int = 0,
        halves: bool = False,
        bias: float | None = 0.0,
        gain: float = 1.0,
        rate: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.size, self.halves = units, size, halves
        self.first_bias, self.gain, self.rate = bias, gain, rate

    def build(self, shape: Any) -> None:
        sides = [self.size] * 2 if self.size else []
        start = keras.initializers.RandomNormal(stddev=1 / self.rate)
        self.kernel = self.add_weight([*sides, shape[-1], self.units], start, name="kernel")
        if self.first_bias is not None:
            start = keras.initializers.Constant(self.first_bias)
            self.bias = self.add_weight([self.units], start, name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        scale = self.gain * self.rate
        kernel = self.kernel * (scale / math.sqrt(math.prod(self.kernel.shape[:-1])))
        if self.halves:
            x = tf.nn.conv2d(blur(x, 2), kernel, 2, "VALID")
        else:
            x = tf.nn.conv2d(x, kernel, 1, "SAME") if self.size else x @ kernel
        return x if self.first_bias is None else tf.nn.bias_add(x, self.bias * scale)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], *(side // (1 + self.halves) for side in shape[1:-1]), self.units

    def get_config(self) -> dict[str, Any]:
        settings = {
            name: getattr(self, name) for name in ("units", "size", "halves", "gain", "rate")
        }
        return {**super().get_config(), **settings, "bias": self.first_bias}


@keras.saving.register_keras_serializable("gantrain")
class Modulated(keras.Layer):
    """A modulated convolution of `[x, style]`, where the style scales each of x's channels.

    With `size` 3 the output is demodulated, and multiplied by the leaky ReLU's gain. With `size` 1
    it is the toRGB layer, which does neither.
    """

    def __init__(self, filters: int, size: int = 3, doubles: bool = False, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)  # Styles and their sums stay in 32 bits.
        self.filters, self.size, self.doubles = filters, size, doubles

    def build(self, shapes: Any) -> None:
        shape = self.size, self.size, shapes[0][-1], self.filters
        normal = keras.initializers.RandomNormal(stddev=1)
        self.kernel = self.add_weight(shape, normal, autocast=False, name="kernel")
        self.bias = self.add_weight([self.filters], "zeros", name="bias")

    def call(self, inputs: Any) -> tf.Tensor:
        x, style = tf.cast(inputs[0], self.compute_dtype), inputs[1]
        fan_in = math.prod(self.kernel.shape[:-1])
        kernel = self.kernel / math.sqrt(fan_in)
        if self.size > 1 and x.dtype == tf.float16:  # Avoids overflow. Demodulation undoes it.
            style /= tf.stop_gradient(tf.reduce_max(tf.abs(style), 1, keepdims=True))

        def by_channel(x: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
            return x * tf.cast(tf.reshape(scales, [-1, 1, 1, x.shape[-1]]), x.dtype)

        x = self._convolve(by_channel(x, style), tf.cast(kernel, x.dtype))
        if self.size == 1:
            return tf.nn.bias_add(x, tf.cast(self.bias, x.dtype))
        squares = tf.square(style) @ tf.reduce_sum(tf.square(kernel), [0, 1])
        x = by_channel(x, GAIN * tf.math.rsqrt(squares + 1e-8 / fan_in))
        return tf.nn.bias_add(x, tf.cast(GAIN * self.bias, x.dtype))

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if not self.doubles:
            return tf.nn.conv2d(x, kernel, 1, "SAME")
        shape = [tf.shape(x)[0], 2 * x.shape[1] + 1, 2 * x.shape[2] + 1, self.filters]
        kernel = 4 * tf.transpose(kernel, [0, 1, 3, 2])
        return blur(tf.nn.conv2d_transpose(x, kernel, shape, 2, "VALID"), 1)

    def compute_output_shape(self, shapes: Any) -> Any:
        batch, *sides, _ = shapes[0]
        return batch, *(side * (1 + self.doubles) for side in sides), self.filters

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config.pop("autocast", None)
        return {**config, "filters": self.filters, "size": self.size, "doubles": self.doubles}


@keras.saving.register_keras_serializable("gantrain")
class Mapping(keras.Layer):
    """The mapping network, from noise or `[noise, labels]` to `[n, copies, size]` styles.

    There is one copy per synthesis layer. In training, `w_avg` is the styles' exponential moving
    average, and with the chance `mixing` the layers from a random one onward get the styles of
    other noise. With `copies` 0, it maps labels alone to `[n, size]`, for a discriminator.
    """

    def __init__(
        self, size: int, depth: int, classes: int, copies: int, mixing: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.size, self.depth, self.classes = size, depth, classes
        self.copies, self.mixing = copies, mixing
        self.seeds = keras.random.SeedGenerator()

    def build(self, shapes: Any) -> None:
        def dense(name: str, inputs: int, **options: Any) -> Equalized:
            layer = Equalized(self.size, dtype="float32", name=f"mapping.{name}", **options)
            with keras.name_scope(layer.name):
                layer.build([None, inputs])
            return layer

        noise = (shapes[0] if self.classes else shapes)[-1] if self.copies else 0
        sizes = [noise + self.size * bool(self.classes)] + [self.size] * (self.depth - 1)
        self.embed = dense("embed", self.classes) if self.classes else None
        self.dense = [dense(f"fc{i}", sizes[i], gain=GAIN, rate=0.01) for i in range(self.depth)]
        if self.copies:
            self.w_avg = self.add_weight([self.size], "zeros", trainable=False, name="w_avg")

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        if not self.copies:
            return self._map(None, inputs)
        noise, labels = inputs if self.classes else (inputs, None)
        styles = self._map(noise, labels)
        if training:
            self.w_avg.assign(0.995 * self.w_avg + 0.005 * tf.reduce_mean(styles, 0))
        styles = tf.tile(styles[:, None], [1, self.copies, 1])
        if not (training and self.mixing):
            return styles
        others = self._map(keras.random.normal(tf.shape(noise), seed=self.seeds), labels)
        chance, place = tf.unstack(keras.random.uniform([2], seed=self.seeds))
        later = tf.range(self.copies, dtype=tf.float32) > place * (self.copies - 1)
        return tf.where((later & (chance < self.mixing))[:, None], others[:, None], styles)

    def _map(self, noise: Any, labels: Any) -> tf.Tensor:
        parts = [] if noise is None else [noise]
        if self.embed:
            parts.append(self.embed(one_hot(labels, self.classes)))
        units = [x * tf.math.rsqrt(tf.reduce_mean(x * x, 1, keepdims=True) + 1e-8) for x in parts]
        x = tf.concat(units, 1)
        for layer in self.dense:
            x = tf.nn.leaky_relu(layer(x), 0.2)
        return x

    def compute_output_shape(self, shapes: Any) -> Any:
        return (None, self.copies, self.size) if self.copies else (None, self.size)

    def get_config(self) -> dict[str, Any]:
        names = "size", "depth", "classes", "copies", "mixing"
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


@keras.saving.register_keras_serializable("gantrain")
class Clamped(keras.Layer):
    """A leaky ReLU whose output stays within ±`limit`, so that float16 cannot overflow."""

    def __init__(self, limit: float = 256.0, slope: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limit, self.slope = limit, slope

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.nn.leaky_relu(x, self.slope), -self.limit, self.limit)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "limit": self.limit, "slope": self.slope}
