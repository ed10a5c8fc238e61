"""Truncation, style mixing and projection (GAN inversion) for a trained generator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.checks import check_count, check_range
from gantrain._keras.saving import all_layers
from gantrain.networks._mixture import Mixture, mixtures_in, truncating, without
from gantrain.networks._stylegan2 import Mapping


class Projection(NamedTuple):
    latents: NDArray[np.float32]
    images: NDArray[np.float32]  # The generator's outputs for the latents.
    distances: NDArray[np.float32]


def halves(generator: keras.Model) -> tuple[Mapping, keras.Model] | None:
    """Returns StyleGAN2's mapping and synthesis networks, or None for any other generator."""
    found = [layer for layer in generator.layers if isinstance(layer, Mapping)]
    return (found[0], generator.get_layer("synthesis")) if found else None


def truncated(generator: keras.Model, psi: float) -> keras.Model:
    """Returns the generator with the truncation trick: more typical samples, with less variety.

    The weights are shared. StyleGAN2's styles become `w_avg + psi * (w - w_avg)`, with the current
    `w_avg`. With a `Mixture`, each sample keeps its cluster, and its code moves toward the
    cluster's centre. For any other generator, the noise is multiplied by `psi`.

    Args:
        generator: A Keras model from noise, or from `[noise, labels]`, with `keras.Input`s.
        psi: 1 changes nothing, and 0 gives the most typical samples.
    """
    noise, *rest = inputs = [keras.Input(x.shape[1:], dtype=x.dtype) for x in generator.inputs]
    if parts := halves(generator):
        mapping, synthesis = parts
        images = synthesis(_drawn_in(mapping(inputs if rest else noise), mapping, psi))
    else:
        # StyleGAN2 normalizes its noise, so scaling it would do nothing.
        if any(isinstance(layer, Mapping) for layer in all_layers(generator)):
            raise ValueError(
                f"{generator.name!r} wraps a StyleGAN2, so its styles cannot be truncated. "
                "Truncate the StyleGAN2 itself, and add the other layers to the result."
            )
        factors = truncating(noise.shape[1], psi) if mixtures_in(generator) else psi
        scaled = keras.layers.Rescaling(factors)(noise)
        images = generator([scaled, *rest] if rest else scaled)
    return keras.Model(inputs if rest else noise, images, name="truncated")


def interpolating(
    generator: keras.Model, keys: NDArray[Any], labels: Any, count: int, psi: float
) -> tuple[keras.Model, NDArray[Any]]:
    """Returns a model, and `count` inputs for it along a smooth path through the noise `keys`.

    If the generator starts with a `Mixture`, the path runs between its latents, since a path
    through its noise would jump from cluster to cluster.
    """
    if first := Mixture.leading(generator):
        keys = keys * truncating(keys.shape[1], psi)
        keys = np.asarray(first([keys, labels[: len(keys)]] if first.classes else keys))
        generator = without(generator, first)
    elif psi != 1:
        generator = truncated(generator, psi)
    positions = np.linspace(0, len(keys) - 1, count)
    index = np.minimum(positions.astype(int), len(keys) - 2)
    # Mixing by cosine and sine keeps latents standard normal. A linear mix would shrink them.
    angles = ((positions - index) * np.pi / 2).reshape(-1, *[1] * (keys.ndim - 1))
    return generator, np.cos(angles) * keys[index] + np.sin(angles) * keys[index + 1]


def mixing(generator: keras.Model, coarse: int, psi: float) -> keras.Model:
    """Returns a model for StyleGAN2's style mixing, which takes latent pairs `[n, 2, size]`.

    The first latent gives the styles of the first `coarse` layers, and the second gives the rest.
    """
    if not (parts := halves(generator)):
        raise ValueError("Only StyleGAN2's generator has styles to mix.")
    mapping, synthesis = parts
    if not 0 < coarse < mapping.copies:
        raise ValueError(
            f"This generator has {mapping.copies} styles, so a mix takes the first 1 to "
            f"{mapping.copies - 1} of them, not {coarse}."
        )
    noise, *rest = generator.inputs
    pairs = keras.Input([2, *noise.shape[1:]])
    first, second = (mapping([pairs[:, i], *rest] if rest else pairs[:, i]) for i in (0, 1))
    styles = keras.ops.concatenate([first[:, :coarse], second[:, coarse:]], 1)
    return keras.Model(
        [pairs, *rest] if rest else pairs, synthesis(_drawn_in(styles, mapping, psi))
    )


def _drawn_in(styles: Any, mapping: Mapping, psi: float) -> Any:
    return keras.layers.Rescaling(psi, ((1 - psi) * mapping.w_avg.numpy()).tolist())(styles)


def project(
    generator: Callable[..., Any],
    images: Any,
    *,
    labels: Any = None,
    candidates: Any = None,
    distance: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
    steps: int = 300,
    learning_rate: float = 0.1,
) -> Projection:
    """Finds the latent that best reconstructs each image. Returns `(latents, images, distances)`.

    Each search starts at the best of the `candidates`, and runs Adam with a cosine decay of the
    learning rate to 0. The generator runs in inference mode, and does not change.

    Args:
        generator: A Keras model, or any differentiable function, of a batch of latents.
        images: `[n, ...]`, in the generator's shape and range.
        labels: `[n, ...]`, for a generator that takes `[latents, labels]`.
        candidates: `[k, ...]` latents. By default 256 normal ones, for a model with an `Input`.
        distance: Maps `(generated, images)` to `[n]` distances. By default, the mean squared error.
        steps: The number of Adam steps.
        learning_rate: The initial learning rate, in units of the candidates' standard deviation.
    """
    check_count("steps", steps, minimum=0)
    check_range("learning_rate", learning_rate, 0)
    if candidates is None:
        if not getattr(generator, "inputs", None):
            raise TypeError(
                "This generator has no `keras.Input` to size its latents. Give `candidates`."
            )
        candidates = np.random.RandomState(0).randn(256, *generator.inputs[0].shape[1:])  # type: ignore[attr-defined]
    candidates, wanted = np.asarray(candidates, np.float32), tf.cast(images, tf.float32)
    if getattr(images, "dtype", None) == np.uint8:
        raise TypeError("`images` are uint8. Scale them to the generator's range, such as [-1, 1].")
    _check_inputs(generator, wanted, labels)
    options = {"training": False} if isinstance(generator, keras.Layer) else {}

    @tf.function
    def measure(latents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        inputs = latents if labels is None else [latents, tf.constant(np.asarray(labels))]
        drawn = tf.cast(generator(inputs, **options), tf.float32)
        if drawn.shape != wanted.shape:
            raise ValueError(f"`images` are {wanted.shape}, but the generator draws {drawn.shape}.")
        return drawn, (distance or _mean_square)(drawn, wanted)

    tried = [measure(np.repeat(latent[None], len(wanted), 0))[1] for latent in candidates]
    latents = tf.Variable(candidates[np.argmin(tried, 0)])
    spread = float(np.sqrt(candidates.var(0).mean())) or 1.0
    rate = keras.optimizers.schedules.CosineDecay(learning_rate * spread, max(steps, 1))
    optimizer = keras.optimizers.Adam(rate, epsilon=1e-12)

    @tf.function
    def step() -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(latents)
            total = tf.reduce_sum(measure(tf.convert_to_tensor(latents))[1])
        optimizer.apply_gradients([(tape.gradient(total, latents), latents)])

    for _ in range(steps):
        step()
    return Projection(latents.numpy(), *(part.numpy() for part in measure(latents.numpy())))


def _check_inputs(generator: Any, images: tf.Tensor, labels: Any) -> None:
    if inputs := getattr(generator, "inputs", None):
        if len(inputs) == 2 and labels is None:
            raise TypeError("This generator is conditional. Give `labels`, one for each image.")
        if len(inputs) == 1 and labels is not None:
            raise TypeError("This generator is not conditional, so it takes no `labels`.")
        if len(shape := generator.outputs[0].shape) != len(images.shape):
            raise ValueError(f"`images` must be a batch, {shape}, not {images.shape}.")
    if labels is not None and np.shape(labels)[:1] != (len(images),):
        raise ValueError(
            f"`labels` needs one for each of {len(images)} images, but its shape is "
            f"{np.shape(labels)}."
        )


def _mean_square(drawn: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.square(drawn - wanted), list(range(1, len(wanted.shape))))
