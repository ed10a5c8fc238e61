"""`paired-1`, `unpaired-1` and `upscale-1`. Stored runs need their networks to stay as they are."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

import gantrain
from gantrain import losses
from gantrain._base.images import resized
from gantrain.data._image_set import Pixels
from gantrain.recipes import Translation, option


class Paired1(Translation):
    """For pairs: a decoder on a frozen ResNet-18, a projected critic, and L1 on pixels and maps."""

    name = "paired-1"
    default_steps = 3000

    loss = "hinge"
    width: int = option(32, int, "the networks' channels", 2, 512)
    learning_rate: Any = option(2e-3, float, "before its decay")
    fidelity: float = option(3.0, float, "the weight of the L1 loss on pixels")

    def generator(self, input_channels: int, output_channels: int) -> Any:
        return gantrain.networks.translation_generator(
            input_channels, output_channels, width=self.width, dtype=self.dtype
        )

    def discriminator(self, shape: Sequence[int]) -> Any:
        return gantrain.networks.projected_discriminator(
            shape, width=2 * self.width, with_maps=True, dtype=self.dtype
        )

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        return super().gan_model(generator, discriminator, inputs, real)

    def gan_loss(self, model: Any) -> Any:
        real, made = model.discriminator_real_outputs, model.discriminator_gen_outputs
        loss = super().gan_loss(
            model._replace(discriminator_real_outputs=real[0], discriminator_gen_outputs=made[0])
        )
        return loss._replace(generator_loss=loss.generator_loss + self._content_loss(model))

    def _content_loss(self, model: Any) -> Any:
        import tensorflow as tf

        real, made = model.discriminator_real_outputs, model.discriminator_gen_outputs
        pixels = tf.reduce_mean(tf.abs(model.generated_data - model.real_data))
        maps = sum(tf.reduce_mean(tf.abs(x - y)) for x, y in zip(real[1:], made[1:], strict=True))
        return self.fidelity * losses.term("l1", pixels) + 2 * losses.term("maps", maps)

    def optimizer(self, player: str) -> Any:
        import keras

        rate = self.learning_rate / (1 if player == "generator" else 2)
        return keras.optimizers.Adam(self.decaying(rate, 500), beta_1=0.0, beta_2=0.99)


class Unpaired1(Paired1):
    """For two domains without pairs: a change to the input, kept small, and a projected critic."""

    name = "unpaired-1"
    layout = "unpaired"

    def generator(self, input_channels: int, output_channels: int) -> Any:
        return gantrain.networks.translation_generator(
            input_channels, output_channels, residual=True, width=self.width, dtype=self.dtype
        )

    def _content_loss(self, model: Any) -> Any:
        import tensorflow as tf

        change = tf.reduce_mean(tf.abs(model.generated_data - model.generator_inputs))
        return self.fidelity * losses.term("change", change)


class Upscale1(Paired1):
    """Super-resolution from one folder, whose pictures it degrades to make its pairs."""

    name = "upscale-1"
    layout = "single"

    scale: int = option(4, int, "how many times longer the result's sides are", 2, 8)

    def generator(self, input_channels: int, output_channels: int) -> Any:
        options = {"scale": self.scale, "width": self.width, "dtype": self.dtype}
        return gantrain.networks.translation_generator(
            input_channels, output_channels, residual=True, **options
        )

    def example(self, given: Pixels, target: Pixels, random: Any) -> tuple[Pixels, Pixels]:
        target = super().example(given, target, random)[1]
        return _degraded(target, self.scale, random), target


def _degraded(pixels: Pixels, scale: int, random: Any) -> Pixels:
    """Blur, scaling, noise and JPEG, as in Wang et al. 2021. Only the scaling is always there."""
    picture = Image.fromarray(pixels.squeeze())
    if random.rand() < 0.3:
        picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.4) * scale))
    method = random.choice(["BICUBIC", "BICUBIC", "BILINEAR", "BOX", "LANCZOS"])
    sides = [side // scale for side in pixels.shape[:2]]
    small = resized(np.atleast_3d(np.asarray(picture)), sides, method)
    if random.rand() < 0.3:
        noisy = small + random.normal(0, random.uniform(0, 8), small.shape)
        small = noisy.round().clip(0, 255).astype(np.uint8)
    if random.rand() < 0.3:
        quality = int(random.randint(50, 96))
        Image.fromarray(small.squeeze()).save(file := io.BytesIO(), "JPEG", quality=quality)
        small = np.atleast_3d(np.asarray(Image.open(file)))
    return small
