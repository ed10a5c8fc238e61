"""The sliced Wasserstein distance between the patches of two sets of images."""

from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import sizes
from gantrain.eval._features import as_floats, require

_BINOMIAL = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256


def sliced_wasserstein_distance(
    real_images: Any,
    fake_images: Any,
    resolution_min: int = 16,
    patches_per_image: int = 64,
    patch_size: int = 7,
    random_sampling_count: int = 1,
    random_projection_dim: int = 147,
    use_svd: bool = False,
    *,
    seed: int = 0,
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """One `(real-real, real-fake)` pair for each level of a Laplacian pyramid, finest first.

    At each level, random patches are scaled to mean 0 and variance 1, and projected on random
    directions. The distance is the mean absolute difference of the sorted projections. Real-real
    compares two draws of patches from the real images, and so is the noise floor.
    Karras et al. 2018.

    Args:
        real_images: `[n, height, width, channels]`, in any pixel range.
        fake_images: Samples of the same shape and range.
        resolution_min: Levels halve in size down to this side.
        patches_per_image: How many patches to draw from each image, at each level.
        patch_size: The side of a patch, in pixels.
        random_sampling_count: How many sets of directions to average over.
        random_projection_dim: The directions in each set.
        use_svd: Whether to project on the patches' principal axes instead.
        seed: The same seed gives the same patches and directions.
    """
    check_count("resolution_min", resolution_min)
    check_count("patches_per_image", patches_per_image)
    check_count("patch_size", patch_size)
    if not use_svd:
        check_count("random_sampling_count", random_sampling_count)
        check_count("random_projection_dim", random_projection_dim)
    real, fake = _checked(real_images, fake_images)
    real_levels, fake_levels = _pyramid(real, resolution_min), _pyramid(fake, resolution_min)
    if patch_size > (smallest := min(real_levels[-1].shape[1:3])):
        raise ValueError(
            f"`patch_size` must fit the smallest level, of {smallest} pixels; got {patch_size}. "
            "Lower it, or raise `resolution_min`."
        )
    rng = np.random.RandomState(seed)

    def new_seed() -> Any:
        return rng.randint(2**31 - 1, size=2)

    def patches(images: tf.Tensor) -> tf.Tensor:
        return _patches(images, patches_per_image, patch_size, new_seed())

    def distance(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if use_svd:
            return _sorted_gap(x, y, _principal_axes(tf.concat([x, y], axis=0)))
        shape = [sizes(x)[1], random_projection_dim]
        draws = (
            tf.random.stateless_normal(shape, new_seed()) for _ in range(random_sampling_count)
        )
        return tf.reduce_mean([_sorted_gap(x, y, tf.math.l2_normalize(d, axis=0)) for d in draws])

    pairs = []
    for real_level, fake_level in zip(real_levels, fake_levels, strict=True):
        x = patches(real_level)
        pairs.append((distance(x, patches(real_level)), distance(x, patches(fake_level))))
    return pairs


def _checked(real_images: Any, fake_images: Any) -> tuple[tf.Tensor, tf.Tensor]:
    real, fake = (tf.cast(as_floats(images), tf.float32) for images in (real_images, fake_images))
    needed = "`real_images` and `fake_images` must have one shape, [n, height, width, channels]"
    if not (
        real.shape.rank == 4
        and real.shape[1:].is_fully_defined()
        and real.shape.is_compatible_with(fake.shape)
    ):
        raise ValueError(f"{needed}; got {real.shape} and {fake.shape}. Resize or cut them.")
    fake = tf.ensure_shape(fake, real.shape)
    equal = tf.equal(tf.shape(real)[0], tf.shape(fake)[0]) & (tf.shape(real)[0] > 0)
    real = require(real, equal, f"{needed}; got no images, or different numbers of them.")
    finite = tf.reduce_all(tf.math.is_finite(real)) & tf.reduce_all(tf.math.is_finite(fake))
    message = "`real_images` and `fake_images` must be finite; got NaN or infinity."
    return require(real, finite, message), fake


def _pyramid(images: tf.Tensor, resolution_min: int) -> list[tf.Tensor]:
    """Returns the Laplacian pyramid: the detail at each scale, then the low-pass residual."""
    height, width = sizes(images)[1:3]
    if min(height, width) < 2 * max(resolution_min, 2):
        return [images]
    smaller = _blur(images)[:, ::2, ::2]
    spread = tf.repeat(tf.repeat(smaller, 2, axis=1), 2, axis=2)[:, :height, :width]
    even = np.outer(1 - np.arange(height) % 2, 1 - np.arange(width) % 2)[..., np.newaxis]
    # Three pixels in four are zero before the blur, hence the factor.
    return [images - _blur(spread * (4 * even)), *_pyramid(smaller, resolution_min)]


def _blur(images: tf.Tensor) -> tf.Tensor:
    kernel = np.tile(_BINOMIAL[..., np.newaxis, np.newaxis], [1, 1, sizes(images)[-1], 1])
    padded = tf.pad(images, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT")
    return tf.nn.depthwise_conv2d(padded, kernel.astype(np.float32), [1, 1, 1, 1], "VALID")


def _patches(images: tf.Tensor, count: int, size: int, seed: Any) -> tf.Tensor:
    """Returns `count` random patches of each image, standardized and flattened to rows."""
    _, height, width, channels = sizes(images)
    n, across = tf.shape(images)[0], width - size + 1
    place = tf.random.stateless_uniform([n, count], seed, 0, (height - size + 1) * across, tf.int32)
    corners = place // across * width + place % across
    offsets = (np.arange(size)[:, np.newaxis] * width + np.arange(size)).ravel()
    pixels = tf.reshape(images, [n, height * width, channels])
    patches = tf.gather(pixels, corners[..., tf.newaxis] + offsets, batch_dims=1)
    patches = tf.reshape(patches, [-1, size * size * channels])
    mean, variance = tf.nn.moments(patches, [1], keepdims=True)
    # A flat patch, such as a digit's background, holds only rounding errors. Keep it at zero.
    flat = tf.sqrt(variance) <= 1e-5 * tf.reduce_max(tf.abs(images))
    return tf.where(flat, 0.0, tf.math.divide_no_nan(patches - mean, tf.sqrt(variance)))


def _principal_axes(rows: tf.Tensor) -> tf.Tensor:
    return tf.linalg.eigh(tf.matmul(rows, rows, transpose_a=True))[1]


def _sorted_gap(x: tf.Tensor, y: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
    x, y = (tf.sort(tf.transpose(rows @ directions)) for rows in (x, y))
    return tf.reduce_mean(tf.abs(x - y))
