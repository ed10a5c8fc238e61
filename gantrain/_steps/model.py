"""Step one: apply a generator and a discriminator to a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.graphs import attach, attached, outside_graphs, start_eager_model
from gantrain._graph.network import Network, as_discriminator, judging_real_data
from gantrain._keras.replacements import holding
from gantrain._tuples import GANModel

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
    return play(generator, discriminator, real_data, generator_inputs, check_shapes)


def play(
    generator: Network, discriminator: Network, real_data: Any, inputs: Any, check_shapes: bool
) -> GANModel:
    real_data = as_tensors("real_data", real_data)
    inputs = as_tensors("generator_inputs", inputs)
    generated_data = generator(inputs)
    if check_shapes:
        check_alike(real_data, generated_data)
    gen_outputs = discriminator(generated_data, inputs)
    with holding(judging_real_data, True):
        real_outputs = discriminator(real_data, inputs)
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
    """The note on a constant that was given as an array, under this argument."""

    argument: str


def refuse_arrays(train_ops: Any) -> None:
    """An array serves to compute a loss, but is almost never what should be trained on."""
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
