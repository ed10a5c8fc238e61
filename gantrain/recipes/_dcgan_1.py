"""`dcgan-1`. Stored runs need its networks and their variables to stay as they are."""

from collections.abc import Sequence
from typing import Any

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class DCGAN1(Recipe):
    """A small DCGAN with lazy R1 and R2, tuned to draw good digits soonest on a CPU."""

    name = "dcgan-1"
    keeps_best = False

    size: Any = option(
        None,
        list,
        "scale and crop the images to this size in pixels (default: their own up to 128, else 64; "
        "translation recipes have a fixed default)",
        16,
        128,
    )
    loss = "modified"
    width: int = option(16, int, "the networks' base number of channels", 1, 512)
    learning_rate: Any = option(
        None, float, "the initial learning rate, which some recipes scale for one player"
    )
    penalty: Any = option(
        None, float, "the initial gamma of R1 and R2, or WGAN-GP's lambda (default: by image size)"
    )
    penalty_kind: Any = option(
        None, str, "the gradient penalty, by default R1 plus R2", choices=("r1_r2", "wgan_gp")
    )
    critic_steps: Any = option(None, int, "discriminator updates per generator update", 1, 100)
    augment: bool | None = option(
        None, bool, "augment the discriminator's inputs (default in dcgan: if under 5,000 images)"
    )

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        pixels = shape[0] * shape[1]
        growth = max(1, pixels**0.5 / 28) * max(1, self.width / 16)
        # Fewer images lie further apart, so they get more elastic distortion. Below the lower limit
        # it only blurs, and above the upper limit it makes digits illegible.
        distortion = min(max(0.07 * (100 / count) ** 0.25, 0.039), 0.08)
        # Larger images are distorted by as many pixels as digits. More would warp straight lines.
        distortion *= min(1, 28 / pixels**0.5)
        return {
            # Adam moves each weight about as far, so larger networks need a lower learning rate.
            "learning_rate": round(6e-3 / growth, 6),
            # R1 sums over pixels, so its weight grows with their number, as in StyleGAN2-ADA.
            "penalty": 10.0 if self.penalty_kind == "wgan_gp" else round(2 * pixels / 28**2, 3),
            "penalty_kind": "r1_r2",
            "critic_steps": 1,
            "augment": count < 5000,
            "distortion": round(distortion, 3) if count < 5000 else 0.0,
        }

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        networks = gantrain.networks
        return networks.generator(shape, classes=classes, width=self.width, dtype=self.dtype)

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        networks = gantrain.networks
        return networks.discriminator(shape, classes=classes, width=self.width, dtype=self.dtype)

    def augmentation(self) -> Any:
        return gantrain.features.AdaptiveAugment(ramp_examples=50_000) if self.augment else None

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        both = super().gan_loss(model)
        if self.penalty == 0:
            return both
        if self.penalty_kind == "wgan_gp":
            penalty = self.penalty * losses.wasserstein_gradient_penalty(model)
            return both._replace(discriminator_loss=both.discriminator_loss + penalty)

        def r1_and_r2(model: gantrain.GANModel) -> Any:
            return losses.r1_penalty(model) + losses.r2_penalty(model)

        penalty = self.decaying(self.penalty, 300)() / 2 * losses.lazy(r1_and_r2, every=8)(model)
        return both._replace(discriminator_loss=both.discriminator_loss + penalty)

    def optimizer(self, player: str) -> Any:
        import keras

        return keras.optimizers.Adam(self.decaying(self.learning_rate, 300), beta_1=0.0, beta_2=0.9)

    def schedule(self) -> Any:
        steps = gantrain.GANTrainSteps(1, self.critic_steps)
        return gantrain.get_joint_train_hooks(steps)
