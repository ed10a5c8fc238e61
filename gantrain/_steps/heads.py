"""InfoGAN and ACGAN, whose discriminators have a second head."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gantrain._graph.logits import Heads
from gantrain._steps.model import NetworkFn, as_tensors, gan_model
from gantrain._tuples import ACGANModel, GANModel, InfoGANModel
from gantrain.losses._auxiliary import check_codes


def infogan_model(
    generator_fn: NetworkFn,
    discriminator_fn: NetworkFn,
    real_data: Any,
    unstructured_generator_inputs: Sequence[tf.Tensor],
    structured_generator_inputs: Sequence[tf.Tensor],
    generator_scope: Any = "Generator",
    discriminator_scope: Any = "Discriminator",
) -> InfoGANModel:
    """As `gan_model`, for a GAN that learns what its codes mean. Chen et al. 2016, InfoGAN.

    Args:
        generator_fn: It gets one list: the unstructured inputs, then the structured ones.
        discriminator_fn: It returns the logits, and a list with a TensorFlow Probability
            distribution for each code.
        real_data: A batch: a tensor, or a nest of tensors.
        unstructured_generator_inputs: A list of noise tensors, each `[batch, ...]`.
        structured_generator_inputs: A list of the codes, each `[batch, ...]`.
        generator_scope: The generator's variable scope, or its name.
        discriminator_scope: The discriminator's variable scope, or its name.
    """
    for inputs in (unstructured_generator_inputs, structured_generator_inputs):
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"InfoGAN's generator inputs come as two lists, not {inputs!r}.")
    inputs = [*map(whole, unstructured_generator_inputs), *map(whole, structured_generator_inputs)]
    both = gan_model(
        generator_fn, discriminator_fn, real_data, inputs, generator_scope, discriminator_scope
    )
    model, _, distributions = _split_heads(both, "a list of distributions")
    codes = model.generator_inputs[len(unstructured_generator_inputs) :]
    check_codes(codes, distributions)
    model = model._replace(discriminator_fn=lambda *args: both.discriminator_fn(*args)[0])
    return InfoGANModel._make([*model, codes, distributions, both.discriminator_fn])


def acgan_model(
    generator_fn: NetworkFn,
    discriminator_fn: NetworkFn,
    real_data: Any,
    generator_inputs: Any,
    one_hot_labels: tf.Tensor,
    generator_scope: Any = "Generator",
    discriminator_scope: Any = "Discriminator",
    check_shapes: bool = True,
) -> ACGANModel:
    """As `gan_model`, for a discriminator that also names the class. Odena et al. 2017, AC-GAN.

    Args:
        generator_fn: Called as `generator_fn(generator_inputs)`.
        discriminator_fn: It returns the logits, and class logits `[batch, classes]`.
        real_data: A batch: a tensor, or a nest of tensors.
        generator_inputs: The noise and the labels, as a nest of tensors.
        one_hot_labels: `[batch, classes]`: those of the real batch, which the generator is asked
            for too.
        generator_scope: The generator's variable scope, or its name.
        discriminator_scope: The discriminator's variable scope, or its name.
        check_shapes: Whether generated data must have the shape of real data.
    """
    scopes = generator_scope, discriminator_scope
    both = gan_model(
        generator_fn, discriminator_fn, real_data, generator_inputs, *scopes, check_shapes
    )
    model, real_classes, generated_classes = _split_heads(both, "class logits")
    model = model._replace(discriminator_fn=with_heads(model.discriminator_fn))
    labels = as_tensors("one_hot_labels", whole(one_hot_labels))
    return ACGANModel._make([*model, labels, real_classes, generated_classes])


def whole(value: Any) -> Any:
    """A list of plain numbers, to any depth, is one tensor rather than a nest of scalars."""
    if isinstance(value, list) and (leaves := tf.nest.flatten(value)):
        return tf.constant(value) if all(isinstance(x, int | float) for x in leaves) else value
    return value


def with_heads(discriminator_fn: NetworkFn) -> NetworkFn:
    """Marks the second output as class logits, so that no penalty takes it for another critic's."""
    return lambda *args, **kwargs: Heads(*discriminator_fn(*args, **kwargs))


def two_heads(outputs: Any, second: str) -> tuple[Any, Any]:
    if not isinstance(outputs, tuple | list) or len(outputs) != 2:
        raise ValueError(f"The discriminator must return (logits, {second}), not {outputs!r}.")
    return outputs[0], outputs[1]


def _split_heads(model: GANModel, second: str) -> tuple[GANModel, Any, Any]:
    real, real_head = two_heads(model.discriminator_real_outputs, second)
    generated, generated_head = two_heads(model.discriminator_gen_outputs, second)
    model = model._replace(discriminator_real_outputs=real, discriminator_gen_outputs=generated)
    return model, real_head, generated_head
