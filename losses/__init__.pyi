from . import wargs as wargs
from ._adversarial import least_squares_discriminator_loss as least_squares_discriminator_loss
from ._adversarial import least_squares_generator_loss as least_squares_generator_loss
from ._adversarial import minimax_discriminator_loss as minimax_discriminator_loss
from ._adversarial import minimax_generator_loss as minimax_generator_loss
from ._adversarial import modified_discriminator_loss as modified_discriminator_loss
from ._adversarial import modified_generator_loss as modified_generator_loss
from ._adversarial import (
    paired_relativistic_discriminator_loss as paired_relativistic_discriminator_loss,
)
from ._adversarial import paired_relativistic_generator_loss as paired_relativistic_generator_loss
from ._adversarial import relativistic_discriminator_loss as relativistic_discriminator_loss
from ._adversarial import relativistic_generator_loss as relativistic_generator_loss
from ._adversarial import wasserstein_discriminator_loss as wasserstein_discriminator_loss
from ._adversarial import wasserstein_generator_loss as wasserstein_generator_loss
from ._adversarial import (
    wasserstein_hinge_discriminator_loss as wasserstein_hinge_discriminator_loss,
)
from ._adversarial import wasserstein_hinge_generator_loss as wasserstein_hinge_generator_loss
from ._auxiliary import acgan_discriminator_loss as acgan_discriminator_loss
from ._auxiliary import acgan_generator_loss as acgan_generator_loss
from ._auxiliary import combine_adversarial_loss as combine_adversarial_loss
from ._auxiliary import cycle_consistency_loss as cycle_consistency_loss
from ._auxiliary import feature_matching_loss as feature_matching_loss
from ._auxiliary import layer_matching_loss as layer_matching_loss
from ._auxiliary import mutual_information_penalty as mutual_information_penalty
from ._lazy import lazy as lazy
from ._lazy import starting_at as starting_at
from ._models import args_to_gan_model as args_to_gan_model
from ._models import stargan_discriminator_loss_wrapper as stargan_discriminator_loss_wrapper
from ._models import stargan_generator_loss_wrapper as stargan_generator_loss_wrapper
from ._models import stargan_gradient_penalty_wrapper as stargan_gradient_penalty_wrapper
from ._owning import moment_matching as moment_matching
from ._owning import owning as owning
from ._owning import path_length as path_length
from ._penalties import dragan_penalty as dragan_penalty
from ._penalties import lecam_regularizer as lecam_regularizer
from ._penalties import r1_penalty as r1_penalty
from ._penalties import r2_penalty as r2_penalty
from ._penalties import wasserstein_gradient_penalty as wasserstein_gradient_penalty
from ._reporting import term as term
