"""StyleGAN2's layers. Their weights are stored at unit scale, and brought to size on each use."""

import math
from typing import Any

import keras
import tensorflow as tf

from gantrain.networks._resampling import blur
from gantrain.networks._shapes import one_hot

GAIN = math.sqrt(2)  # It follows each leaky ReLU, and is cheaper to apply to the weights before it.


@keras.saving.register_keras_serializable("gantrain")
class Equalized(keras.Layer):
    """A dense layer, or with a `size` a convolution, whose kernel is divided by √fan-in on use.

    Args:
        units: The output's channels.
        size: The side of the kernel, or 0 for a dense layer.
        halves: Whether the convolution blurs first, and has stride 2.
        bias: Where the bias starts, or None for no bias.
        gain: A factor on the output.
        rate: A factor on the stored weights, and so on how fast Adam moves them.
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
    """A convolution of `[x, style]`, where the style scales each of x's channels.

    With `size` 3 each output channel is brought back to unit scale, and then has the leaky ReLU's
    gain. With `size` 1 it is not, and gives colours.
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
        if self.size > 1 and x.dtype == tf.float16:  # It could overflow, and the scale cancels.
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
    """From noise, or `[noise, labels]`, to `[n, copies, size]` styles: one for each layer.

    In training it follows their mean in `w_avg`. With the chance `mixing`, the layers from a random
    one onward then get the styles of other noise. With `copies` 0, it maps labels alone to
    `[n, size]`, for a discriminator.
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
        self.dense = [dense(f"fc{i}", size, gain=GAIN, rate=0.01) for i, size in enumerate(sizes)]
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
