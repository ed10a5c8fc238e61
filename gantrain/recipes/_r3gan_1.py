"""`r3gan-1`. Stored runs need its networks and their variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option

PRESETS = {
    "cifar10": {"width": 768, "batch_size": 512, "learning_rate": 2e-4, "ramp": 20_000_000},
    "small": {"width": 32, "batch_size": 8, "learning_rate": 2e-3, "ramp": 200_000},
}


class R3GAN1(Recipe):
    """R3GAN at its published settings for CIFAR-10. Huang et al. 2024."""

    name = "r3gan-1"
    default_steps = 400_000

    loss = "paired_relativistic"
    size: Any = option(None, list, "scale and crop to this (default: their own, or 64)", 16, 1024)
    preset: Any = option(None, str, "a paper's settings, or small for a CPU", choices=PRESETS)
    batch_size: Any = option(None, int, "on each replica", 2, 4096)
    width: Any = option(None, int, "the networks' channels", 1, 4096)
    learning_rate: Any = option(None, float, "before any decay")
    penalty: Any = option(None, float, "the gradient penalty's first weight")
    augment: bool | None = option(None, bool, "augmentation")
    ramp: Any = option(None, int, "the images over which the schedules run", low=1)
    layout: dict[str, Any] | None = None  # Each network's arguments, where a file has set them.

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        preset = self.preset or "cifar10"
        chosen = PRESETS[preset] | {"preset": preset, "augment": preset != "small"}
        if preset != "small":
            return chosen | {"penalty": 0.05}
        if shape[2] == 1:
            return chosen | {"penalty": shape[0] * shape[1] / 100}
        # With the settings for digits, all photographs come out in the same few colours.
        return chosen | {"penalty": shape[0] * shape[1] / 1000, "learning_rate": 5e-4}

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.r3gan_generator(
            shape, classes=classes, **self._sizes("generator", shape)
        )

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        options = {"embedding_size": self.width} | self._sizes("discriminator", shape)
        return gantrain.networks.r3gan_discriminator(shape, classes=classes, **options)

    def _sizes(self, player: str, shape: Sequence[int]) -> dict[str, Any]:
        widths = [self.width] * (int(math.log2(max(shape[:2]))) - 1)
        small = self.preset == "small"
        if self.width < 768:  # The largest sizes cost most, so a narrower network tapers.
            widths[-2:] = max(1, self.width // 2), max(1, self.width // (8 if small else 4))
        groups = [math.gcd(2 * width, max(1, width // 8)) for width in widths]  # Of 16 channels.
        options = {
            "width": widths,
            "groups": groups,
            "blocks": 1 if small else 2,
            "dtype": self.dtype,
        }
        return options | dict((self.layout or {}).get(player, {}))

    def _on_cosine(self, first: float, last: float) -> Any:
        """A schedule of the global step, which stays at `last` after `ramp` images."""
        import tensorflow as tf

        def value(step: Any) -> Any:
            share = tf.minimum(tf.cast(step, tf.float32) * (self.images_per_step / self.ramp), 1)
            return first + (last - first) * tf.sin(math.pi / 2 * share) ** 2

        return value

    def augmentation(self) -> Any:
        if not self.augment:
            return None
        now = gantrain.follow_global_step(self._on_cosine(0, 0.55))
        return lambda images: gantrain.features.augment(images, ["ada"], probability=now())

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        both = super().gan_loss(model)
        gamma = gantrain.follow_global_step(self._on_cosine(self.penalty, self.penalty / 10))()
        r1_and_r2 = losses.lazy(_r1_and_r2, every=4) if self.preset == "small" else _r1_and_r2
        penalty = gamma / 2 * r1_and_r2(model)
        return both._replace(discriminator_loss=both.discriminator_loss + penalty)

    def optimizer(self, player: str) -> Any:
        import keras

        rate = self._on_cosine(self.learning_rate, self.learning_rate / 4)
        rising = gantrain.follow_global_step(self._on_cosine(0.9, 0.99))

        class Adam(keras.optimizers.Adam):
            beta_2 = property(lambda _: rising(), lambda *_: None)  # Keras takes no schedule here.

        return Adam(gantrain.follow_global_step(rate), beta_1=0.0, epsilon=1e-8)

    def schedule(self) -> Any:
        if self.preset == "small":
            return gantrain.get_joint_train_hooks()
        return gantrain.get_sequential_train_hooks()

    def average_decay(self, step: Any) -> Any:
        if self.preset == "small":
            return super().average_decay(step)
        half_life = self._on_cosine(1e-8, self.ramp / 4)(step)
        return 0.5 ** (self.images_per_step / half_life)


def _r1_and_r2(model: "gantrain.GANModel") -> Any:
    return losses.r1_penalty(model) + losses.r2_penalty(model)
