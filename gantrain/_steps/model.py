"""Step one: apply a generator and a discriminator to a batch, in a GAN, an InfoGAN or an ACGAN."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.graphs import attach, attached, outside_graphs, start_eager_model
from gantrain._graph.logits import Heads
from gantrain._graph.network import Network, as_discriminator, with_substitutes
from gantrain._tuples import ACGANModel, GANModel, InfoGANModel
from gantrain.losses._auxiliary import check_codes

NetworkFn = Callable[..., Any]


def gan_model(
    generator_fn: NetworkFn,
    discriminator_fn: NetworkFn,
    real_data: Any,
    generator_inputs: Any,
    generator_scope: Any = "Generator",
    discriminator_scope: Any = "Discriminator",
    check_shapes: bool = True,
) -> GANModel:
    """Generates a batch, and applies the discriminator to it and, separately, to the real one.

    Each network is a Keras model, a function that calls Keras models, or a function that uses
    `tf.compat.v1.get_variable`. Keras layers get `training=True` unless the function says
    otherwise. The returned `generator_fn` and `discriminator_fn` update no state. Outside a
    graph it computes the first step's values at once, for debugging, and changes no variable.

    Args:
        generator_fn: Called as `generator_fn(generator_inputs)`.
        discriminator_fn: Called as `discriminator_fn(data, generator_inputs)`; a bare Keras model
            gets the data alone. It returns logits.
        real_data: A tensor, or a nest of tensors.
        generator_inputs: Noise and any conditioning, as a tensor or a nest of tensors.
        generator_scope: The generator's variable scope, or its name.
        discriminator_scope: The discriminator's variable scope, or its name.
        check_shapes: Whether generated data must have the shape of real data.
    """
    start_eager_model()
    generator = Network(generator_fn, generator_scope)
    discriminator = Network(as_discriminator(discriminator_fn), discriminator_scope)
    return apply_networks(generator, discriminator, real_data, generator_inputs, check_shapes)


def model_at(model: GANModel, weights: Iterable[tuple[Any, Any]]) -> GANModel:
    """Returns the model as it would be with other weights, on the same batch and noise.

    Nothing is assigned, and no layer's state moves. Gradients flow through the given values to the
    variables that they are computed from. So a loss of the result can look ahead, as extragradient
    and unrolled GANs do.

    Args:
        model: A `GANModel` from `gan_model`.
        weights: `(variable, value)` pairs, for any of its `generator_variables` and
            `discriminator_variables`. Each value is a tensor of its variable's shape.
    """
    if type(model) is not GANModel:
        raise TypeError(f"`model_at` needs a GANModel, not a {type(model).__name__}.")
    own, values = set(map(id, [*model.generator_variables, *model.discriminator_variables])), {}
    for variable, value in weights:
        if id(variable) not in own:
            raise ValueError(
                f"{variable.name!r} is none of the model's `generator_variables` or "
                "`discriminator_variables`. Take the variables from those."
            )
        values[id(variable)] = tf.ensure_shape(tf.cast(value, variable.dtype), variable.shape)
    generator, discriminator = (
        with_substitutes(fn, values) for fn in (model.generator_fn, model.discriminator_fn)
    )
    generated = generator(model.generator_inputs)
    return model._replace(
        generated_data=generated,
        generator_fn=generator,
        discriminator_fn=discriminator,
        discriminator_real_outputs=discriminator(model.real_data, model.generator_inputs),
        discriminator_gen_outputs=discriminator(generated, model.generator_inputs),
    )


def apply_networks(
    generator: Network, discriminator: Network, real_data: Any, inputs: Any, check_shapes: bool
) -> GANModel:
    real_data = as_tensors("real_data", real_data)
    inputs = as_tensors("generator_inputs", inputs)
    generated_data = generator(inputs)
    if check_shapes:
        check_alike(real_data, generated_data)
    gen_outputs = discriminator(generated_data, inputs)
    real_outputs = discriminator.on_real_data(real_data, inputs)
    return GANModel(
        generator_inputs=inputs,
        generated_data=generated_data,
        real_data=real_data,
        discriminator_real_outputs=real_outputs,
        discriminator_gen_outputs=gen_outputs,
        **player_fields(generator, discriminator),
    )


def player_fields(generator: Network, discriminator: Network) -> dict[str, Any]:
    check_separate(generator, discriminator)
    return {
        "generator_variables": generator.variables,
        "generator_scope": generator.scope,
        "generator_fn": generator.stateless,
        "discriminator_variables": discriminator.variables,
        "discriminator_scope": discriminator.scope,
        "discriminator_fn": discriminator.stateless,
    }


def check_separate(first: Network, second: Network) -> None:
    theirs = set(map(id, second.variables))
    if shared := [variable.name for variable in first.variables if id(variable) in theirs]:
        raise ValueError(
            f"The networks in {first.scope.name!r} and {second.scope.name!r} share {shared[0]!r}, "
            "so it would have two owners. Give each its own layers and scope, or bring the shared "
            "part in with `gantrain.network` and add its variables to one of them."
        )


class _FromArray(NamedTuple):
    """A note on a constant that was converted from an array passed as `argument`."""

    argument: str


def refuse_arrays(train_ops: Any) -> None:
    """Raises if training reads an input that was given as an array, and so would never change."""
    for note in attached(_FromArray, train_ops):
        raise ValueError(
            f"`{note.argument}` holds an array or an eager tensor, so every step would see the "
            "same values. Use `gantrain.data.batches` or `gantrain.data.noise` inside the graph, "
            "or `tf.constant` there if the values should be fixed."
        )


def as_tensors(name: str, nest: Any) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, tf.data.Dataset):
            raise TypeError(f"`{name}` must be tensors. Use `gantrain.data.from_dataset(dataset)`.")
        if outside_graphs():
            return value if value is None or tf.is_tensor(value) else tf.convert_to_tensor(value)
        if isinstance(value, tf.__internal__.EagerTensor):
            value = value.numpy()
        if value is None or tf.is_tensor(value):
            return value
        tensor = tf.convert_to_tensor(value)
        if getattr(value, "ndim", 0) and "label" not in name:
            attach(tensor, _FromArray(name))
        return tensor

    return tf.nest.map_structure(convert, nest)


def check_alike(real_data: Any, generated_data: Any) -> None:
    real, generated = tf.nest.flatten(real_data), tf.nest.flatten(generated_data)
    real, generated = ([x for x in parts if x is not None] for parts in (real, generated))
    shapes = [[part.shape for part in parts] for parts in (real, generated)]
    if len(real) != len(generated) or not all(map(tf.TensorShape.is_compatible_with, *shapes)):
        wanted, made = (", ".join(map(str, side)) for side in shapes)
        raise ValueError(
            f"The generator's output has shape {made}, but `real_data` has {wanted}. Change the "
            "generator or a batch size, or pass `check_shapes=False`."
        )
    for wanted_part, made_part in zip(real, generated, strict=True):
        if made_part.dtype.is_floating and not wanted_part.dtype.is_floating:
            raise ValueError(
                f"`real_data` is {wanted_part.dtype.name}, but the generator gives "
                f"{made_part.dtype.name}. Cast and scale it to the generator's range, as in "
                "`tf.cast(images, tf.float32) / 127.5 - 1`."
            )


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
    inputs = [
        *map(numbers_as_tensor, unstructured_generator_inputs),
        *map(numbers_as_tensor, structured_generator_inputs),
    ]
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
    labels = as_tensors("one_hot_labels", numbers_as_tensor(one_hot_labels))
    return ACGANModel._make([*model, labels, real_classes, generated_classes])


def numbers_as_tensor(value: Any) -> Any:
    """Converts a nested list of Python numbers to one tensor, rather than a nest of scalars."""
    if isinstance(value, list) and (leaves := tf.nest.flatten(value)):
        return tf.constant(value) if all(isinstance(x, int | float) for x in leaves) else value
    return value


def with_heads(discriminator_fn: NetworkFn) -> NetworkFn:
    """Wraps a discriminator to return `Heads`, so no penalty takes class logits for a critic's."""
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
