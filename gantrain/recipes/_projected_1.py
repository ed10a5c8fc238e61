"""`projected-1`. Stored runs need its networks and their variables to stay as they are."""

import functools
from collections.abc import Sequence
from typing import Any

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class Projected1(Recipe):
    """For photographs: a light generator, and a projected discriminator on a frozen ResNet-18."""

    name = "projected-1"
    default_steps = 20_000

    loss = "hinge"
    size: Any = option(None, list, "image size in pixels (default: the data's, or 64)", 16, 1024)
    batch_size = 8
    width: int = option(32, int, "the networks' base number of channels", 1, 512)
    learning_rate: Any = option(2e-3, float, "the initial learning rate")
    augment: bool | None = option(
        None, bool, "add colour and cutout augmentation (default: if under 1,000 images)"
    )

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        return {"augment": count < 1000}

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        networks = gantrain.networks
        return networks.light_generator(shape, classes=classes, width=self.width, dtype=self.dtype)

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.projected_discriminator(
            shape, classes=classes, width=2 * self.width, with_maps=True, dtype=self.dtype
        )

    def augmentation(self) -> Any:
        transforms: list[Any] = [_shift, "color", "cutout"] if self.augment else [_shift]
        return functools.partial(gantrain.features.augment, transforms=transforms)

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        return super().gan_loss(
            model._replace(
                discriminator_real_outputs=model.discriminator_real_outputs[0],
                discriminator_gen_outputs=model.discriminator_gen_outputs[0],
            )
        )

    def generator_term(self, generator: Any) -> Any:
        moments, weight = losses.moment_matching(), self.decaying(1.0, 1000)
        return lambda model: weight() * moments(model)

    def optimizer(self, player: str) -> Any:
        import keras

        rate = self.learning_rate
        falling = (
            self.decaying(rate, 1000) if player == "generator" else self.decaying(rate / 2, 5000)
        )
        return keras.optimizers.Adam(falling, beta_1=0.0, beta_2=0.99)


def _shift(images: Any, seed: Any) -> Any:
    """Shifts images by up to 1/16 of each side, reflecting edges so the backbone sees no bars."""
    import tensorflow as tf

    def matrices(side: int, key: Any) -> Any:
        most = side // 16
        shifts = tf.random.stateless_uniform(
            [tf.shape(images)[0], 1], key, -most, most + 1, "int32"
        )
        places = side - 1 - tf.abs(side - 1 - tf.abs(tf.range(side) + shifts))
        return tf.one_hot(places, side, dtype=images.dtype)

    rows, columns = map(matrices, images.shape[1:3], tf.unstack(tf.random.split(seed)))
    return tf.einsum("bxw,bywc->byxc", columns, tf.einsum("byh,bhwc->bywc", rows, images))
