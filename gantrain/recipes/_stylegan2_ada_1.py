"""`stylegan2-ada-1`. Stored runs need its networks and their variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class Preset(NamedTuple):
    side: int  # The image side that `penalty` was tuned for.
    channel_base: int
    mapping_layers: int
    batch_size: int
    group_size: int  # The minibatch standard deviation's group size.
    learning_rate: float
    penalty: float
    half_life: int  # The half-life of the generator's EMA, in images.
    images: int = 25_000_000  # The length of a run, in training images.
    width: int = 512
    full: bool = True  # Style mixing, the path length penalty and a residual discriminator.


PRESETS = {
    "cifar10": Preset(32, 32_768, 2, 64, 32, 0.0025, 0.01, 500_000, 100_000_000, full=False),
    "256": Preset(256, 16_384, 8, 64, 8, 0.0025, 1, 20_000),
    "512": Preset(512, 32_768, 8, 64, 8, 0.0025, 0.5, 20_000),
    "1024": Preset(1024, 32_768, 8, 32, 4, 0.002, 2, 10_000),
    # The R1 weight is computed from the image size, and the EMA decay from the step.
    "small": Preset(0, 32_768, 2, 16, 4, 0.02, 0, 0, 6_250_000, width=32, full=False),
}
R1_EVERY, PATH_LENGTH_EVERY = 16, 4


class StyleGAN2ADA1(Recipe):
    """StyleGAN2 with adaptive augmentation, at its published settings. Karras et al. 2020."""

    name = "stylegan2-ada-1"
    default_steps = None

    loss = "modified"
    size: Any = option(None, list, "image size in pixels (default: the data's, or 64)", 16, 1024)
    preset: Any = option(None, str, "published settings, or small ones for a CPU", choices=PRESETS)
    batch_size: Any = option(None, int, "images in a batch, per device", 2, 4096)
    width: Any = option(None, int, "the networks' base number of channels", 1, 4096)
    learning_rate: Any = option(None, float, "the initial learning rate")
    penalty: Any = option(None, float, "R1's weight, gamma (default: by image and batch size)")
    augment: bool | None = option(None, bool, "use adaptive discriminator augmentation (ADA)")
    layout: dict[str, Any] | None = None

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        side = max(shape[:2])
        name = "cifar10" if side <= 32 else str(max(256, 2 ** int(math.log2(side))))
        preset = PRESETS[name := self.preset or name]
        return {
            "preset": name,
            "steps": preset.images // preset.batch_size if self.seconds is None else None,
            "batch_size": preset.batch_size,
            "split_batch": self.batch_size is None and name != "small",
            "width": preset.width,
            "learning_rate": preset.learning_rate,
            "penalty": preset.penalty if side == preset.side else None,
            "augment": name != "small",
        }

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        size = min(max(self.width, 64), 512)
        options: dict[str, Any] = {
            "latent_size": size,
            "style_size": size,
            "mapping_layers": PRESETS[self.preset].mapping_layers,
            "mixing": 0.9 if PRESETS[self.preset].full else 0.0,
        }
        return gantrain.networks.stylegan2_generator(
            shape, classes=classes, **(options | self._sizes("generator", shape))
        )

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        preset = PRESETS[self.preset]
        options: dict[str, Any] = {"skips": preset.full, "group_size": preset.group_size}
        options |= self._sizes("discriminator", shape)
        return gantrain.networks.stylegan2_discriminator(shape, classes=classes, **options)

    def _sizes(self, player: str, shape: Sequence[int]) -> dict[str, Any]:
        base = PRESETS[self.preset].channel_base * self.width // 512
        if self.width < 512:  # The top resolution costs most, so it gets at most width / 4.
            base = min(base, max(1, self.width // 4) * 2 ** int(math.log2(max(shape[:2]))))
        options = {"width": self.width, "channel_base": base, "dtype": self.dtype}
        options["clamp"] = self.preset != "small"
        return options | dict((self.layout or {}).get(player, {}))

    def augmentation(self) -> Any:
        if not self.augment:
            return None
        ramp = 100_000 if self.warm_start else 500_000  # A trained critic overfits sooner.
        return gantrain.features.AdaptiveAugment(["ada"], ramp_examples=ramp)

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        both, gamma = super().gan_loss(model), self.penalty
        if gamma == 0:
            return both
        if gamma is None:  # The authors' rule for sizes that they did not tune.
            pixels = math.prod(model.real_data.shape[1:3])
            gamma = (0.2 if self.preset == "small" else 0.0002) * pixels / self.images_per_step
        r1 = gamma / 2 * losses.lazy(losses.r1_penalty, R1_EVERY)(model)
        return both._replace(discriminator_loss=both.discriminator_loss + r1)

    def generator_term(self, generator: Any) -> Any:
        if not PRESETS[self.preset].full:
            return None
        penalty = losses.path_length(*map(generator.get_layer, ["mapping", "synthesis"]))
        return lambda model: 2 * losses.lazy(penalty, PATH_LENGTH_EVERY)(model)

    def optimizer(self, player: str) -> Any:
        import keras

        if self.preset == "small":
            rate = self.decaying(self.learning_rate, 1000)
            return keras.optimizers.Adam(rate, 0.0, 0.9, epsilon=1e-8)
        # The authors give a lazy penalty its own optimizer step, and correct the learning rate and
        # the betas by this ratio, even if the penalty is off. Here the penalty is part of the main
        # step. So √ratio and an unchanged beta_2 give Adam the same step size and memory.
        every = R1_EVERY if player == "discriminator" else PATH_LENGTH_EVERY
        ratio = every / (every + 1)
        is_on = self.penalty != 0 if player == "discriminator" else PRESETS[self.preset].full
        factor, beta_2 = (math.sqrt(ratio), 0.99) if is_on else (ratio, 0.99**ratio)
        return keras.optimizers.Adam(factor * self.learning_rate, 0.0, beta_2, epsilon=1e-8)

    def schedule(self) -> Any:
        return gantrain.get_sequential_train_hooks()

    def average_decay(self, step: Any) -> Any:
        import tensorflow as tf

        if self.preset == "small":
            return super().average_decay(step)
        steps = PRESETS[self.preset].half_life / self.images_per_step
        if self.preset == "cifar10" and not self.warm_start:
            steps = tf.minimum(steps, 0.05 * step + 1e-8)
        return 0.5 ** (1 / steps)
