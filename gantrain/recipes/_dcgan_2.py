"""`dcgan-2`. Stored runs need its networks and their variables to stay as they are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import gantrain
from gantrain.recipes import DCGAN1, option

_MOST_PIXELS = 25_000_000  # Limits the images that the clusters are fitted to, counting channels.


class DCGAN2(DCGAN1):
    """A small DCGAN whose latents are a mixture, fitted to clusters of the training images."""

    name = "dcgan-2"

    batch_size = 48
    clusters: Any = option(
        None, int, "clusters in the latent mixture, or 0 for none (default: by data size)", 0, 1024
    )

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        chosen = super().defaults(shape, count)
        if self.penalty_kind != "wgan_gp":  # WGAN-GP keeps its usual weight.
            chosen["penalty"] = round(chosen["penalty"] / 2, 3)
        fitted = min(count, _MOST_PIXELS // math.prod(shape))
        return chosen | {"clusters": 0 if self.conditional else min(fitted // 50, 256)}

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        import keras

        plain = super().generator(shape, classes)
        if not self.clusters:
            return plain
        if classes:
            raise ValueError("a `conditional` run has its classes, and so takes no `clusters`")
        noise = keras.Input(plain.input_shape[1:], name="noise")
        latents = gantrain.networks.Mixture(shape, self.clusters, name="mixture")(noise)
        return keras.Model(noise, plain(latents), name="clustered_generator")

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        return gantrain.networks.discriminator(
            shape, classes=classes, width=self.width, deeper=True, dtype=self.dtype
        )

    def adapt(self, generator: Any, images: Any) -> None:
        mixture = self.clusters and gantrain.networks.Mixture.leading(generator)
        # A warm start with too few images to refit the clusters keeps the earlier run's clusters.
        if mixture and not (self.warm_start and len(images) < 10 * mixture.clusters):
            some = images[: _MOST_PIXELS // math.prod(images.shape[1:])] / np.float32(127.5) - 1
            if self.mirror:
                some[::2] = some[::2, :, ::-1]
            mixture.adapt(some)

    def generator_term(self, generator: Any) -> Any:
        if not (mixture := self.clusters and gantrain.networks.Mixture.leading(generator)):
            return None
        # The mismatch loss guides early training, then decays in favour of the adversarial loss.
        weight = self.decaying(3, 300)

        def mismatch(model: "gantrain.GANModel") -> Any:
            measure = gantrain.network(mixture.mismatch, "Mixture")
            return weight() * measure(model.generator_inputs, model.generated_data)

        return mismatch
