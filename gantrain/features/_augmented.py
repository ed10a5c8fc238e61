"""Augmentation in front of a discriminator, at a fixed strength or an adaptive one."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import attach, per_graph
from gantrain._graph.counters import Counters
from gantrain._graph.logits import Boundary, critics_logits
from gantrain._graph.network import as_discriminator, judging_real_data
from gantrain._keras.calls import current_call
from gantrain.features._augment import ALL, Transform, augment, resolve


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
    for name, value in ("discriminator", discriminator), ("augment_fn", augment_fn):
        if not callable(value) or isinstance(value, type):
            raise TypeError(f"`{name}` must be a function or a layer object, not {value!r}.")
    judge = as_discriminator(discriminator)

    def augmented_discriminator(data: Any, generator_inputs: Any = None) -> Any:
        call = current_call()
        training = call is None or call.training
        if isinstance(augment_fn, keras.Layer):
            # Also when not training, so that the network has the same variables in each mode.
            data = augment_fn(data, training=training)
        elif training:
            data = augment_fn(data)
        outputs = judge(data, generator_inputs)
        is_measured = training and judging_real_data.get()
        if isinstance(augment_fn, AdaptiveAugment) and augment_fn.trainable and is_measured:
            # Of a pair, the second is an ACGAN's, an InfoGAN's or a StarGAN's other head.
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
        initial_probability: Where it starts. With `trainable=False`, it stays there.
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
        # The replicas' steps are averaged, so each is sized for the whole batch.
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
