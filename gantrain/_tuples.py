"""The tuples that the four steps pass on. Build them by hand, or edit them with `_replace`."""

from collections import namedtuple
from typing import Any, NamedTuple


class GANModel(NamedTuple):
    """A generator and a discriminator, applied to one batch.

    Attributes:
        generator_inputs: Noise and any conditioning: a tensor, or a nest of tensors.
        generated_data: What the generator made of them, shaped like `real_data`.
        generator_variables: The generator's trainable graph variables.
        generator_scope: The `tf.compat.v1.VariableScope` that holds them.
        generator_fn: `generator_fn(inputs)` applies the same weights to other inputs.
        real_data: A batch: a tensor, or a nest of tensors.
        discriminator_real_outputs: The logits for `real_data`, usually `[batch, 1]`.
        discriminator_gen_outputs: The logits for `generated_data`.
        discriminator_variables: The discriminator's trainable graph variables.
        discriminator_scope: The `tf.compat.v1.VariableScope` that holds them.
        discriminator_fn: `discriminator_fn(data, generator_inputs)` gives logits for other data.
    """

    generator_inputs: Any
    generated_data: Any
    generator_variables: Any
    generator_scope: Any
    generator_fn: Any
    real_data: Any
    discriminator_real_outputs: Any
    discriminator_gen_outputs: Any
    discriminator_variables: Any
    discriminator_scope: Any
    discriminator_fn: Any


_INFO = "structured_generator_inputs", "predicted_distributions", "discriminator_and_aux_fn"
_LOGITS = "discriminator_real_classification_logits", "discriminator_gen_classification_logits"


class InfoGANModel(namedtuple("InfoGANModel", (*GANModel._fields, *_INFO))):  # type: ignore[misc]
    """All the fields of a `GANModel`, and then those of the latent codes.

    Attributes:
        structured_generator_inputs: A list of the codes, each `[batch, ...]`.
        predicted_distributions: For each code, the discriminator's distribution over it.
        discriminator_and_aux_fn: As `discriminator_fn`, but it returns `(logits, distributions)`.
    """


class ACGANModel(namedtuple("ACGANModel", (*GANModel._fields, "one_hot_labels", *_LOGITS))):  # type: ignore[misc]
    """All the fields of a `GANModel`, and then those of the classes, each `[batch, classes]`.

    Attributes:
        one_hot_labels: The classes of the real batch, which the generator is asked for too.
        discriminator_real_classification_logits: The class logits for the real data.
        discriminator_gen_classification_logits: The class logits for the generated data.
    """


class CycleGANModel(NamedTuple):
    """A `GANModel` for each direction, and each domain's data after the round trip.

    Attributes:
        model_x2y: The `GANModel` whose generator translates domain x into y.
        model_y2x: The `GANModel` whose generator translates domain y into x.
        reconstructed_x: The batch of x, translated into y and back.
        reconstructed_y: The batch of y, translated into x and back.
    """

    model_x2y: Any
    model_y2x: Any
    reconstructed_x: Any
    reconstructed_y: Any


class StarGANModel(NamedTuple):
    """One generator between many domains. "Predication" is TF-GAN's spelling; they are logits.

    Attributes:
        input_data: A batch of real data.
        input_data_domain_label: Its one-hot domains, `[batch, domains]`.
        generated_data: The batch, translated.
        generated_data_domain_target: The one-hot domains that it was translated into.
        reconstructed_data: The translations, translated back.
        discriminator_input_data_source_predication: Whether the inputs look real.
        discriminator_generated_data_source_predication: Whether the translations look real.
        discriminator_input_data_domain_predication: The inputs' domains, `[batch, domains]`.
        discriminator_generated_data_domain_predication: The translations' domains.
        generator_variables: The generator's trainable graph variables.
        generator_scope: The `tf.compat.v1.VariableScope` that holds them.
        generator_fn: `generator_fn(data, one_hot_targets)` translates other data.
        discriminator_variables: The discriminator's trainable graph variables.
        discriminator_scope: The `tf.compat.v1.VariableScope` that holds them.
        discriminator_fn: `discriminator_fn(data, domains)` gives both kinds of logit for other
            data.
    """

    input_data: Any
    input_data_domain_label: Any
    generated_data: Any
    generated_data_domain_target: Any
    reconstructed_data: Any
    discriminator_input_data_source_predication: Any
    discriminator_generated_data_source_predication: Any
    discriminator_input_data_domain_predication: Any
    discriminator_generated_data_domain_predication: Any
    generator_variables: Any
    generator_scope: Any
    generator_fn: Any
    discriminator_variables: Any
    discriminator_scope: Any
    discriminator_fn: Any


class GANLoss(NamedTuple):
    """What each player minimizes.

    Attributes:
        generator_loss: A scalar tensor, for the generator's variables.
        discriminator_loss: A scalar tensor, for the discriminator's variables.
    """

    generator_loss: Any
    discriminator_loss: Any


class CycleGANLoss(NamedTuple):
    """The losses of a `CycleGANModel`.

    Attributes:
        loss_x2y: The `GANLoss` of `model_x2y`.
        loss_y2x: The `GANLoss` of `model_y2x`.
    """

    loss_x2y: Any
    loss_y2x: Any


class GANTrainOps(NamedTuple):
    """What `gan_train` runs.

    Attributes:
        generator_train_op: Updates the generator once, and evaluates to its loss.
        discriminator_train_op: Updates the discriminator once, and evaluates to its loss.
        global_step_inc_op: Ends a round, by adding 1 to the global step.
        train_hooks: `SessionRunHook`s that the ops depend on, or that run further train ops.
    """

    generator_train_op: Any
    discriminator_train_op: Any
    global_step_inc_op: Any
    train_hooks: Any = ()


class GANTrainSteps(NamedTuple):
    """How many updates each player gets in one round.

    Attributes:
        generator_train_steps: The generator's updates, 0 or more.
        discriminator_train_steps: The discriminator's updates, 0 or more.
    """

    generator_train_steps: int
    discriminator_train_steps: int


def directions(model: Any) -> list[Any]:
    """Returns a tuple with `GANModel`'s fields for each generator and discriminator pair."""
    if isinstance(model, CycleGANModel):
        return [model.model_x2y, model.model_y2x]
    if isinstance(model, StarGANModel):
        shared = {
            name: value for name, value in model._asdict().items() if name in GANModel._fields
        }
        plain = GANModel(
            # StarGAN's discriminator takes the number of domains as its second argument.
            generator_inputs=getattr(model.input_data_domain_label, "shape", [None])[-1],
            real_data=model.input_data,
            discriminator_real_outputs=model.discriminator_input_data_source_predication,
            discriminator_gen_outputs=model.discriminator_generated_data_source_predication,
            **shared,
        )
        return [plain]
    return [model]
