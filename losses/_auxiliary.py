"""Losses beside the adversarial one: classes, codes, cycles, features."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain._graph import v1
from gantrain._network import discriminate
from gantrain._weighting import check_weight
from gantrain.losses._reporting import Terms, precise, report, weighted


def _cross_entropy(one_hot_labels: Any, logits: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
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
    """The cross-entropy of the classes of real data, smoothed, plus that of generated data."""
    real = _cross_entropy(one_hot_labels, discriminator_real_classification_logits, label_smoothing)
    generated = _cross_entropy(one_hot_labels, discriminator_gen_classification_logits)
    return [(real, real_weights), (generated, generated_weights)]


@weighted
def mutual_information_penalty(
    structured_generator_inputs: Sequence[tf.Tensor],
    predicted_distributions: Sequence[Any],
    weights: Any = 1.0,
) -> Terms:
    """Minus the mean log-probability of each code. Chen et al. 2016, "InfoGAN".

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


def cycle_consistency_loss(
    data_x: Any,
    reconstructed_data_x: Any,
    data_y: Any,
    reconstructed_data_y: Any,
    scope: str | None = None,
    add_summaries: bool = False,
) -> tf.Tensor:
    """(mean |x - F(G(x))| + mean |y - G(F(y))|) / 2. Zhu et al. 2017, CycleGAN."""
    with v1.name_scope(scope, "cycle_consistency_loss"):
        x_loss, y_loss = (
            v1.losses.absolute_difference(data, reconstruction, loss_collection=None)
            for data, reconstruction in [
                (data_x, reconstructed_data_x),
                (data_y, reconstructed_data_y),
            ]
        )
        loss = (x_loss + y_loss) / 2
    return report("cycle_consistency_loss", loss, add_summaries)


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


def combine_adversarial_loss(
    main_loss: tf.Tensor,
    adversarial_loss: tf.Tensor,
    weight_factor: Any = None,
    gradient_ratio: Any = None,
    gradient_ratio_epsilon: float = 1e-6,
    variables: Sequence[tf.Variable] | None = None,
    scalar_summaries: bool = True,
    gradient_summaries: bool = True,
    scope: str | None = None,
) -> tf.Tensor:
    """main_loss + c * adversarial_loss, with no gradient through c.

    Give exactly one of `weight_factor`, which is c, and `gradient_ratio`. That sets c so that the
    norm of the main loss's gradient is this many times that of the weighted adversarial one, both
    with respect to `variables` (by default, all trainable ones).
    """
    if (weight_factor is None) == (gradient_ratio is None):
        raise ValueError("Give exactly one of `weight_factor` and `gradient_ratio`.")
    if isinstance(gradient_ratio, int | float) and gradient_ratio <= 0:
        raise ValueError(f"`gradient_ratio` must be above 0, not {gradient_ratio}.")
    with v1.name_scope(scope, "combine_adversarial_loss"):
        parts = {"main_loss": precise(main_loss), "adversarial_loss": precise(adversarial_loss)}
        summaries = {name: tf.reduce_mean(part) for name, part in parts.items()}
        norms = {}
        if gradient_ratio is not None or (gradient_summaries and not tf.executing_eagerly()):
            norms = {f"{name}_gradient": _norm(part, variables) for name, part in parts.items()}
        if gradient_ratio is None:
            weight = check_weight("weight_factor", weight_factor)
        else:
            main_norm, adversarial_norm = norms.values()
            ratio = check_weight("gradient_ratio", gradient_ratio)
            weight = main_norm / (adversarial_norm + gradient_ratio_epsilon) / ratio
        summaries["adversarial_weight"] = weight
        if not tf.executing_eagerly():
            shown = (summaries if scalar_summaries else {}) | (norms if gradient_summaries else {})
            for name, value in shown.items():
                v1.summary.scalar(name, value)
        main, adversarial = parts.values()
        return main + tf.stop_gradient(tf.cast(weight, main.dtype)) * adversarial


def _norm(loss: tf.Tensor, variables: Sequence[tf.Variable] | None) -> tf.Tensor:
    gradients = tf.gradients(loss, list(variables or v1.trainable_variables()))
    present = [precise(gradient) for gradient in gradients if gradient is not None]
    return tf.linalg.global_norm(present) if present else tf.zeros([], loss.dtype)
