"""Auxiliary losses: AC-GAN, InfoGAN, feature matching and cycle consistency."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._graph.network import discriminate
from gantrain._tuples import CycleGANModel, GANLoss
from gantrain.losses import wargs
from gantrain.losses._reporting import Terms, precise, weighted


def _cross_entropy(one_hot_labels: Any, logits: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
    check_range("label_smoothing", smoothing, 0)
    labels = tf.cast(one_hot_labels, logits.dtype)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(
            f"`one_hot_labels` must have the shape of the class logits, {logits.shape}, not "
            f"{labels.shape}. Encode integer labels with `tf.one_hot`."
        )
    labels = labels * (1 - smoothing) + smoothing / tf.cast(tf.shape(labels)[-1], labels.dtype)
    return tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(labels), logits)


@weighted
def acgan_generator_loss(
    discriminator_gen_classification_logits: tf.Tensor, one_hot_labels: Any, weights: Any = 1.0
) -> Terms:
    """The cross-entropy of the classes of generated data. Odena et al. 2017, AC-GAN."""
    return [(_cross_entropy(one_hot_labels, discriminator_gen_classification_logits), weights)]


@weighted
def acgan_discriminator_loss(
    discriminator_real_classification_logits: tf.Tensor,
    discriminator_gen_classification_logits: tf.Tensor,
    one_hot_labels: Any,
    label_smoothing: float = 0.0,
    real_weights: Any = 1.0,
    generated_weights: Any = 1.0,
) -> Terms:
    """The classes' cross-entropy for real data, smoothed, plus that for generated data.

    Odena et al. 2017, AC-GAN.
    """
    real = _cross_entropy(one_hot_labels, discriminator_real_classification_logits, label_smoothing)
    generated = _cross_entropy(one_hot_labels, discriminator_gen_classification_logits)
    return [(real, real_weights), (generated, generated_weights)]


@weighted
def mutual_information_penalty(
    structured_generator_inputs: Sequence[tf.Tensor],
    predicted_distributions: Sequence[Any],
    weights: Any = 1.0,
) -> Terms:
    """Minus the mean log-probability of each code. Chen et al. 2016, InfoGAN.

    `weights` is a scalar, or has one entry for each code.
    """
    check_codes(structured_generator_inputs, predicted_distributions)
    log_probabilities = [
        tf.reduce_mean(precise(distribution.log_prob(code)))
        for code, distribution in zip(
            structured_generator_inputs, predicted_distributions, strict=True
        )
    ]
    return [(-tf.stack(log_probabilities), weights)]


def check_codes(codes: Sequence[tf.Tensor], distributions: Sequence[Any]) -> None:
    if not isinstance(distributions, list | tuple) or len(distributions) != len(codes):
        raise ValueError(
            f"InfoGAN needs a list with one distribution for each of the {len(codes)} structured "
            f"inputs, but the discriminator gave {distributions!r}."
        )
    for code, distribution in zip(codes, distributions, strict=True):
        if not hasattr(distribution, "log_prob"):
            raise ValueError(f"{distribution!r} is not a TensorFlow Probability distribution.")
        # Broadcasting [n] against [n, 1] would silently score every code against every example.
        shape = tf.TensorShape(distribution.batch_shape).concatenate(distribution.event_shape)
        given = tf.convert_to_tensor(code).shape
        if shape.rank and given.rank and shape.rank != given.rank:
            raise ValueError(
                f"A structured input has shape {given}, but its distribution is over {shape}. "
                "Reshape one of them; one-hot codes need `OneHotCategorical`."
            )


@weighted
def feature_matching_loss(
    real_data: Any,
    generated_data: Any,
    generator_inputs: Any,
    discriminator_scope: Any,
    features_fn: Callable[..., Any],
) -> Terms:
    """‖mean f(x) - mean f(G(z))‖², with means over the batch. Salimans et al. 2016.

    `features_fn` is called as a discriminator is, and returns a tensor or a nest of them. It is
    usually a Keras model made of the discriminator's first layers.
    """
    real, generated = (
        tf.nest.flatten(discriminate(features_fn, discriminator_scope, data, generator_inputs))
        for data in (real_data, generated_data)
    )
    gaps = [
        tf.reduce_mean(precise(a), 0) - tf.reduce_mean(precise(b), 0)
        for a, b in zip(real, generated, strict=True)
    ]
    return [(tf.reduce_sum(tf.square(gap)), 1.0) for gap in gaps]


@weighted
def layer_matching_loss(
    real_data: Any,
    generated_data: Any,
    generator_inputs: Any,
    discriminator_scope: Any,
    features_fn: Callable[..., Any],
) -> Terms:
    """The mean over layers of mean |f(x) - f(G(z))|, example by example. Wang et al. 2018.

    This is pix2pixHD's feature matching, for paired data. `features_fn` is called as a
    discriminator is, and returns a nest of feature maps. No gradient flows through f(x).
    """
    real, generated = (
        tf.nest.flatten(discriminate(features_fn, discriminator_scope, data, generator_inputs))
        for data in (real_data, generated_data)
    )
    return [
        (tf.abs(precise(b) - tf.stop_gradient(precise(a))), 1 / len(real))
        for a, b in zip(real, generated, strict=True)
    ]


def cycle_consistency_loss(
    cyclegan_model: CycleGANModel, scope: str | None = None, add_summaries: bool = False
) -> tf.Tensor:
    """The mean, over both directions, of the L1 distance after a round trip. Zhu et al. 2017.

    Args:
        cyclegan_model: A `CycleGANModel`.
        scope: The name scope of the loss's ops.
        add_summaries: Whether to add a summary of the loss.
    """
    if not isinstance(cyclegan_model, CycleGANModel):
        raise ValueError(f"Needs a CycleGANModel, not {type(cyclegan_model).__name__}.")
    x2y, y2x, reconstructed_x, reconstructed_y = cyclegan_model
    x, y = x2y.generator_inputs, y2x.generator_inputs
    return wargs.cycle_consistency_loss(
        x, reconstructed_x, y, reconstructed_y, scope, add_summaries
    )


def combine_adversarial_loss(
    gan_loss: GANLoss,
    gan_model: Any,
    non_adversarial_loss: tf.Tensor,
    weight_factor: Any = None,
    gradient_ratio: Any = None,
    gradient_ratio_epsilon: float = 1e-6,
    scalar_summaries: bool = True,
    gradient_summaries: bool = True,
) -> GANLoss:
    """Returns `gan_loss`, with `non_adversarial_loss + c * generator_loss` for the generator.

    Args:
        gan_loss: A `GANLoss`.
        gan_model: The model tuple. Gradients are taken with respect to its generator's variables.
        non_adversarial_loss: A scalar, such as an L1 distance to a target.
        weight_factor: c itself. Give exactly one of this and `gradient_ratio`.
        gradient_ratio: Sets c so that the norm of the other loss's gradient is this many times that
            of the weighted adversarial one.
        gradient_ratio_epsilon: Added to the adversarial gradient's norm, before dividing by it.
        scalar_summaries: Whether to add summaries of both losses and of c.
        gradient_summaries: Whether to add summaries of both gradients' norms.
    """
    combined = wargs.combine_adversarial_loss(
        non_adversarial_loss,
        gan_loss.generator_loss,
        weight_factor,
        gradient_ratio,
        gradient_ratio_epsilon,
        gan_model.generator_variables,
        scalar_summaries,
        gradient_summaries,
    )
    return gan_loss._replace(generator_loss=combined)
