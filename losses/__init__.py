"""Losses and penalties, each a function of a model tuple that returns a scalar.

The formulas are in `_adversarial`, `_auxiliary` and `_penalties`.
"""

from gantrain.losses import _auxiliary, _penalties, wargs
from gantrain.losses._models import (
    args_to_gan_model,
    combine_adversarial_loss,
    cycle_consistency_loss,
    stargan_discriminator_loss_wrapper,
    stargan_generator_loss_wrapper,
    stargan_gradient_penalty_wrapper,
)
from gantrain.losses._penalties import lazy

acgan_discriminator_loss = args_to_gan_model(wargs.acgan_discriminator_loss)
acgan_generator_loss = args_to_gan_model(wargs.acgan_generator_loss)
least_squares_discriminator_loss = args_to_gan_model(wargs.least_squares_discriminator_loss)
least_squares_generator_loss = args_to_gan_model(wargs.least_squares_generator_loss)
minimax_discriminator_loss = args_to_gan_model(wargs.minimax_discriminator_loss)
minimax_generator_loss = args_to_gan_model(wargs.minimax_generator_loss)
modified_discriminator_loss = args_to_gan_model(wargs.modified_discriminator_loss)
modified_generator_loss = args_to_gan_model(wargs.modified_generator_loss)
mutual_information_penalty = args_to_gan_model(wargs.mutual_information_penalty)
paired_relativistic_discriminator_loss = args_to_gan_model(
    wargs.paired_relativistic_discriminator_loss
)
paired_relativistic_generator_loss = args_to_gan_model(wargs.paired_relativistic_generator_loss)
relativistic_discriminator_loss = args_to_gan_model(wargs.relativistic_discriminator_loss)
relativistic_generator_loss = args_to_gan_model(wargs.relativistic_generator_loss)
wasserstein_discriminator_loss = args_to_gan_model(wargs.wasserstein_discriminator_loss)
wasserstein_generator_loss = args_to_gan_model(wargs.wasserstein_generator_loss)
wasserstein_gradient_penalty = args_to_gan_model(wargs.wasserstein_gradient_penalty)
wasserstein_hinge_discriminator_loss = args_to_gan_model(wargs.wasserstein_hinge_discriminator_loss)
wasserstein_hinge_generator_loss = args_to_gan_model(wargs.wasserstein_hinge_generator_loss)

feature_matching_loss = args_to_gan_model(_auxiliary.feature_matching_loss)
dragan_penalty = args_to_gan_model(_penalties.dragan_penalty)
lecam_regularizer = args_to_gan_model(_penalties.lecam_regularizer)
r1_penalty = args_to_gan_model(_penalties.r1_penalty)
r2_penalty = args_to_gan_model(_penalties.r2_penalty)

__all__ = [
    "acgan_discriminator_loss",
    "acgan_generator_loss",
    "args_to_gan_model",
    "combine_adversarial_loss",
    "cycle_consistency_loss",
    "dragan_penalty",
    "feature_matching_loss",
    "lazy",
    "least_squares_discriminator_loss",
    "least_squares_generator_loss",
    "lecam_regularizer",
    "minimax_discriminator_loss",
    "minimax_generator_loss",
    "modified_discriminator_loss",
    "modified_generator_loss",
    "mutual_information_penalty",
    "paired_relativistic_discriminator_loss",
    "paired_relativistic_generator_loss",
    "r1_penalty",
    "r2_penalty",
    "relativistic_discriminator_loss",
    "relativistic_generator_loss",
    "stargan_discriminator_loss_wrapper",
    "stargan_generator_loss_wrapper",
    "stargan_gradient_penalty_wrapper",
    "wargs",
    "wasserstein_discriminator_loss",
    "wasserstein_generator_loss",
    "wasserstein_gradient_penalty",
    "wasserstein_hinge_discriminator_loss",
    "wasserstein_hinge_generator_loss",
]
