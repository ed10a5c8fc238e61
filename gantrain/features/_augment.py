"""Differentiable augmentation in front of a discriminator, at a fixed or an adaptive strength."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import attach, per_graph, v1
from gantrain._graph import counters
from gantrain._graph.counters import Counters
from gantrain._graph.logits import Boundary, critics_logits
from gantrain._graph.network import as_discriminator, judging_real_data
from gantrain._keras.calls import current_call
from gantrain.features._ada import Ada
from gantrain.features._checks import as_floats

Transform = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
ALL = "color", "translation", "cutout"


def augment(
    images: Any,
    transforms: Sequence[str | Transform] = ALL,
    *,
    probability: Any = 1.0,
    seed: Any = None,
) -> tf.Tensor:
    """Changes each image at random, differentiably. Zhao et al. 2020, DiffAugment.

    - `"color"` adds a brightness from [-0.5, 0.5), then scales saturation by a factor from [0, 2)
      and contrast by one from [0.5, 1.5).
    - `"translation"` shifts by whole pixels, up to an eighth of each side, and fills with 0.
    - `"cutout"` sets to 0 a box of half of each side, centred on any pixel.
    - `"ada"` is StyleGAN2-ADA's twelve geometric and colour transforms, each with its own chance.
      `"ada_geometry"` is the first seven of them, and `"ada_color"` the other five.

    Args:
        images: Floats in about [-1, 1], `[batch, height, width, channels]`.
        transforms: Those names, or functions `(images, seed)` of your own, applied in order.
        probability: The chance that each transform is applied to each image, or a list with a
            chance for each transform.
        seed: An integer or an `int32[2]` that fixes the changes. By default they are new each
            time: from `gantrain.data.seed()` in a graph, else from TensorFlow's global seed.
    """
    functions = resolve(transforms)
    chances = probability if isinstance(probability, list) else [probability] * len(functions)
    if len(chances) != len(functions):
        raise ValueError(f"`probability` lists {len(chances)} chances for {transforms!r}.")
    for chance in chances:
        check_range("probability", chance, 0, 1)
    if isinstance(images, tuple | dict) or (images := as_floats("images", images)).shape.rank != 4:
        raise ValueError(
            "`images` must be one tensor, [batch, height, width, channels], not "
            f"{getattr(images, 'shape', type(images).__name__)}. Reshape it, or pick the images."
        )
    keys = tf.random.split(_key(seed), 2 * len(functions))
    for position, (transform, chance) in enumerate(zip(functions, chances, strict=True)):
        if isinstance(transform, Ada):
            images = tf.ensure_shape(transform(images, keys[2 * position], chance), images.shape)
            continue
        changed = transform(images, keys[2 * position])
        if tf.is_tensor(chance) or chance < 1:
            draws = tf.random.stateless_uniform(tf.shape(images)[:1], keys[2 * position + 1])
            chosen = draws < tf.cast(chance, tf.float32)
            changed = v1.where(chosen, changed, images)  # v1's `where` selects along the batch.
        images = tf.ensure_shape(changed, images.shape)
    return images


def resolve(transforms: Sequence[str | Transform]) -> list[Transform]:
    known: dict[str, Any] = {
        "color": _color,
        "translation": _translation,
        "cutout": _cutout,
        "ada": Ada(),
        "ada_geometry": Ada(color=False),
        "ada_color": Ada(geometry=False),
    }
    if not isinstance(transforms, list | tuple) or not all(
        callable(transform) or transform in tuple(known) for transform in transforms
    ):
        raise ValueError(
            f"`transforms` must be a list of names from {tuple(known)} or functions "
            f"`(images, seed)`, not {transforms!r}."
        )
    return [transform if callable(transform) else known[transform] for transform in transforms]


def _key(seed: Any) -> Any:
    if seed is not None:
        return [seed, 0] if isinstance(seed, numbers.Integral) else seed
    if v1.executing_eagerly_outside_functions():
        return tf.random.uniform([2], 0, 2**31 - 1, tf.int32)
    return counters.seed()


def _color(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    draws = tf.random.stateless_uniform([3, tf.shape(images)[0], 1, 1, 1], seed)
    brightness, saturation, contrast = tf.unstack(tf.cast(draws, images.dtype), 3)
    images += brightness - 0.5
    if images.shape[-1] != 1:
        images = _spread(images, 2 * saturation, axis=[3])
    return _spread(images, contrast + 0.5, axis=[1, 2, 3])


def _spread(images: tf.Tensor, factor: tf.Tensor, axis: list[int]) -> tf.Tensor:
    """Scales each value's distance from the mean over `axis`."""
    return factor * images + (1 - factor) * tf.reduce_mean(images, axis, keepdims=True)


def _translation(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    batch, height, width, _ = tf.unstack(tf.shape(images))

    def shift_matrices(side: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        most = (side + 4) // 8
        shifts = tf.random.stateless_uniform([batch, 1], key, -most, most + 1, tf.int32)
        return tf.one_hot(tf.range(side) + shifts, side, dtype=images.dtype)

    # Shift by matrix products, because the gradient of a gather is a slow scatter.
    rows, columns = map(shift_matrices, (height, width), tf.unstack(tf.random.split(seed)))
    return tf.einsum("bxw,bywc->byxc", columns, tf.einsum("byh,bhwc->bywc", rows, images))


def _cutout(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    batch, height, width, _ = tf.unstack(tf.shape(images))

    def covered(side: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        length = (side + 1) // 2
        centres = tf.random.stateless_uniform([batch, 1], key, 0, side, tf.int32)
        offsets = tf.range(side) - centres + length // 2
        return tf.cast((offsets >= 0) & (offsets < length), images.dtype)

    rows, columns = map(covered, (height, width), tf.unstack(tf.random.split(seed)))
    return images * (1 - rows[:, :, None, None] * columns[:, None, :, None])


def augmented(
    discriminator: Callable[..., Any], augment_fn: Callable[..., Any] = augment
) -> Callable[[Any, Any], Any]:
    """Returns the discriminator function D(augment_fn(x)), to pass to `gan_model`.

    Real and generated data are augmented alike, and afresh on each pass. The generator's gradient
    and the penalties go through the augmentation. A network that is not training skips it.

    Args:
        discriminator: A Keras model, or a function of `(data, generator_inputs)`.
        augment_fn: A differentiable function of the data, or an `AdaptiveAugment`.
    """
    judge = as_discriminator(discriminator)

    def augmented_discriminator(data: Any, generator_inputs: Any = None) -> Any:
        call = current_call()
        training = call is None or call.training
        if isinstance(augment_fn, keras.Layer):
            # Call the layer in inference too, so that both modes have the same variables.
            data = augment_fn(data, training=training)
        elif training:
            data = augment_fn(data)
        outputs = judge(data, generator_inputs)
        is_measured = training and judging_real_data()
        if isinstance(augment_fn, AdaptiveAugment) and augment_fn.trainable and is_measured:
            # In a tuple, the second item is the auxiliary head of an ACGAN, InfoGAN or StarGAN.
            logits = critics_logits(outputs[0] if isinstance(outputs, tuple) else outputs)
            boundary = Boundary(tf.identity(0.0))
            augment_fn._adapt(logits, boundary.logit, per_graph(Counters).replicas)
            if tf.is_symbolic_tensor(data):
                attach(data, boundary)
        return outputs

    return augmented_discriminator


@keras.saving.register_keras_serializable("gantrain")
class AdaptiveAugment(keras.Layer):
    """`augment`, with a probability that rises as the discriminator overfits. Karras et al. 2020.

    Use it as `augmented(discriminator, AdaptiveAugment())`. Each discriminator update measures
    r = mean(sign(D(real))), and adds sign(r - target) * batch size / ramp_examples to the weight
    `probability`, within [0, 1]. Under the library's Wasserstein, relativistic and least-squares
    losses, the sign is that of D(real) minus the logit that divides real from generated.

    Args:
        transforms: As for `augment`.
        target: The r to hold, from -1 to 1. Lower gives more augmentation.
        ramp_examples: The fewest real examples over which the probability can go from 0 to 1.
        initial_probability: The probability at the start. With `trainable=False`, it stays fixed.
    """

    def __init__(
        self,
        transforms: Sequence[str | Transform] = ALL,
        *,
        target: float = 0.6,
        ramp_examples: int = 500_000,
        initial_probability: float = 0.0,
        **kwargs: Any,
    ) -> None:
        resolve(transforms)
        check_range("target", target, -1, 1)
        check_count("ramp_examples", ramp_examples)
        check_range("initial_probability", initial_probability, 0, 1)
        super().__init__(**{"autocast": False, **kwargs})
        self.transforms, self.target = tuple(transforms), target
        self.ramp_examples, self.initial_probability = ramp_examples, initial_probability
        self.probability = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(initial_probability),
            dtype="float32",
            trainable=False,
            autocast=False,
            name="probability",
        )
        self.built = True

    def call(self, images: Any, training: bool | None = None) -> Any:
        if not training:
            return images
        return augment(images, self.transforms, probability=tf.convert_to_tensor(self.probability))

    def _adapt(self, real_logits: list[tf.Tensor], boundary: tf.Tensor, replicas: int) -> None:
        signs = [tf.reduce_mean(tf.sign(tf.cast(x, tf.float32) - boundary)) for x in real_logits]
        # The replicas' adjustments are averaged, so each one uses the global batch size.
        examples = tf.cast(tf.shape(real_logits[0])[0] * replicas, tf.float32)
        step = tf.sign(tf.reduce_mean(signs) - self.target) * examples / self.ramp_examples
        self.probability.assign(tf.clip_by_value(self.probability + step, 0, 1))

    def compute_output_spec(self, images: Any, training: bool | None = None) -> Any:
        return keras.KerasTensor(images.shape, images.dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "transforms": keras.saving.serialize_keras_object(list(self.transforms)),
            "target": self.target,
            "ramp_examples": self.ramp_examples,
            "initial_probability": self.initial_probability,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AdaptiveAugment":
        transforms = keras.saving.deserialize_keras_object(config["transforms"])
        return cls(**{**config, "transforms": transforms})
