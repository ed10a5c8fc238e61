"""What the four steps hand to each other. Build them by hand, or edit them with `_replace`."""

from collections import namedtuple
from typing import Any, NamedTuple


class GANModel(NamedTuple):
    """A generator and a discriminator, applied to one batch.

    `generator_fn(inputs)` and `discriminator_fn(data, generator_inputs)` apply the same weights
    to other tensors. The `*_variables` are the trainable ones, and the `*_scope` fields hold
    `tf.compat.v1.VariableScope`s. The discriminator's outputs are logits.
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
    """A `GANModel` with latent codes, and the discriminator's distribution over each code."""


class ACGANModel(namedtuple("ACGANModel", (*GANModel._fields, "one_hot_labels", *_LOGITS))):  # type: ignore[misc]
    """A `GANModel` with labels, and the discriminator's class logits, all `[batch, classes]`."""


class CycleGANModel(NamedTuple):
    """A `GANModel` for each direction, and each domain's data after the round trip."""

    model_x2y: Any
    model_y2x: Any
    reconstructed_x: Any
    reconstructed_y: Any


class StarGANModel(NamedTuple):
    """One generator between many domains. "Predication" is TF-GAN's spelling; they are logits."""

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
    """The scalar that each player minimizes."""

    generator_loss: Any
    discriminator_loss: Any


class CycleGANLoss(NamedTuple):
    """A `GANLoss` for each direction."""

    loss_x2y: Any
    loss_y2x: Any


class GANTrainOps(NamedTuple):
    """An op for each player, the op that ends a round, and hooks that the ops depend on."""

    generator_train_op: Any
    discriminator_train_op: Any
    global_step_inc_op: Any
    train_hooks: Any = ()


class GANTrainSteps(NamedTuple):
    """How many updates each player gets in one round."""

    generator_train_steps: int
    discriminator_train_steps: int


def directions(model: Any) -> list[Any]:
    """A model of any family, as one tuple with `GANModel`'s fields for each pair of players."""
    if isinstance(model, CycleGANModel):
        return [model.model_x2y, model.model_y2x]
    if isinstance(model, StarGANModel):
        shared = {
            name: value for name, value in model._asdict().items() if name in GANModel._fields
        }
        plain = GANModel(
            # What its discriminator takes second: the number of domains.
            generator_inputs=getattr(model.input_data_domain_label, "shape", [None])[-1],
            real_data=model.input_data,
            discriminator_real_outputs=model.discriminator_input_data_source_predication,
            discriminator_gen_outputs=model.discriminator_generated_data_source_predication,
            **shared,
        )
        return [plain]
    return [model]
