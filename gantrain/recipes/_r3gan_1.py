"""`r3gan-1`. Once it is released, nothing here may change what it trains."""

import math
from collections.abc import Sequence
from typing import Any

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class R3GAN1(Recipe):
    """R3GAN at its published settings for CIFAR-10. Huang et al. 2024."""

    name = "r3gan-1"
    default_steps = 400_000

    size: Any = option(None, list, "scale and crop to this (default: their own, or 64)", 16, 1024)
    batch_size: int = 512
    width: Any = option(None, int, "the networks' channels", 1, 4096)
    learning_rate: Any = option(2e-4, float, "before any decay")
    penalty: Any = option(0.05, float, "the gradient penalty's first weight")
    augment: bool | None = option(True, bool, "augmentation")
    ramp: int = option(20_000_000, int, "the images over which the schedules run", low=1)
    layout: dict[str, Any] | None = None  # Each network's arguments, where a file has set them.

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        return {"width": 768}

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.r3gan_generator(
            shape, classes=classes, **self.sizes("generator", shape)
        )

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        options = {"embedding_size": self.width} | self.sizes("discriminator", shape)
        return gantrain.networks.r3gan_discriminator(shape, classes=classes, **options)

    def sizes(self, player: str, shape: Sequence[int]) -> dict[str, Any]:
        widths = [self.width] * (int(math.log2(max(shape[:2]))) - 1)
        if self.width < 768:  # The largest sizes cost most, so a narrower network tapers.
            widths[-2:] = max(1, self.width // 2), max(1, self.width // 4)
        groups = [math.gcd(2 * width, max(1, width // 8)) for width in widths]  # Of 16 channels.
        options = {"width": widths, "groups": groups, "dtype": self.dtype}
        return options | dict((self.layout or {}).get(player, {}))

    def on_cosine(self, first: float, last: float) -> Any:
        """A schedule of the global step, which stays at `last` after `ramp` images."""
        import tensorflow as tf

        def value(step: Any) -> Any:
            share = tf.minimum(tf.cast(step, tf.float32) * (self.batch_size / self.ramp), 1)
            return first + (last - first) * tf.sin(math.pi / 2 * share) ** 2

        return value

    def augmentation(self) -> Any:
        if not self.augment:
            return None
        now = gantrain.follow_global_step(self.on_cosine(0, 0.55))
        return lambda images: gantrain.features.augment(images, ["ada"], probability=now())

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        both = gantrain.gan_loss(
            model,
            losses.paired_relativistic_generator_loss,
            losses.paired_relativistic_discriminator_loss,
            add_summaries=False,
        )
        gamma = gantrain.follow_global_step(self.on_cosine(self.penalty, self.penalty / 10))()
        penalty = gamma / 2 * (losses.r1_penalty(model) + losses.r2_penalty(model))
        return both._replace(discriminator_loss=both.discriminator_loss + penalty)

    def optimizer(self, player: str) -> Any:
        import keras

        rate = self.on_cosine(self.learning_rate, self.learning_rate / 4)
        rising = gantrain.follow_global_step(self.on_cosine(0.9, 0.99))

        class Adam(keras.optimizers.Adam):
            beta_2 = property(lambda _: rising(), lambda *_: None)  # Keras takes no schedule here.

        return Adam(gantrain.follow_global_step(rate), beta_1=0.0, epsilon=1e-8)

    def schedule(self) -> Any:
        return gantrain.get_sequential_train_hooks()

    def average_decay(self, step: Any) -> Any:
        half_life = self.on_cosine(1e-8, self.ramp / 4)(step)
        return 0.5 ** (self.batch_size / half_life)
