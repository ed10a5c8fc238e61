"""StarGAN: one generator that translates between many domains. Choi et al. 2018."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from gantrain import losses
from gantrain._base.checks import check_count
from gantrain._base.devices import on_host
from gantrain._base.graphs import outside_graphs, per_graph, start_eager_model, v1
from gantrain._graph.counters import Counters, new_key, random_seed, seed
from gantrain._graph.logits import before_activation
from gantrain._graph.loss_calls import check_weight, run_loss
from gantrain._graph.network import Network, as_discriminator
from gantrain._steps.loss import LossFn, call_loss, regularized
from gantrain._steps.model import (
    NetworkFn,
    as_tensors,
    numbers_as_tensor,
    player_fields,
    two_heads,
    with_heads,
)
from gantrain._tuples import GANLoss, StarGANModel
from gantrain.losses._reporting import precise, report


def generate_stargan_random_domain_target(batch_size: Any, num_domains: int) -> tf.Tensor:
    """Returns uniformly random one-hot labels, float32 `[batch_size, num_domains]`.

    Args:
        batch_size: A whole number, or a scalar tensor.
        num_domains: How many domains there are.
    """
    check_count("num_domains", num_domains)
    if not tf.is_tensor(batch_size):
        check_count("batch_size", batch_size, minimum=0)
    key = seed() if outside_graphs() else random_seed(*new_key(), position=_position())
    labels = tf.random.stateless_uniform([batch_size], key, 0, num_domains, tf.int32)
    return tf.one_hot(labels, num_domains)


def _position() -> tf.Tensor:
    """Returns the run's position in the random sequence, or a random one if it is uninitialized."""
    counter, offset = per_graph(Counters).variable("random"), per_graph(Counters).offset
    with on_host():
        return tf.cond(
            counter.is_initialized(),
            lambda: counter + offset,
            lambda: tf.random.uniform([], maxval=2**31, dtype=tf.int64),
        )


def stargan_model(
    generator_fn: NetworkFn,
    discriminator_fn: NetworkFn,
    input_data: Any,
    input_data_domain_label: Any,
    generator_scope: Any = "Generator",
    discriminator_scope: Any = "Discriminator",
) -> StarGANModel:
    """Translates a batch to random domains and back, and judges the batch and its translation.

    Args:
        generator_fn: Called as `generator_fn(data, one_hot_targets)`. A bare Keras model gets the
            two as a list.
        discriminator_fn: Called as `discriminator_fn(data, num_domains)`. A bare Keras model gets
            the data alone. It returns `(source_logits, domain_logits)`.
        input_data: A batch, or a list of batches to join, such as one for each domain.
        input_data_domain_label: Its one-hot domains, `[batch, num_domains]`, or a list of those.
        generator_scope: The generator's variable scope, or its name.
        discriminator_scope: The discriminator's variable scope, or its name.
    """
    start_eager_model()
    data, labels = _one_batch(input_data, input_data_domain_label)
    if labels.shape.rank != 2 or labels.shape.as_list()[1] is None:
        raise ValueError(
            "`input_data_domain_label` must be one-hot, [batch, num_domains] with a known number "
            f"of domains, not {labels.shape}. Use `tf.one_hot`."
        )
    batch_size, domains = labels.shape.as_list()
    generator = Network(as_translator(generator_fn), generator_scope)
    discriminator = Network(as_discriminator(discriminator_fn), discriminator_scope)

    targets = generate_stargan_random_domain_target(batch_size or tf.shape(labels)[0], domains)
    generated = generator(data, targets)
    reconstructed = generator(generated, labels)
    source, domain = two_heads(discriminator(generated, domains), "domain logits")
    real_source, real_domain = two_heads(discriminator.on_real_data(data, domains), "domain logits")
    return StarGANModel(
        *(data, labels, generated, targets, reconstructed),
        *(real_source, source, real_domain, domain),
        **player_fields(generator, discriminator)
        | {"discriminator_fn": with_heads(discriminator.stateless)},
    )


def _one_batch(data: Any, labels: Any) -> tuple[Any, tf.Tensor]:
    """Concatenates lists of batches. A list whose parts each have a row per label stays a nest."""
    listed = isinstance(labels, list | tuple)
    data = as_tensors(
        "input_data", [*map(numbers_as_tensor, data)] if listed and type(data) is list else data
    )
    labels = as_tensors(
        "input_data_domain_label", [*map(numbers_as_tensor, labels)] if listed else labels
    )
    labels = tf.concat(labels, axis=0) if listed else labels
    if isinstance(data, list | tuple) and all(map(tf.is_tensor, data)):
        is_nest = all(part.shape[:1].is_compatible_with(labels.shape[:1]) for part in data)
        if listed or not is_nest:
            data = tf.concat(list(data), axis=0)
    return data, labels


def as_translator(fn: NetworkFn) -> NetworkFn:
    """Adapts a bare Keras generator to `(data, targets)`, which it gets as one list."""
    return (lambda *pair: fn(list(pair))) if isinstance(fn, keras.Layer) else fn


def stargan_loss(
    model: StarGANModel,
    generator_loss_fn: LossFn = losses.wasserstein_generator_loss,
    discriminator_loss_fn: LossFn = losses.wasserstein_discriminator_loss,
    gradient_penalty_weight: Any = 10.0,
    gradient_penalty_epsilon: float = 1e-10,
    gradient_penalty_target: float = 1.0,
    gradient_penalty_one_sided: bool = False,
    reconstruction_loss_fn: LossFn = v1.losses.absolute_difference,
    reconstruction_loss_weight: Any = 10.0,
    classification_loss_fn: LossFn = v1.losses.softmax_cross_entropy,
    classification_loss_weight: Any = 1.0,
    classification_one_hot: bool = True,
    add_summaries: bool = True,
) -> GANLoss:
    """The adversarial losses, with StarGAN's terms and each scope's regularization losses.

    A weight is a number, a scalar tensor or a schedule of the global step. Choi et al. 2018.

    Args:
        model: A `StarGANModel`.
        generator_loss_fn: A function of the model that returns the generator's scalar.
        discriminator_loss_fn: A function of the model that returns the discriminator's scalar.
        gradient_penalty_weight: For `losses.wasserstein_gradient_penalty`, in the discriminator's
            loss.
        gradient_penalty_epsilon: That penalty's `epsilon`.
        gradient_penalty_target: That penalty's `target`.
        gradient_penalty_one_sided: That penalty's `one_sided`.
        reconstruction_loss_fn: Called with the data and its reconstruction, for the generator.
        reconstruction_loss_weight: The weight of that term.
        classification_loss_fn: Called with labels and domain logits: the translations' for the
            generator, and the real data's for the discriminator.
        classification_loss_weight: The weight of those terms.
        classification_one_hot: Whether that function gets one-hot labels, or else integers.
        add_summaries: Whether to add a summary for each term.
    """
    if not isinstance(model, StarGANModel):
        raise ValueError(f"`model` must be a StarGANModel, not {type(model).__name__}.")
    summaries = {"add_summaries": add_summaries}
    generator = call_loss("generator_loss_fn", generator_loss_fn, model, **summaries)
    discriminator = call_loss("discriminator_loss_fn", discriminator_loss_fn, model, **summaries)

    weight = check_weight("gradient_penalty_weight", gradient_penalty_weight)
    if tf.is_tensor(weight) or weight:
        discriminator += weight * losses.wasserstein_gradient_penalty(
            model,
            epsilon=gradient_penalty_epsilon,
            target=gradient_penalty_target,
            one_sided=gradient_penalty_one_sided,
            **summaries,
        )

    if (
        weight := check_weight("reconstruction_loss_weight", reconstruction_loss_weight)
    ) is not None:
        error = run_loss(
            reconstruction_loss_fn, model.input_data, precise(model.reconstructed_data)
        )
        generator += weight * report("reconstruction_loss", error, add_summaries)

    def classification(name: str, one_hot: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        labels = one_hot if classification_one_hot else tf.argmax(one_hot, axis=1)
        parameters = inspect.signature(classification_loss_fn).parameters.keys()
        if "logits" in parameters:
            logits = before_activation(logits, "Sigmoid", "Softmax")
        given = {"onehot_labels": labels, "logits": precise(logits)}
        # TF-GAN passes these by keyword, so a function written for it may take them in any order.
        if given.keys() <= parameters:
            return report(name, classification_loss_fn(**given), add_summaries)
        return report(name, classification_loss_fn(*given.values()), add_summaries)

    if (
        weight := check_weight("classification_loss_weight", classification_loss_weight)
    ) is not None:
        generator += weight * classification(
            "generator_classification_loss",
            model.generated_data_domain_target,
            model.discriminator_generated_data_domain_predication,
        )
        discriminator += weight * classification(
            "discriminator_classification_loss",
            model.input_data_domain_label,
            model.discriminator_input_data_domain_predication,
        )
    return regularized(model, GANLoss(generator, discriminator), add_summaries)
