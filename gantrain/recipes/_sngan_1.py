"""`sngan-1` and `biggan-1`. Stored runs need their networks and variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gantrain
from gantrain.recipes import Recipe, option

PUBLISHED = {"width": 64, "batch_size": 64, "critic_steps": 5, "learning_rate": 2e-4}
SMALL = {"width": 8, "batch_size": 16, "critic_steps": 1, "learning_rate": 3e-3}
# The steps between which the rate falls in a straight line.
DECAYS = {"cifar10": (0, 50_000), "imagenet": (400_000, 450_000), "small": (0, 20_000)}
PRESETS = {
    "cifar10": {"width": 64, "batch_size": 50, "critic_steps": 4},
    "imagenet": {"width": 96, "batch_size": 2048, "critic_steps": 2},
}


class SNGAN1(Recipe):
    """SNGAN with projection, at its published settings. Miyato and Koyama 2018."""

    name = "sngan-1"
    default_steps = 50_000
    variant: ClassVar[str] = "sngan"

    loss = "hinge"
    size: Any = option(None, list, "scale and crop to this (default: their own, or 64)", 16, 512)
    preset: Any = option(None, str, "a paper's settings, or small for a CPU", choices=DECAYS)
    batch_size: Any = option(None, int, "on each replica", 2, 4096)
    width: Any = option(None, int, "the networks' channels", 1, 512)
    learning_rate: Any = option(None, float, "before any decay")
    critic_steps: Any = option(None, int, "the discriminator's steps in a round", 1, 100)

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        preset = self.preset or ("cifar10" if max(shape[:2]) < 64 else "imagenet")
        return {"preset": preset} | (SMALL if preset == "small" else PUBLISHED)

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.residual_generator(
            shape, self.variant, classes=classes, width=self._widths(shape, 4), dtype=self.dtype
        )

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.residual_discriminator(
            shape, self.variant, classes=classes, width=self._widths(shape, 8), dtype=self.dtype
        )

    def _widths(self, shape: Sequence[int], multiple: int) -> Any:
        """The largest sizes cost most, so the small preset has its `multiple` below them only."""
        if self.preset != "small":
            return self.width
        below = int(math.log2(max(shape[:2]))) - 3
        return [multiple * self.width] * below + [2 * self.width, self.width]

    def optimizer(self, player: str) -> Any:
        import keras
        import tensorflow as tf

        start, end = DECAYS[self.preset]
        first = self.learning_rate / (2 if (player, self.preset) == ("generator", "small") else 1)

        def rate(step: Any) -> Any:
            # It stops short of 0, so that a longer run still learns.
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
    default_steps = 150_000
    variant = "biggan"

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        chosen = super().defaults(shape, count)
        if chosen["preset"] == "small" and shape[2] == 3:
            return chosen | {"learning_rate": 1e-3}  # At the rate for digits, photographs collapse.
        return chosen | PRESETS.get(chosen["preset"], {})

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
        return tf.minimum(0.9999, step / (step + 10))  # A short run would keep its first weights.
