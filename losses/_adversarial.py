"""The adversarial losses. D(x) are the logits for real data, and D(G(z)) for generated data."""

import inspect
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import v1
from gantrain._graph.logits import set_boundary
from gantrain.losses._models import args_to_gan_model
from gantrain.losses._reporting import Terms, each_critic, logits, paired, report, weighted


def _cross_entropy(logits: tf.Tensor, is_real: bool, smoothing: Any = 0.0) -> tf.Tensor:
    check_range("label_smoothing", smoothing, 0)
    # Softplus is finite for any logit, and has the right second derivative at 0.
    signed = -logits if is_real else logits
    loss = tf.nn.softplus(signed)
    return loss if isinstance(smoothing, float) and not smoothing else loss - smoothing / 2 * signed


@weighted
def wasserstein_generator_loss(discriminator_gen_outputs: tf.Tensor, weights: Any = 1.0) -> Terms:
    """-D(G(z)). Arjovsky et al. 2017."""
    return [(-discriminator_gen_outputs, weights)]


@weighted
def wasserstein_discriminator_loss(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    real_weights: Any = 1.0,
    generated_weights: Any = 1.0,
) -> Terms:
    """D(G(z)) - D(x). Arjovsky et al. 2017. It needs a penalty, spectral norm or clipping."""
    set_boundary(discriminator_real_outputs, discriminator_gen_outputs)
    return [
        (-discriminator_real_outputs, real_weights),
        (discriminator_gen_outputs, generated_weights),
    ]


@weighted
def wasserstein_hinge_generator_loss(
    discriminator_gen_outputs: tf.Tensor, weights: Any = 1.0
) -> Terms:
    """-D(G(z)). Lim and Ye 2017."""
    return [(-discriminator_gen_outputs, weights)]


@weighted
def wasserstein_hinge_discriminator_loss(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    real_weights: Any = 1.0,
    generated_weights: Any = 1.0,
    real_hinge: float = 1.0,
    generated_hinge: float = 1.0,
) -> Terms:
    """max(0, real_hinge - D(x)) + max(0, generated_hinge + D(G(z))). Lim and Ye 2017."""
    return [
        (tf.nn.relu(real_hinge - discriminator_real_outputs), real_weights),
        (tf.nn.relu(generated_hinge + discriminator_gen_outputs), generated_weights),
    ]


@weighted
def minimax_generator_loss(
    discriminator_gen_outputs: tf.Tensor, label_smoothing: float = 0.0, weights: Any = 1.0
) -> Terms:
    """log(1 - sigmoid(D(G(z)))), minus a constant. Goodfellow et al. 2014.

    The constant is the discriminator's loss on a real example whose logit is 1.
    """
    constant = _cross_entropy(tf.ones_like(discriminator_gen_outputs), True, label_smoothing)
    return [(-constant - _cross_entropy(discriminator_gen_outputs, False), weights)]


@weighted
def minimax_discriminator_loss(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    label_smoothing: float = 0.25,
    real_weights: Any = 1.0,
    generated_weights: Any = 1.0,
) -> Terms:
    """-log sigmoid(D(x)) - log(1 - sigmoid(D(G(z)))). Goodfellow et al. 2014.

    The real label is 1 - label_smoothing / 2.
    """
    return [
        (_cross_entropy(discriminator_real_outputs, True, label_smoothing), real_weights),
        (_cross_entropy(discriminator_gen_outputs, False), generated_weights),
    ]


@weighted
def modified_generator_loss(
    discriminator_gen_outputs: tf.Tensor, label_smoothing: float = 0.0, weights: Any = 1.0
) -> Terms:
    """-log sigmoid(D(G(z))), the non-saturating loss of Goodfellow et al. 2014."""
    return [(_cross_entropy(discriminator_gen_outputs, True, label_smoothing), weights)]


# The non-saturating ("modified") GAN has the minimax GAN's discriminator loss.
modified_discriminator_loss = weighted(
    inspect.unwrap(minimax_discriminator_loss), "modified_discriminator_loss"
)


@weighted
def least_squares_generator_loss(
    discriminator_gen_outputs: tf.Tensor, real_label: float = 1, weights: Any = 1.0
) -> Terms:
    """(D(G(z)) - real_label)² / 2. Mao et al. 2017."""
    return [(tf.square(discriminator_gen_outputs - real_label) / 2, weights)]


@weighted
def least_squares_discriminator_loss(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    real_label: float = 1,
    fake_label: float = 0,
    real_weights: Any = 1.0,
    generated_weights: Any = 1.0,
) -> Terms:
    """(D(x) - real_label)² / 2 + (D(G(z)) - fake_label)² / 2. Mao et al. 2017."""
    middle = (real_label + fake_label) / 2
    set_boundary(discriminator_real_outputs, discriminator_gen_outputs, middle)
    return [
        (tf.square(discriminator_real_outputs - real_label) / 2, real_weights),
        (tf.square(discriminator_gen_outputs - fake_label) / 2, generated_weights),
    ]


def _above_average(name: str, scope: str | None, high: Any, low: Any) -> tf.Tensor:
    totals = []
    with v1.name_scope(scope, name):
        for critic in each_critic({"high_outputs": high, "low_outputs": low}):
            high, low = map(logits, critic.values())
            if "discriminator" in name:
                set_boundary(high, low)
            loss = tf.reduce_mean(tf.nn.softplus(tf.reduce_mean(low) - high))
            totals.append(loss + tf.reduce_mean(tf.nn.softplus(low - tf.reduce_mean(high))))
        return report(name, tf.add_n(totals) / len(totals))


@args_to_gan_model
def relativistic_generator_loss(
    discriminator_real_outputs: Any, discriminator_gen_outputs: Any, scope: str | None = None
) -> tf.Tensor:
    """softplus(mean D(x) - D(G(z))) + softplus(D(x) - mean D(G(z))), averaged over the batch.

    Jolicoeur-Martineau 2018.
    """
    return _above_average(
        "relativistic_generator_loss", scope, discriminator_gen_outputs, discriminator_real_outputs
    )


@args_to_gan_model
def relativistic_discriminator_loss(
    discriminator_real_outputs: Any, discriminator_gen_outputs: Any, scope: str | None = None
) -> tf.Tensor:
    """softplus(mean D(G(z)) - D(x)) + softplus(D(G(z)) - mean D(x)), averaged over the batch.

    Jolicoeur-Martineau 2018.
    """
    name = "relativistic_discriminator_loss"
    return _above_average(name, scope, discriminator_real_outputs, discriminator_gen_outputs)


@weighted
def paired_relativistic_generator_loss(
    discriminator_real_outputs: tf.Tensor, discriminator_gen_outputs: tf.Tensor, weights: Any = 1.0
) -> Terms:
    """softplus(D(x) - D(G(z))), example by example. RpGAN, as in Huang et al. 2024 (R3GAN)."""
    real, generated = paired(discriminator_real_outputs, discriminator_gen_outputs)
    return [(tf.nn.softplus(real - generated), weights)]


@weighted
def paired_relativistic_discriminator_loss(
    discriminator_real_outputs: tf.Tensor, discriminator_gen_outputs: tf.Tensor, weights: Any = 1.0
) -> Terms:
    """softplus(D(G(z)) - D(x)), example by example. RpGAN, as in Huang et al. 2024 (R3GAN)."""
    real, generated = paired(discriminator_real_outputs, discriminator_gen_outputs)
    set_boundary(real, generated)
    return [(tf.nn.softplus(generated - real), weights)]
