"""Random changes to images that a gradient can pass through."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import v1
from gantrain._graph import counters
from gantrain.features._ada import ada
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

    Args:
        images: Floats in about [-1, 1], `[batch, height, width, channels]`.
        transforms: Those names, or functions `(images, seed)` of your own, applied in order.
        probability: The chance that each transform is applied to each image.
        seed: An integer or an `int32[2]` that fixes the changes. By default they are new each
            time: from `gantrain.data.seed()` in a graph, else from TensorFlow's global seed.
    """
    functions = resolve(transforms)
    check_range("probability", probability, 0, 1)
    if isinstance(images, tuple | dict) or (images := as_floats("images", images)).shape.rank != 4:
        raise ValueError(
            "`images` must be one tensor, [batch, height, width, channels], not "
            f"{getattr(images, 'shape', type(images).__name__)}. Reshape it, or pick the images."
        )
    keys = tf.random.split(_key(seed), 2 * len(functions))
    for position, transform in enumerate(functions):
        if transform is ada:
            images = tf.ensure_shape(ada(images, keys[2 * position], probability), images.shape)
            continue
        changed = transform(images, keys[2 * position])
        if tf.is_tensor(probability) or probability < 1:
            draws = tf.random.stateless_uniform(tf.shape(images)[:1], keys[2 * position + 1])
            chosen = draws < tf.cast(probability, tf.float32)
            changed = v1.where(chosen, changed, images)  # This form picks whole examples.
        images = tf.ensure_shape(changed, images.shape)
    return images


def resolve(transforms: Sequence[str | Transform]) -> list[Transform]:
    known: dict[str, Transform] = {
        "color": _color,
        "translation": _translation,
        "cutout": _cutout,
        "ada": ada,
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
    if isinstance(seed, float | str):
        raise TypeError(f"`seed` must be an integer or an int32[2], not {seed!r}.")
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

    # Products, where a gather would need a slow scatter for its gradient.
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
