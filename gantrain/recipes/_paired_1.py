"""`paired-1`, `unpaired-1` and `upscale-1`. Stored runs need their networks to stay as they are."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

import gantrain
from gantrain import losses
from gantrain.recipes import Translation, option

_FILTERS = "BICUBIC", "BICUBIC", "BILINEAR", "BOX", "LANCZOS"


class _Projected(Translation):
    """A decoder on a frozen ResNet-18, and a projected discriminator on the same ResNet."""

    default_steps = 5000

    loss = "hinge"
    width: int = option(32, int, "the networks' base number of channels", 2, 512)
    learning_rate: Any = option(4e-3, float, "the initial learning rate")
    fidelity: float = option(4.0, float, "the weight of the L1 loss on pixels")
    critic_noise: float = option(
        0.0, float, "the standard deviation of noise added to the discriminator's inputs"
    )

    def generator(self, input_channels: int, output_channels: int) -> Any:
        options: Any = {"scale": self.scale, "width": self.width, "dtype": self.dtype}
        return gantrain.networks.translation_generator(
            input_channels, output_channels, residual=self.layout != "paired", **options
        )

    def discriminator(self, shape: Sequence[int]) -> Any:
        return gantrain.networks.projected_discriminator(
            shape, width=2 * self.width, with_maps=True, batch_norm=False, dtype=self.dtype
        )

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        """Gives real and generated images the same random shift and noise before the discriminator.

        Sharing them keeps a pair aligned. Without the shift, the generator draws a grid that
        matches the discriminator's strides. The noise hides faint patterns that would fool the
        discriminator but not the eye.
        """
        import tensorflow as tf

        noise = gantrain.data.noise
        shift = noise([1, 2], seed=self.seed, distribution="categorical", categories=8)[0]
        grain = self.critic_noise * noise([1, *real.shape[1:]], seed=self.seed)

        def critic(images: Any, inputs: Any) -> Any:
            return discriminator(tf.roll(images, shift, [1, 2]) + grain)

        return super().gan_model(generator, critic, inputs, real)

    def gan_loss(self, model: Any) -> Any:
        real, made = model.discriminator_real_outputs, model.discriminator_gen_outputs
        loss = super().gan_loss(
            model._replace(discriminator_real_outputs=real[0], discriminator_gen_outputs=made[0])
        )
        if self.layout == "unpaired":
            change = _l1(model.generated_data, model.generator_inputs)
            content = self.fidelity * losses.term("change", change)
        else:
            content = self.fidelity * losses.term("l1", _l1(model.generated_data, model.real_data))
            content += 3 * losses.term("maps", sum(map(_l1, real[1:], made[1:])))
        return loss._replace(generator_loss=loss.generator_loss + content)

    def optimizer(self, player: str) -> Any:
        import keras

        rate = self.learning_rate / (1 if player == "generator" else 3)
        return keras.optimizers.Adam(self.decaying(rate, 2000), beta_1=0.0, beta_2=0.99)


class Paired1(_Projected):
    """For pairs: a decoder on a frozen ResNet-18, a projected critic, L1 on pixels and features."""

    name = "paired-1"


class Unpaired1(_Projected):
    """For unpaired domains: a residual generator, a projected critic, and L1 to the input."""

    name = "unpaired-1"
    layout = "unpaired"

    fidelity = 1.5
    critic_noise = 0.15


class Upscale1(_Projected):
    """Super-resolution from one folder, whose pictures it degrades to make its pairs."""

    name = "upscale-1"
    layout = "single"
    default_steps = 10_000

    fidelity = 20.0
    scale: int = option(4, int, "the upscaling factor, along each side", 2, 8)

    def defaults(self, data: "gantrain.data.Domains") -> dict[str, Any]:
        if self.reverse:
            raise ValueError(f"{self.name} has one set of pictures, and so takes no `reverse`")
        if (self.crop or 0) % self.scale:
            raise ValueError(f"`crop` {self.crop} must be a multiple of `scale` {self.scale}")
        return {"crop": -(-super().defaults(data)["crop"] // self.scale) * self.scale}

    def test_input(self, given: Any) -> Any:
        return np.atleast_3d(self._reduced(Image.fromarray(given.squeeze()), "BICUBIC"))

    def example(self, given: Any, target: Any, random: Any) -> tuple[Any, Any]:
        """Makes the input by downscaling, with random blur, noise and JPEG. Wang et al. 2021."""
        target = super().example(given, target, random)[1]
        picture = Image.fromarray(target.squeeze())
        if random.rand() < 0.3:
            picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.4) * self.scale))
        small = self._reduced(picture, random.choice(_FILTERS))
        if random.rand() < 0.3:
            noisy = small + random.normal(0, random.uniform(0, 8), small.shape)
            small = noisy.round().clip(0, 255).astype(np.uint8)
        if random.rand() < 0.3:
            quality = int(random.randint(50, 96))
            Image.fromarray(small).save(file := io.BytesIO(), "JPEG", quality=quality)
            small = np.asarray(Image.open(file))
        return np.atleast_3d(small), target

    def _reduced(self, picture: Image.Image, method: str) -> Any:
        sides = picture.width // self.scale, picture.height // self.scale
        return np.asarray(picture.resize(sides, Image.Resampling[method]))


def _l1(images: Any, others: Any) -> Any:
    import tensorflow as tf

    return tf.reduce_mean(tf.cast(tf.abs(images - others), tf.float32))
