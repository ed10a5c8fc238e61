"""The rules. Each compares one kind of `health/` curve with a limit."""

import operator
from collections.abc import Callable
from typing import NamedTuple


class Rule(NamedTuple):
    curve: str
    breaks: Callable[[float, float], bool]  # Of a value and the limit.
    limit: float
    saw: str  # A template for the player, the value and the part of the player.
    advice: str
    needs: str = ""  # What a run must have for the curve to exist.
    sudden: bool = False  # Whether one measurement is enough.


RULES = {
    "vanishing_gradients": Rule(
        "gradient_norm",
        operator.lt,
        1e-6,
        "The {player}'s gradients have vanished: their norm is {value:.2g}.",
        "Use a loss that does not saturate, such as `losses.modified_generator_loss` in place of "
        "the minimax one. Look for saturated or dead activations, and for tiny initial weights.",
    ),
    "exploding_gradients": Rule(
        "gradient_norm",
        lambda value, limit: not value <= limit,  # True for NaN too.
        1e4,
        "The {player}'s gradients have exploded: their norm is {value:.2g}.",
        "Lower the learning rate, and check that the data is scaled to about [-1, 1]. Constrain "
        "the discriminator with a gradient penalty or spectral norm, as a Wasserstein loss needs.",
        sudden=True,
    ),
    "discriminator_won": Rule(
        "separation",
        operator.gt,
        5.0,
        "The {player} has won outright: it scores real data {value:.1f} standard deviations above "
        "generated data.",
        "Check that real data has the range of the generator's output. Then restrain the "
        "discriminator with `losses.r1_penalty`, a lower learning rate or fewer steps a round.",
        "at least 8 logits a batch",
    ),
    "collapse": Rule(
        "diversity",
        operator.lt,
        0.15,
        "The {player}'s samples have collapsed: they differ from each other only {value:.0%} as "
        "much as real examples do.",
        "Go back to a checkpoint from before the collapse. Add a gradient penalty, lower the "
        "generator's learning rate or give the discriminator more steps, and check that the noise "
        "reaches the generator.",
        "floating-point data, in batches of at least 8",
    ),
    "overfitting": Rule(
        "overfitting",
        operator.gt,
        1.0,
        "The {player} overfits: it scores training examples {value:.1f} standard deviations above "
        "held-out ones.",
        "Augment what the discriminator sees with `features.augmented`, add "
        "`losses.lecam_regularizer`, make the discriminator smaller, or train on more data.",
        "held-out data, given as `Watchdog(held_out=...)`",
    ),
    "not_changing": Rule(
        "weight_change",
        operator.lt,
        1e-7,
        "The {player} is not changing: its weights move by {value:.2g} of their size in a round.",
        "Check its learning rate and any schedule, its count in `GANTrainSteps`, and that its "
        "gradients are not zero.",
    ),
    "dead_relus": Rule(
        "dead_relus",
        operator.gt,
        0.8,
        "The {player} has dead ReLUs: in ReLU layer {part}, counted from the input, {value:.0%} of "
        "the units are zero for the whole batch.",
        "Use leaky ReLUs, lower the learning rate, or normalize the input of that layer.",
        "a network with ReLUs",
    ),
    "saturated_output": Rule(
        "saturation",
        operator.gt,
        0.75,
        "The {player}'s output is saturated: it has {value:.0%} fewer values between the ends of "
        "its range than real data has.",
        "Scale real data to the range of the last activation, which is [-1, 1] for tanh. Lower the "
        "generator's learning rate, or start its last layer with smaller weights.",
        "a generator that ends in a tanh or a sigmoid, and data that is not binary",
    ),
}
