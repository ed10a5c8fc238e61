"""`pix2pix-1` and `cyclegan-1`. Stored runs need their networks to stay as they are."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

import gantrain
from gantrain import losses
from gantrain.recipes import Translation, option


class _Published(Translation):
    """The settings that pix2pix and CycleGAN share in their authors' code."""

    default_steps = None

    batch_size: int = 1
    size: Any = 256
    width: int = option(64, int, "the networks' base number of channels", 1, 512)
    learning_rate: Any = option(2e-4, float, "the initial learning rate")
    epochs: int = option(100, int, "epochs at a constant learning rate, before the decay")
    decay_epochs: int = option(100, int, "epochs over which the learning rate decays to 0")
    epoch_images: Any = option(
        None, int, "images in an epoch (default: as many as the larger domain has)", low=1
    )

    def defaults(self, data: "gantrain.data.Domains") -> dict[str, Any]:
        count = self.epoch_images or max(len(data.inputs.names), len(data.targets.names))
        steps = (self.epochs + self.decay_epochs) * count // self.batch_size
        budget = {"steps": steps} if self.seconds is None else {}
        return {"crop": min(self.size), "epoch_images": count, **budget}

    def example(self, given: Any, target: Any, random: Any) -> tuple[Any, Any]:
        """Enlarges both images by 286/256 before the random crop, as the authors do."""

        def enlarged(pixels: Any) -> Any:
            sides = [side * 286 // 256 for side in pixels.shape[1::-1]]
            picture = Image.fromarray(pixels.squeeze()).resize(sides, Image.Resampling.BICUBIC)
            return np.atleast_3d(np.asarray(picture))

        return super().example(enlarged(given), enlarged(target), random)

    def optimizer(self, player: str) -> Any:
        import keras
        import tensorflow as tf

        def rate(step: Any) -> Any:
            epoch = 1 + tf.cast(step, tf.int64) * self.images_per_step // self.epoch_images
            late = tf.cast(epoch - self.epochs, tf.float32) / (self.decay_epochs + 1)
            return self.learning_rate * (1 - tf.clip_by_value(late, 0, 1))

        return keras.optimizers.Adam(gantrain.follow_global_step(rate), 0.5, 0.999, epsilon=1e-8)

    def average_decay(self, step: Any) -> Any:
        return 0.0


class Pix2Pix1(_Published):
    """pix2pix as published (Isola et al. 2017): a U-Net, a PatchGAN on the pair, and 100 x L1."""

    name = "pix2pix-1"
    loss = "modified"

    def generator(self, input_channels: int, output_channels: int) -> Any:
        levels = min(self.crop.bit_length() - 1, 8)
        return gantrain.networks.unet_generator(
            input_channels, output_channels, levels=levels, width=self.width, dtype=self.dtype
        )

    def discriminator(self, shape: Sequence[int]) -> Any:
        return gantrain.networks.patch_discriminator(
            sum(self.channels), norm="batch", width=self.width, dtype=self.dtype
        )

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        import tensorflow as tf

        def critic(images: Any, inputs: Any) -> Any:
            return discriminator(tf.concat([inputs, images], 3))

        return super().gan_model(generator, critic, inputs, real)

    def gan_loss(self, model: Any) -> Any:
        generator, discriminator = super().gan_loss(model)
        error = losses.term("l1", _l1(model.generated_data, model.real_data))
        return gantrain.GANLoss(generator + 100 * error, discriminator / 2)


class CycleGAN1(_Published):
    """CycleGAN as published (Zhu et al. 2017). Its result is the generator from A to B."""

    name = "cyclegan-1"
    layout = "unpaired"
    loss = "least_squares"

    def generator(self, input_channels: int, output_channels: int) -> Any:
        blocks = 9 if self.crop > 128 else 6
        return gantrain.networks.resnet_generator(
            input_channels, output_channels, blocks=blocks, width=self.width, dtype=self.dtype
        )

    def discriminator(self, shape: Sequence[int]) -> Any:
        return gantrain.networks.patch_discriminator(shape[2], width=self.width, dtype=self.dtype)

    @functools.cached_property
    def _backward(self) -> tuple[Any, Any]:
        shape = self.crop, self.crop, self.channels[0]
        return self.generator(*self.channels[::-1]), self.discriminator(shape)

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        generators, discriminators = zip((generator, discriminator), self._backward, strict=True)
        return gantrain.cyclegan_model(generators, discriminators, inputs, real)

    def gan_loss(self, model: Any) -> Any:
        pool = gantrain.features.tensor_pool
        both = gantrain.cyclegan_loss(
            model, *self.adversarial_losses, tensor_pool_fn=pool, add_summaries=False
        )

        def as_published(side: gantrain.GANModel, loss: gantrain.GANLoss) -> gantrain.GANLoss:
            # The library's least-squares loss and its cycle loss are each half of the authors'.
            total = 2 * loss.generator_loss
            if self.channels[0] == self.channels[1]:
                total += 5 * _l1(side.generator_fn(side.real_data), side.real_data)
            return loss._replace(generator_loss=total)

        return gantrain.CycleGANLoss(*map(as_published, model[:2], both))


def _l1(images: Any, others: Any) -> Any:
    import tensorflow as tf

    return tf.reduce_mean(tf.abs(images - others))
