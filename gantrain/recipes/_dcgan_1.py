"""`dcgan-1`. Stored runs need its networks and their variables to stay as they are."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gantrain
from gantrain import losses
from gantrain.recipes import Recipe, option


class Loss(NamedTuple):
    """Settings that suit a loss."""

    prefix: str  # Of its two functions in `gantrain.losses`.
    learning_rate: float = 6e-3
    critic_steps: int = 1
    gradient_penalty: bool = False  # WGAN-GP's, in place of lazy R1 and R2.
    signed: bool = False  # Whether a logit of 0 divides real from generated, as ADA needs.


LOSSES = {
    "modified": Loss("modified", signed=True),
    "minimax": Loss("minimax", signed=True),
    "hinge": Loss("wasserstein_hinge", signed=True),
    "least_squares": Loss("least_squares"),
    "relativistic": Loss("relativistic", 2e-3),
    "paired_relativistic": Loss("paired_relativistic", 2e-3),
    "wasserstein": Loss("wasserstein", 3e-3, critic_steps=3, gradient_penalty=True),
}
# Any other pair of adversarial losses in the library gets the plain settings.
_PAIRS = {
    name.removesuffix("_generator_loss")
    for name in dir(losses)
    if name.endswith("_generator_loss")
    and name.replace("generator", "discriminator") in dir(losses)
}
LOSSES |= {name: Loss(name) for name in sorted(_PAIRS - {*LOSSES, "wasserstein_hinge", "acgan"})}


class DCGAN1(Recipe):
    """A small DCGAN with lazy R1 and R2, tuned to draw good digits soonest on a CPU."""

    name = "dcgan-1"
    keeps_best = False

    size: Any = option(None, list, "scale and crop to this (default: their own, or 64)", 16, 128)
    loss: str = option("modified", str, "the adversarial loss", choices=LOSSES)
    width: int = option(16, int, "the networks' channels", 1, 512)
    learning_rate: Any = option(None, float, "before its decay (default: to suit loss and size)")
    penalty: Any = option(None, float, "the gradient penalty's first weight (default: to suit)")
    augment: bool | None = option(None, bool, "adaptive augmentation (default: under 5,000 images)")

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        loss, pixels = LOSSES[self.loss], shape[0] * shape[1]
        growth = max(1, pixels**0.5 / 28) * max(1, self.width / 16)
        # Fewer images lie further apart, so they are bent further. Less than the lower limit
        # only blurs, and more than the upper one makes digits illegible.
        distortion = min(max(0.07 * (100 / count) ** 0.25, 0.039), 0.08)
        # Larger images bend by as many pixels as digits do. More would melt their straight lines.
        distortion *= min(1, 28 / pixels**0.5)
        return {
            # Adam moves every weight about as far, so larger networks need a lower rate.
            "learning_rate": round(loss.learning_rate / growth, 6),
            # R1 sums over pixels, so its weight grows with their number, as in StyleGAN2-ADA.
            "penalty": 10.0 if loss.gradient_penalty else round(2 * pixels / 28**2, 3),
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
        if not self.augment:
            return None
        adapts = LOSSES[self.loss].signed
        return gantrain.features.AdaptiveAugment(
            ramp_examples=50_000, initial_probability=0.0 if adapts else 0.5, trainable=adapts
        )

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        loss = LOSSES[self.loss]
        generator = getattr(losses, f"{loss.prefix}_generator_loss")
        discriminator = getattr(losses, f"{loss.prefix}_discriminator_loss")
        if self.loss in ("modified", "minimax"):
            discriminator = functools.partial(discriminator, label_smoothing=0.0)
        weight = self.penalty if loss.gradient_penalty else None
        both = gantrain.gan_loss(model, generator, discriminator, weight, add_summaries=False)
        if loss.gradient_penalty or self.penalty == 0:
            return both

        def r1_and_r2(model: gantrain.GANModel) -> Any:
            return losses.r1_penalty(model) + losses.r2_penalty(model)

        penalty = self.decaying(self.penalty, 300)() / 2 * losses.lazy(r1_and_r2, every=8)(model)
        return both._replace(discriminator_loss=both.discriminator_loss + penalty)

    def optimizer(self, player: str) -> Any:
        import keras

        return keras.optimizers.Adam(self.decaying(self.learning_rate, 300), beta_1=0.0, beta_2=0.9)

    def schedule(self) -> Any:
        steps = gantrain.GANTrainSteps(1, LOSSES[self.loss].critic_steps)
        return gantrain.get_joint_train_hooks(steps)
