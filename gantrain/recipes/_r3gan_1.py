"""`r3gan-1`. Stored runs need its networks and their variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class Preset(NamedTuple):
    side: int  # The image side that `penalty` was tuned for.
    batch_size: int
    penalty: float
    probability: float  # The augmentation probability at the end of the ramp.
    half_life: float  # The EMA's half-life at the end of the ramp, as a fraction of `ramp`.
    images: int  # The length of a run, in training images.
    width: int = 768
    learning_rate: float = 2e-4
    ramp: int = 20_000_000


PRESETS = {
    "cifar10": Preset(32, 512, 0.05, 0.55, 1 / 4, 250_000_000),
    "ffhq64": Preset(64, 256, 2, 0.3, 1 / 40, 100_000_000),
    "ffhq256": Preset(256, 256, 150, 0.3, 1 / 40, 200_000_000),
    "small": Preset(10, 8, 1, 0.55, 0, 3_200_000, width=32, learning_rate=2e-3, ramp=200_000),
}


class R3GAN1(Recipe):
    """R3GAN at its published settings. Huang et al. 2024."""

    name = "r3gan-1"
    default_steps = None

    loss = "paired_relativistic"
    size: Any = option(None, list, "image size in pixels (default: the data's, or 64)", 16, 1024)
    preset: Any = option(None, str, "published settings, or small ones for a CPU", choices=PRESETS)
    batch_size: Any = option(None, int, "images in a batch, per device", 2, 4096)
    width: Any = option(None, int, "the networks' base number of channels", 1, 4096)
    learning_rate: Any = option(None, float, "the initial learning rate")
    penalty: Any = option(None, float, "the initial weight (gamma) of R1 and R2")
    augment: bool | None = option(None, bool, "augment the discriminator's inputs")
    ramp: Any = option(None, int, "the length of the cosine schedules, in training images", low=1)
    layout: dict[str, Any] | None = None

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        if self.precision == "float16" and self.fingerprint is None:  # Only new runs are refused.
            raise ValueError(
                "R3GAN's authors found that float16 ruins it; give `precision` bfloat16"
            )
        side = max(shape[:2])
        name = self.preset or ("cifar10" if side <= 32 else "ffhq64" if side < 128 else "ffhq256")
        preset = PRESETS[name]
        chosen: dict[str, Any] = {
            "preset": name,
            "steps": math.ceil(preset.images / preset.batch_size) if self.seconds is None else None,
            "batch_size": preset.batch_size,
            "split_batch": self.batch_size is None and name != "small",
            "width": preset.width,
            "learning_rate": preset.learning_rate,
            "penalty": preset.penalty * shape[0] * shape[1] / preset.side**2,
            "augment": name != "small",
            "ramp": preset.ramp,
        }
        if name == "small" and shape[2] == 3:
            # With the settings for digits, all photographs come out in the same few colours.
            chosen |= {"penalty": chosen["penalty"] / 10, "learning_rate": 5e-4}
        return chosen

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
        if self.width < 768:  # High resolutions cost most, so a narrow network tapers there.
            widths[-2:] = max(1, self.width // 2), max(1, self.width // (8 if small else 4))
        if self.preset in ("ffhq64", "ffhq256"):  # Channels halve at each resolution over 32.
            widths = [max(1, min(x, 8 * self.width >> level)) for level, x in enumerate(widths)]
        groups = [math.gcd(2 * width, max(1, width // 8)) for width in widths]  # 16 channels each.
        options = {
            "width": widths,
            "groups": groups,
            "blocks": 1 if small else 2,
            "dtype": self.dtype,
        }
        return options | dict((self.layout or {}).get(player, {}))

    def _on_cosine(self, first: float, last: float) -> Any:
        """Returns a cosine schedule from `first` to `last` over `ramp` images, then constant."""
        import tensorflow as tf

        def value(step: Any) -> Any:
            share = tf.minimum(tf.cast(step, tf.float32) * (self.images_per_step / self.ramp), 1)
            return first + (last - first) * tf.sin(math.pi / 2 * share) ** 2

        return value

    def augmentation(self) -> Any:
        if not self.augment:
            return None
        now = gantrain.follow_global_step(self._on_cosine(0, PRESETS[self.preset].probability))

        def augmented(images: Any) -> Any:
            shares = {"ada_geometry": 1.0, "ada_color": 0.5, "cutout": 1.0}
            chances = [share * now() for share in shares.values()]
            return gantrain.features.augment(images, list(shares), probability=chances)

        return augmented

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
        half_life = self._on_cosine(1e-8, self.ramp * PRESETS[self.preset].half_life)(step)
        return 0.5 ** (self.images_per_step / half_life)


def _r1_and_r2(model: "gantrain.GANModel") -> Any:
    return losses.r1_penalty(model) + losses.r2_penalty(model)
