"""A Gaussian mixture prior for a generator, fitted to clusters of the training images."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base.checks import check_count
from gantrain._keras.saving import all_layers

_MOST_VALUES = 1024  # Larger images are averaged down, which keeps the fit under a second.
_FEWEST = 10  # The fewest images per cluster, on average.
_SMALLEST = 5  # A smaller cluster is dissolved, since its centre is nearly a single image's code.
_DRAWS = 20_000  # The most noise samples used to estimate how often each cluster is picked.
# Scales each cluster's standard deviation. Without it, the samples come out too typical.
_SPREAD = 1.45
Floats = NDArray[Any]


@keras.saving.register_keras_serializable("gantrain")
class Mixture(keras.Layer):
    """Turns normal noise `[n, size]` into latents of that shape, which fall into clusters.

    With unimodal noise, a continuous generator must also produce blends between the data's modes.
    Clustered latents avoid that. An image's *code* is the leading principal components of its
    pixels or features, scaled to length 1. `adapt` fits a mixture of Gaussians to the codes of real
    images. The first half of the noise picks a cluster, and passes through unchanged. The second
    half becomes a code sampled from that cluster. With `mismatch` in its loss, a generator soon
    learns to produce images that have the requested codes. No weight is trainable.

    Args:
        image_shape: `(height, width, channels)`, or `(length,)` if the methods get a feature vector
            in the place of each image. It is None in an export, which gives the same latents but
            lacks the images' mean and principal axes that `mismatch` and `adapt` need.
        clusters: The most clusters. `adapt` needs 10 images for each on average, and merges a
            cluster of fewer than 5 images into the others.
        classes: If not 0, the layer takes `[noise, labels]`, with integer labels below this. Each
            class picks the clusters as often as its real images fall into them.
        **kwargs: Passed to `keras.Layer`.
    """

    def __init__(self, image_shape: Any, clusters: int, classes: int = 0, **kwargs: Any) -> None:
        check_count("clusters", clusters)
        check_count("classes", classes, minimum=0)
        super().__init__(**{"dtype": "float32", **kwargs})
        self.image_shape = None if image_shape is None else tuple(image_shape)
        self.clusters, self.classes = clusters, classes

    @staticmethod
    def leading(model: keras.Model) -> "Mixture | None":
        """Returns the Mixture that is the first layer of `model`, even in a sub-model, or None."""
        layer = next((x for x in model.layers if not isinstance(x, keras.layers.InputLayer)), None)
        if isinstance(layer, keras.Sequential | keras.Function):
            return Mixture.leading(layer)
        return layer if isinstance(layer, Mixture) else None

    def build(self, shape: Any) -> None:
        if bool(self.classes) != isinstance(shape[0], list | tuple):
            raise ValueError(
                "A Mixture takes `[noise, labels]` if it has `classes`, or else noise."
            )
        shape = shape[0] if self.classes else shape
        if len(shape) != 2 or shape[1] % 2:
            raise ValueError(f"A Mixture needs noise `[n, size]` of an even size, not {shape}.")
        size = shape[1] // 2

        def fixed(name: str, *shape: int) -> Any:
            return self.add_weight(shape, "zeros", trainable=False, name=name)

        if self.image_shape:
            values = self._pooled(np.zeros([1, *self.image_shape], "f")).shape[1]
            self.mean, self.axes = fixed("mean", values), fixed("axes", values, size)
        self.centres = fixed("centres", self.clusters, size)
        self.spreads = fixed("spreads", self.clusters, size, size)
        self.biases = fixed("biases", *[self.classes] * bool(self.classes), self.clusters)

    def call(self, noise: Any) -> tf.Tensor:
        free, codes = self._parts(noise)
        return tf.concat([free, codes * codes.shape[1] ** 0.5], 1)

    def mismatch(self, noise: Any, images: tf.Tensor) -> tf.Tensor:
        """Returns the mean cosine distance between the requested codes and the images' own codes.

        Args:
            noise: `[n, size]`, or `[noise, labels]`, as the layer gets it.
            images: `[n, *image_shape]`, generated from that noise. Pixels are in [-1, 1].
        """
        asked = tf.nn.l2_normalize(self._parts(noise)[1], 1)
        drawn = tf.nn.l2_normalize((self._pooled(images) - self.mean) @ self.axes, 1)
        return 1 - tf.reduce_mean(tf.reduce_sum(asked * drawn, 1))

    def adapt(self, images: Any, labels: Any = None) -> None:
        """Fits the built layer to real images. The same images give the same fit.

        A second fit stays as close to the previous one as the new images allow, so that the latents
        keep their meaning for a generator that was trained with the previous fit.

        Args:
            images: `[n, *image_shape]`, in no particular order. Pixels are in [-1, 1].
            labels: `[n]` integers, for a layer with `classes`. A class without images here picks
                the clusters as all images do.
        """
        shape = np.shape(images)
        if shape[1:] != self._trained_shape() or not shape[0]:
            raise ValueError(f"`images` must be a batch of {self.image_shape}, not {shape}.")
        if getattr(images, "dtype", None) == np.uint8:
            raise TypeError("`images` are uint8. Scale them to [-1, 1].")
        if self.classes and not (
            np.shape(labels) == shape[:1] and np.isin(labels, range(self.classes)).all()
        ):
            raise ValueError(f"`labels` must be {shape[0]} integers below {self.classes}.")
        if not self.built:
            raise ValueError("This Mixture has no weights yet. Put it in a model first.")
        if shape[0] < _FEWEST * self.clusters:
            raise ValueError(
                f"With {self.clusters} clusters for {shape[0]} images, samples would be near "
                f"copies of those. Each cluster needs {_FEWEST} images, so set `clusters` to at "
                f"most {shape[0] // _FEWEST}."
            )
        rows = np.asarray(self._pooled(np.asarray(images, np.float32)))
        mean = rows.mean(0)
        axes = _principal_axes(rows[:10_000] - mean, self.axes.shape[1])
        if (earlier := self.axes.numpy()).any():
            # Orthogonal Procrustes: the rotation that brings the new codes closest to the old ones.
            left, _, right = np.linalg.svd(((rows - mean) @ axes).T @ ((rows - mean) @ earlier))
            axes = axes @ left @ right
        codes = _unit(rows @ axes - mean @ axes)
        centres, spreads, nearest = _gaussians(codes, self.centres.numpy())
        biases = _biases(centres, nearest)
        if self.classes:
            groups = (nearest[np.equal(labels, label)] for label in range(self.classes))
            biases = np.stack([_biases(centres, x) if len(x) else biases for x in groups])
        self.set_weights([mean, axes, centres, spreads, biases])

    def _parts(self, noise: Any) -> tuple[tf.Tensor, tf.Tensor]:
        biases = self.biases
        if self.classes:
            noise, biases = noise[0], tf.gather(biases, noise[1])
        free, offsets = tf.split(noise, 2, 1)
        picked = tf.argmax(tf.matmul(free, self.centres, transpose_b=True) + biases, 1)
        offsets = tf.linalg.matvec(tf.gather(self.spreads, picked), offsets)
        return free, tf.gather(self.centres, picked) + offsets

    def _pooled(self, images: Any) -> tf.Tensor:
        factor = math.ceil(math.sqrt(math.prod(self._trained_shape()) / _MOST_VALUES))
        if factor > 1 and len(images.shape) == 4:
            images = tf.nn.avg_pool2d(images, factor, factor, "SAME")
        return tf.reshape(images, [-1, math.prod(images.shape[1:])])

    def _trained_shape(self) -> tuple[int, ...]:
        if self.image_shape is None:
            raise ValueError(
                "This Mixture is from an export, which lacks what training needs. Get the "
                "generator from its run folder, with `gantrain.load_generator`."
            )
        return self.image_shape

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0] if self.classes else shape

    def get_config(self) -> dict[str, Any]:
        settings = {"image_shape": self.image_shape, "clusters": self.clusters}
        return {**super().get_config(), **settings, "classes": self.classes}


def without_training_state(model: Any) -> Any:
    """Returns a model that draws the same samples, without each `Mixture`'s mean and axes.

    Those weights can reveal which images were in a small training set. All other layers are shared
    with the given model. If there is nothing to remove, the given model itself is returned.
    """

    def bare(mixture: Mixture) -> Mixture:
        made: Mixture = Mixture.from_config(mixture.get_config() | {"image_shape": None})
        noise = None, 2 * mixture.centres.shape[1]
        made.build([noise, (None,)] if mixture.classes else noise)
        made.set_weights(mixture.get_weights()[2:])
        return made

    return _replacing(model, {id(x): bare(x) for x in mixtures_in(model) if x.image_shape})


def without(model: Any, mixture: Mixture) -> Any:
    """Returns a model with the same weights that takes the mixture's latents, and not noise."""
    return _replacing(model, {id(mixture): keras.layers.Lambda(lambda x: keras.tree.flatten(x)[0])})


def mixtures_in(model: Any) -> list[Mixture]:
    return [layer for layer in all_layers(model) if isinstance(layer, Mixture)]


def _replacing(layer: Any, replacements: dict[int, keras.Layer]) -> Any:
    """Returns the layer with the replacement for each `id`, however deeply nested."""
    if replacements.keys().isdisjoint(map(id, all_layers(layer))):
        return layer
    if id(layer) in replacements:
        return replacements[id(layer)]
    if not isinstance(layer, keras.Sequential | keras.Function):
        raise ValueError(
            f"{layer.name!r} is of a subclass, so its Mixture cannot be replaced, as an export "
            "needs. Call the Mixture in a functional or Sequential model, in front of that layer."
        )
    return keras.models.clone_model(layer, clone_function=lambda x: _replacing(x, replacements))


def truncating(size: int, psi: float) -> list[float]:
    """Returns noise factors that keep a `Mixture`'s cluster, and scale the code's offset by psi."""
    return [1.0] * (size // 2) + [psi] * (size // 2)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9))


def _principal_axes(rows: Floats, count: int) -> Floats:
    """Returns the top principal axes, half whitened so that the largest do not decide alone."""
    variances, axes = np.linalg.eigh(np.float64(rows.T @ rows) / len(rows))
    axes *= np.where(rows[0] @ axes < 0, -1, 1)  # LAPACK's signs differ from CPU to CPU.
    return np.asarray(axes * variances.clip(1e-4) ** -0.25, np.float32)[:, -count:]


def _gaussians(codes: Floats, centres: Floats) -> tuple[Floats, Floats, Floats]:
    """Runs spherical k-means. Returns the centres, scaled Cholesky factors and codes' clusters.

    The search starts from `centres`. A zero centre, such as an empty cluster's, restarts at a code.
    """
    count, size = centres.shape
    for remaining in reversed(range(8)):
        centres = np.where(centres.any(1, keepdims=True), centres, codes[:count])
        nearest = np.argmax(codes @ centres.T, 1)
        if not remaining:
            kept = np.flatnonzero(np.bincount(nearest) >= _SMALLEST)
            nearest = kept[np.argmax(codes @ centres[kept].T, 1)]
        centres = _unit(np.asarray(tf.math.unsorted_segment_sum(codes, nearest, count)))
    spreads = np.zeros([count, size, size], np.float32)
    for cluster in np.unique(nearest):
        covariance = np.cov(codes[nearest == cluster], rowvar=False, bias=True)
        spreads[cluster] = _SPREAD * np.linalg.cholesky(covariance + 1e-6 * np.eye(size))
    return centres, spreads, nearest


def _biases(centres: Floats, nearest: Floats) -> Floats:
    """Returns the biases with which normal noise picks each cluster as often as `nearest` does."""
    used, counts = np.unique(nearest, return_counts=True)
    draws = min(_DRAWS, 200 * len(nearest))  # The shares of a few images are rough anyway.
    noise = np.random.RandomState(0).randn(draws, centres.shape[1]).astype(np.float32)
    scores, biases = noise @ centres[used].T, np.full(len(centres), -1e9, np.float32)
    biases[used] = 0
    for _ in range(30):
        picked = np.bincount(np.argmax(scores + biases[used], 1), minlength=len(used))
        biases[used] += 0.15 * np.log((counts / len(nearest) * draws + 1) / (picked + 1))
    return biases
