"""`sngan-1` and `biggan-1`. Stored runs need their networks and variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import gantrain
from gantrain.recipes import Recipe, option


class Preset(NamedTuple):
    steps: int
    decay: tuple[int, int] = (0, 0)  # The steps between which the learning rate falls linearly.
    width: int = 64
    batch_size: int = 64
    critic_steps: int = 5
    learning_rate: float = 2e-4


SNGAN = {
    "cifar10": Preset(50_000, (0, 50_000)),
    "imagenet64": Preset(250_000, (200_000, 250_000)),
    "imagenet": Preset(450_000, (400_000, 450_000)),
    "small": Preset(50_000, (0, 20_000), 8, 16, 1, 3e-3),
}
BIGGAN = {
    "cifar10": Preset(125_000, batch_size=50, critic_steps=4),
    "imagenet": Preset(150_000, width=96, batch_size=2048, critic_steps=2),
    "small": SNGAN["small"]._replace(steps=150_000),
}


class SNGAN1(Recipe):
    """SNGAN with projection, at its published settings. Miyato and Koyama 2018."""

    name = "sngan-1"
    default_steps = None
    variant: ClassVar[str] = "sngan"

    loss = "hinge"
    size: Any = option(None, list, "image size in pixels (default: the data's, or 64)", 16, 512)
    preset: Any = option(None, str, "published settings, or small ones for a CPU", choices=SNGAN)
    batch_size: Any = option(None, int, "images in a batch, per device", 2, 4096)
    width: Any = option(None, int, "the networks' base number of channels", 1, 512)
    learning_rate: Any = option(None, float, "the initial learning rate")
    critic_steps: Any = option(None, int, "discriminator updates per generator update", 1, 100)
    layout: dict[str, Any] | None = None

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        side, presets = max(shape[:2]), BIGGAN if self.variant == "biggan" else SNGAN
        larger = "imagenet64" if side < 128 and "imagenet64" in presets else "imagenet"
        preset = presets[name := self.preset or ("cifar10" if side < 64 else larger)]
        return {
            "preset": name,
            "steps": preset.steps if self.seconds is None else None,
            "batch_size": preset.batch_size,
            "split_batch": self.batch_size is None and name != "small",
            "width": preset.width,
            "learning_rate": preset.learning_rate,
            "critic_steps": preset.critic_steps,
        }

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        options = self._arguments("generator", shape)
        return gantrain.networks.residual_generator(shape, classes=classes, **options)

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        options = self._arguments("discriminator", shape)
        return gantrain.networks.residual_discriminator(shape, classes=classes, **options)

    def _arguments(self, player: str, shape: Sequence[int]) -> dict[str, Any]:
        variant, sizes = self.variant, int(math.log2(max(shape[:2]))) - 1
        options = {"variant": variant, "width": self.width, "dtype": self.dtype}
        if self.preset == "small":  # The two highest resolutions cost most, so they stay narrow.
            multiples = [4 if player == "generator" else 8] * (sizes - 2) + [2, 1]
            options["width"] = [self.width * multiple for multiple in multiples]
        elif (variant, self.preset) == ("biggan", "cifar10"):
            options["variant"] = "biggan_cifar10"
        elif (variant, player, sizes) == ("biggan", "generator", 5):
            options["width"] = [self.width * multiple for multiple in (16, 16, 8, 4, 2)]
        elif (variant, player, self.preset) == ("sngan", "discriminator", "cifar10"):
            options["logit_bias"] = False
        return options | dict((self.layout or {}).get(player, {}))

    def inputs(self, data: Any) -> tuple[Any, Any]:
        """Dequantizes real images with uniform noise over 256 bins, as SNGAN's authors do."""
        given, real = super().inputs(data)
        if self.variant != "sngan" or self.preset == "small":
            return given, real
        noise = gantrain.data.noise(real.shape, seed=self.seed, distribution="uniform")
        return given, (255 * real + noise) / 256

    def optimizer(self, player: str) -> Any:
        import keras
        import tensorflow as tf

        start, end = SNGAN[self.preset].decay
        first = self.learning_rate / (2 if (player, self.preset) == ("generator", "small") else 1)

        def rate(step: Any) -> Any:
            # The learning rate stops at 1% of its first value, so that a longer run still learns.
            left = (end - tf.cast(step, tf.float32)) / (end - start)
            return first * tf.clip_by_value(left, 0.01, 1)

        return keras.optimizers.Adam(gantrain.follow_global_step(rate), 0.0, 0.9, epsilon=1e-8)

    def schedule(self) -> Any:
        return gantrain.get_sequential_train_hooks(gantrain.GANTrainSteps(1, self.critic_steps))

    def average_decay(self, step: Any) -> Any:
        return super().average_decay(step) if self.preset == "small" else 0.0


class BigGAN1(SNGAN1):
    """BigGAN at its published settings. Brock et al. 2019."""

    name = "biggan-1"
    variant = "biggan"

    preset: Any = option(None, str, "published settings, or small ones for a CPU", choices=BIGGAN)

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        chosen = super().defaults(shape, count)
        if chosen["preset"] == "small" and shape[2] == 3:
            chosen["learning_rate"] = 1e-3  # At the digits' value, photographs mode-collapse.
        return chosen

    def optimizer(self, player: str) -> Any:
        import keras

        if self.preset == "small":
            return super().optimizer(player)
        is_slow = player == "generator" and self.preset == "imagenet"
        return keras.optimizers.Adam(
            self.learning_rate / (4 if is_slow else 1), 0.0, 0.999, epsilon=1e-8
        )

    def average_decay(self, step: Any) -> Any:
        import tensorflow as tf

        if self.preset == "small":
            return super().average_decay(step)
        # The EMA decay ramps up, or a short run's average would stay near the initial weights.
        return tf.minimum(0.9999, step / (step + 10))
