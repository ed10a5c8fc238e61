"""`biggan-1`. Stored runs need its networks and their variables to stay as they are."""

from collections.abc import Sequence
from typing import Any

from gantrain.recipes import SNGAN1

PRESETS = {
    "cifar10": {"width": 64, "batch_size": 50, "critic_steps": 4},
    "imagenet": {"width": 96, "batch_size": 2048, "critic_steps": 2},
}


class BigGAN1(SNGAN1):
    """BigGAN at its published settings. Brock et al. 2019."""

    name = "biggan-1"
    default_steps = 150_000
    variant = "biggan"

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        chosen = super().defaults(shape, count)
        if chosen["preset"] == "small" and shape[2] == 3:
            return chosen | {"learning_rate": 1e-3}  # At the rate for digits, photographs collapse.
        return chosen | PRESETS.get(chosen["preset"], {})

    def optimizer(self, player: str) -> Any:
        import keras

        if self.preset == "small":
            return super().optimizer(player)
        is_slow = player == "generator" and self.preset == "imagenet"
        return keras.optimizers.Adam(
            self.learning_rate / (4 if is_slow else 1), 0.0, 0.999, epsilon=1e-8
        )

    def average_decay(self, step: Any) -> Any:
        import tensorflow as tf

        if self.preset == "small":
            return super().average_decay(step)
        return tf.minimum(0.9999, step / (step + 10))  # A short run would keep its first weights.
