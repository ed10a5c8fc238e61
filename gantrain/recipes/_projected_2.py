"""`projected-2`. Stored runs need its networks and their variables to stay as they are."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import gantrain
from gantrain.recipes import Projected1, option

_MOST_IMAGES = 5000  # The clusters are fitted to at most this many, whatever the data's size.
_PIXELS_AT_ONCE = 2**19


class Projected2(Projected1):
    """For photographs: Projected GAN, with latents from clusters of the images' ResNet features."""

    name = "projected-2"

    clusters: Any = option(
        None, int, "clusters in the latent mixture, or 0 for none (default: by data size)", 0, 1024
    )
    mismatch: Any = option(
        None, float, "the weight of the loss that ties a sample to its code (default: by data size)"
    )

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        return super().defaults(shape, count) | {
            "clusters": max(min(count, _MOST_IMAGES) // 50, min(count // 10, 10)),
            "mismatch": min(count**0.5 / 5, 5.0),  # On few images, strong codes invite copies.
        }

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        import keras

        resolutions = int(max(shape[:2])).bit_length() - 2  # From about 4 pixels, by doubling.
        widths = [math.ceil(self.width * x) for x in (8, 8, 4, 2, 1, *[0.5] * 4)[:resolutions]]
        plain = gantrain.networks.light_generator(
            shape, classes=classes, width=widths, mapping=True, blur=True, dtype=self.dtype
        )
        if not self.clusters:
            return plain
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in plain.inputs]
        given = inputs if classes else inputs[0]
        described = self._describer(shape).outputs[0].shape[1:]
        latents = gantrain.networks.Mixture(described, self.clusters, classes, name="mixture")(
            given
        )
        images = plain([latents, inputs[1]] if classes else latents)
        return keras.Model(given, images, name="clustered_generator")

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.projected_discriminator(
            shape,
            classes=classes,
            width=4 * self.width,
            min_size=96,
            pixel_head=True,
            with_maps=True,
            with_description=True,
            dtype=self.dtype,
        )

    def _describer(self, shape: Sequence[int]) -> Any:
        """Returns a model from images to the discriminator's last output, their descriptions."""
        import keras

        critic = self.discriminator(shape, 0)
        return keras.Model(critic.inputs[0], critic.outputs[-1])

    def adapt(self, generator: Any, images: Any) -> None:
        if not (mixture := self.clusters and gantrain.networks.Mixture.leading(generator)):
            return
        count = min(len(images), max(_MOST_IMAGES, 10 * mixture.clusters))
        # A warm start with too few images to refit the clusters keeps the earlier run's clusters.
        if self.warm_start and count < 10 * mixture.clusters:
            return
        logging.getLogger("gantrain").warning("clustering %d images before the first step", count)
        describer, descriptions = self._describer(images.shape[1:]), []
        at_once = max(2, _PIXELS_AT_ONCE // math.prod(images.shape[1:3]))
        for rows in np.array_split(np.arange(count), max(1, count // at_once)):
            some = images[rows] / np.float32(127.5) - 1
            if self.mirror:
                some[::2] = some[::2, :, ::-1]
            descriptions.append(describer.predict_on_batch(some))
        labels = images.labels[:count] if self.conditional else None
        mixture.adapt(np.concatenate(descriptions), labels)

    def generator_term(self, generator: Any) -> Any:
        moments, decay = gantrain.losses.moment_matching(), self.decaying(1.0, 1000)
        mixture = self.clusters and gantrain.networks.Mixture.leading(generator)

        def term(model: "gantrain.GANModel") -> Any:
            *outputs, description = model.discriminator_gen_outputs
            total = 0.8 * moments(
                model._replace(
                    discriminator_real_outputs=model.discriminator_real_outputs[:-1],
                    discriminator_gen_outputs=outputs,
                )
            )
            if mixture:
                mismatch = gantrain.network(mixture.mismatch, "Mixture")
                total += self.mismatch * mismatch(model.generator_inputs, description)
            # Both terms guide early training, and then give way to the adversarial loss.
            return decay() ** 2 * total

        return term

    def optimizer(self, player: str) -> Any:
        import keras

        factor, steps = (1, 1000) if player == "generator" else (2, 5000)
        rate = self.decaying(factor * self.learning_rate, steps)
        return keras.optimizers.Adam(rate, beta_1=0.0, beta_2=0.9)

    def average_decay(self, step: Any) -> Any:
        return step / (step + 4)
