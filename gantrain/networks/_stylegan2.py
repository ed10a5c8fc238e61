"""Karras et al. 2020, StyleGAN2.

Layers have their authors' names, by which `from_state_dict` fills them.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from gantrain._base.checks import check_count, check_range
from gantrain.features import MinibatchStdDev
from gantrain.networks import _shapes
from gantrain.networks._noise import NoisePlane
from gantrain.networks._resampling import Down, Up
from gantrain.networks._stylegan2_layers import GAIN, Clamped, Equalized, Mapping, Modulated


def stylegan2_generator(
    image_shape: Sequence[int],
    *,
    latent_size: int = 512,
    classes: int = 0,
    width: int = 512,
    channel_base: int = 32_768,
    style_size: int = 512,
    mapping_layers: int = 8,
    mixing: float = 0.9,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from `[n, latent_size]` normal noise to float32 images in about [-1, 1].

    It has two layers: `"mapping"` gives `[n, layers, style_size]` styles, and `"synthesis"` draws
    them. In training, styles are mixed and each image gets fresh noise. In inference, it uses
    stored noise. Karras et al. 2020.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        latent_size: The length of the noise.
        classes: If not 0, the model takes `[noise, labels]`, with integer labels below this.
        width: The most channels at any size.
        channel_base: Maps of side r have `min(channel_base / r, width)` channels.
        style_size: The length of a style.
        mapping_layers: The depth of the mapping.
        mixing: The chance that a training batch mixes two latents' styles.
        dtype: A Keras policy for the four largest sizes, such as `"mixed_float16"`.
    """
    levels = _levels(image_shape, classes, width, channel_base, dtype)
    check_count("latent_size", latent_size)
    check_count("style_size", style_size)
    check_count("mapping_layers", mapping_layers)
    check_range("mixing", mixing, 0, 1)
    styles = keras.Input([2 * len(levels), style_size], name="styles")

    def modulated(x: Any, index: int, name: str, *shape: Any, dtype: str) -> Any:
        affine = Equalized(x.shape[-1], bias=1.0, dtype="float32", name=f"{name}.affine")
        return Modulated(*shape, dtype=dtype, name=name)([x, affine(styles[:, index])])

    def layer(x: Any, index: int, name: str, filters: int, doubles: bool, dtype: str) -> Any:
        x = modulated(x, index, name, filters, 3, doubles, dtype=dtype)
        return _activated(NoisePlane(gain=GAIN, dtype=dtype, name=f"{name}.noise")(x), dtype)

    grid = (*_shapes.smallest_grid(image_shape)[:2], levels[0][1])
    x, image = _shapes.LearnedGrid(grid, dtype="float32", name="synthesis.b4")(styles), None
    for i, (block, filters, policy) in enumerate(levels):
        name = f"synthesis.{block}"
        if i:
            x = layer(x, 2 * i - 1, f"{name}.conv0", filters, True, policy)
        x = layer(x, 2 * i, f"{name}.conv1", filters, False, policy)
        colours = modulated(x, 2 * i + 1, f"{name}.torgb", image_shape[2], 1, dtype=policy)
        colours = (Clamped if _is_narrow(policy) else layers.Identity)(dtype="float32")(colours)
        image = layers.Add(dtype="float32")([Up(dtype="float32")(image), colours]) if i else colours
    synthesis = keras.Model(
        styles, _shapes.cropped(image, image_shape, "float32"), name="synthesis"
    )

    noise = keras.Input([latent_size], name="noise")
    inputs = [noise, _shapes.label_input()] if classes else noise
    mapping = Mapping(style_size, mapping_layers, classes, styles.shape[1], mixing, name="mapping")
    return keras.Model(inputs, synthesis(mapping(inputs)), name="generator")


def stylegan2_discriminator(
    image_shape: Sequence[int],
    *,
    classes: int = 0,
    width: int = 512,
    channel_base: int = 32_768,
    skips: bool = True,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a model from images in [-1, 1] to `[n, 1]` logits. Karras et al. 2020.

    Args:
        image_shape: `(height, width, 1 or 3)`, with sides from 16 to 1,024.
        classes: If not 0, the model takes `[images, labels]`, with integer labels below this.
        width: The most channels at any size.
        channel_base: Maps of side r have `min(channel_base / r, width)` channels.
        skips: Whether each block has a second, direct path.
        dtype: A Keras policy for the four largest sizes, such as `"mixed_float16"`.
    """
    levels = _levels(image_shape, classes, width, channel_base, dtype)

    def activated(
        x: Any,
        name: str,
        units: int,
        size: int = 0,
        halves: bool = False,
        dtype: str = "float32",
        gain: float = 1,
    ) -> Any:
        x = Equalized(units, size, halves, gain=gain * GAIN, dtype=dtype, name=name)(x)
        return _activated(x, dtype, gain)

    images = keras.Input(image_shape, name="images")
    block, filters, policy = levels[-1]
    x = activated(_shapes.padded(images), f"{block}.fromrgb", filters, 1, dtype=policy)
    share = 0.5**0.5 if skips else 1
    for (block, filters, policy), (_, after, _) in zip(levels[:0:-1], levels[-2::-1], strict=True):
        y = activated(x, f"{block}.conv0", filters, 3, dtype=policy)
        y = activated(y, f"{block}.conv1", after, 3, True, dtype=policy, gain=share)
        if skips:
            skip = Equalized(after, 1, bias=None, gain=share, dtype=policy, name=f"{block}.skip")
            y = layers.Add(dtype=policy)([y, skip(Down(dtype=policy)(x))])
        x = y

    size = levels[0][1]
    x = activated(MinibatchStdDev(dtype="float32")(x), "b4.conv", size, 3)
    x = activated(
        layers.Flatten("channels_last", dtype="float32")(_channels_first(x)), "b4.fc", size
    )
    out = Equalized(
        size if classes else 1, gain=size**-0.5 if classes else 1, dtype="float32", name="b4.out"
    )
    if not classes:
        return keras.Model(images, out(x), name="discriminator")
    labels = _shapes.label_input()
    embedded = Mapping(size, 8, classes, 0, name="mapping")(labels)
    logits = layers.Dot(1, dtype="float32")([out(x), embedded])
    return keras.Model([images, labels], logits, name="discriminator")


def _levels(
    image_shape: Sequence[int], classes: int, width: int, channel_base: int, dtype: str | None
) -> list[tuple[str, int, str]]:
    """Each size's name, channels and policy, from the smallest up."""
    _shapes.check_arguments(image_shape, 1024, width, classes)
    check_count("channel_base", channel_base)
    sides = [4 * 2**level for level in range(_shapes.smallest_grid(image_shape)[2] + 1)]
    halved = sides[1:][-4:] if dtype else ()
    return [
        (
            f"b{side}",
            max(1, min(channel_base // side, width)),
            str(dtype) if side in halved else "float32",
        )
        for side in sides
    ]


def _channels_first(x: Any) -> Any:
    return layers.Permute([3, 1, 2], dtype="float32")(x)


def _activated(x: Any, dtype: str, gain: float = 1) -> Any:
    """The leaky ReLU. It is one layer in any precision, so that the weights keep their order."""
    if _is_narrow(dtype):
        return Clamped(256 * gain, 0.2, dtype=dtype)(x)
    return layers.LeakyReLU(0.2, dtype=dtype)(x)


def _is_narrow(dtype: str) -> bool:
    return bool(keras.DTypePolicy(dtype).compute_dtype == "float16")
