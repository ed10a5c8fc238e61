"""The default task of a recipe: from noise, and perhaps a class, to images."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

import gantrain
from gantrain._base.images import grid, png
from gantrain.data._image_set import Rows
from gantrain.recipes import _dataset, _scoring, _split
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._options import option
from gantrain.recipes._recipe import BaseRecipe

DATA = "mnist, mnist-full, fashion-mnist, cifar10, cifar100, a folder or zip of images, or arrays"


class Recipe(BaseRecipe):
    """A `BaseRecipe` from noise to images. A subclass needs the two networks and the optimizers.

    `data` may also be an `ImageSet`, or uint8 images `[n, height, width, 1 or 3]`. In the methods,
    `shape` is one image's shape, and `classes` is the number of classes, or 0 if unconditional.
    """

    name, _task = "recipe", "images"

    data: Any = option(
        "mnist",
        object,
        f"the training images: {DATA}. To translate, a folder or zip with trainA/ and trainB/",
    )
    size: Any = option(None, list, "image size in pixels (default: the data's, or 64)", 1, 4096)
    value_range: Any = option(None, tuple, "the files' values for black and white, such as 0,4095")
    bands: Any = option(None, tuple, "the image channels to load, such as 0 or 2,1,0")
    frames: str | None = option(
        None, str, "the frames to load from TIFF stacks and animations", choices=("first", "all")
    )
    labels_from: str | None = option(
        None, str, "where the labels are: a table's column, a .npz array's name, folders, or none"
    )
    ignore_splits: bool = option(False, bool, "treat test and validation folders as training data")
    conditional: bool = option(False, bool, "train a class-conditional GAN on the data's labels")
    mirror: bool = option(False, bool, "flip half of the training images from left to right")
    distortion: float | None = option(
        None,
        float,
        "elastic distortion of the training images, as a fraction of a side (default: by recipe)",
        high=0.25,
    )
    warm_start: Any = option(
        None, Path, "a run folder, or a generator's .safetensors file, to take initial weights from"
    )
    held_out: int | None = option(
        None, int, "images to hold out for evaluation (default: the test split, or a tenth)"
    )
    keeps_best: bool = option(
        True, bool, "on colour images, score the run with DINOv2 and keep its best generator"
    )
    # These describe the data, once it has been read.
    classes: list[str] | None = None
    split: dict[str, str] | None = dataclasses.field(default=None, repr=False)

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        """Returns values for the fields that are None, chosen for `count` training images."""
        return {}

    def fitted(self, shape: Sequence[int], count: int) -> Self:
        """Returns this recipe with its `defaults` filled in, which the other methods rely on."""
        chosen = self.defaults(shape, count).items()
        return dataclasses.replace(self, **{k: x for k, x in chosen if getattr(self, k) is None})

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        """A Keras model from normal noise, or `[noise, int32 labels]`, to images in [-1, 1]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `generator`.")

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        """A Keras model from images, or `[images, int32 labels]`, to logits."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `discriminator`.")

    def adapt(self, generator: Any, images: Any) -> None:
        """Initializes any generator weights that are computed from the data, in a new run.

        Slices of `images` are uint8 arrays of the training images, in a shuffled order, and
        `images.labels` has their classes or None. The time that this takes counts as training time.
        """

    def augmentation(self) -> Any:
        """Returns the `augment_fn` for `features.augmented`, or None for no augmentation."""

    def load(self) -> Any:
        """Returns the images, in any form that `data` accepts. The run then holds some out."""
        return self.data

    def network(self, player: str, data: Dataset) -> Any:
        shape = data.images.shape[1:]
        classes = len(self.classes or ()) if self.conditional else 0
        if player == "discriminator":
            return self.discriminator(shape, classes)
        generator = self.generator(shape, classes)
        if len(getattr(generator, "inputs", None) or ()) != 1 + bool(classes):
            raise TypeError(
                "A recipe's generator must be a Keras model with a `keras.Input` for the noise, "
                "and in a conditional run another for the labels."
            )
        if (drawn := tuple(generator.outputs[0].shape[1:])) != shape and None not in drawn:
            raise ValueError(f"The recipe's generator draws {drawn}, but the images are {shape}.")
        vars(self)["_noise_shape"] = generator.inputs[0].shape[1:]
        return generator

    def inputs(self, data: Dataset) -> tuple[Any, Any]:
        """Returns a batch of noise, or `[noise, labels]`, and a batch of real images."""
        import tensorflow as tf

        from gantrain.recipes._distortion import distorted

        labels = np.zeros(len(data.images)) if data.labels is None else data.labels
        arrays = Rows(data.images, data.rows), labels[data.rows].astype(np.int32)
        images, labels = gantrain.data.batches(arrays, self.batch_size, seed=self.seed)
        if self.mirror:
            flipped = gantrain.data.noise([self.batch_size, 1, 1, 1], seed=self.seed) < 0
            images = tf.where(flipped, images[:, :, ::-1], images)
        real = distorted(tf.cast(images, tf.float32) / 127.5 - 1, self.distortion, self.seed)
        noise = gantrain.data.noise([self.batch_size, *vars(self)["_noise_shape"]], seed=self.seed)
        return [noise, labels] if self.conditional else noise, real

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        def conditional(images: Any, inputs: Any) -> Any:
            return discriminator([images, inputs[1]])

        critic = conditional if self.conditional else discriminator
        if self._augmentation is not None:
            critic = gantrain.features.augmented(critic, self._augmentation)
        return super().gan_model(generator, critic, inputs, real)

    @functools.cached_property
    def _augmentation(self) -> Any:
        """The augmentation that all devices share. Its weights are made outside the graph."""
        from gantrain._keras.mirrors import outside_graph

        with outside_graph():
            return self.augmentation()

    def hooks(self, averaged: Any, data: Dataset) -> list[Any]:
        """Returns hooks for sample grids (a column per class) and, in colour, DINOv2 scores."""
        from gantrain.recipes._judging import ScoreWithDINOv2

        rows = max(2, math.isqrt(_scoring.images_at_once(data.images.shape[1:], 100)))
        columns = min(len(self.classes or ()), rows) if self.conditional else rows
        inputs = _scoring.inputs_for(
            np.random.RandomState(0).randn(rows * columns, *averaged.inputs[0].shape[1:]),
            np.arange(rows * columns) % columns if self.conditional else None,
        )
        grids = gantrain.hooks.SampleGrid(
            averaged, inputs, columns=columns, value_range=_scoring.RANGE
        )
        is_scored = self.keeps_best and data.images.shape[3] == 3 and len(data.rows) > 1
        return [grids, ScoreWithDINOv2(averaged, data)] if is_scored else [grids]

    def score(self, generator: Any, data: Dataset, **options: Any) -> Mapping[str, float]:
        """Returns `gantrain evaluate`'s scores. `options` are `extractor` and `num_samples`."""
        return _scoring.scores(generator, data, **options)

    def quick_score(self, generator: Any, data: Dataset) -> Mapping[str, float]:
        return _scoring.quick_scores(generator, data)

    def _picture(self, generator: Any, data: Dataset) -> Image.Image:
        return grid(_scoring.fixed_samples(generator, _scoring.SHOWN, data.labels))

    def _prepare(self, logdir: Path | None) -> tuple[Dataset, Self]:
        if (source := self.load()) is self.data:
            return _dataset.prepare(self, logdir)
        data, recipe = _dataset.prepare(dataclasses.replace(self, data=source), logdir)
        return data, dataclasses.replace(recipe, data=self.data)

    def _start(self, generator: Any, discriminator: Any, data: Dataset) -> float:
        from gantrain.recipes._warm_start import start_weights

        return start_weights(self, generator, discriminator, data.shuffled(self.seed))

    def _record(self, logdir: Path, data: Dataset) -> None:
        if not all((logdir / name).exists() for name in (_split.RECORD, "settings.json")):
            data.seen().write(logdir)


class _Pictures(np.ndarray):
    """An array of images that a notebook shows as a grid."""

    def _repr_png_(self) -> bytes | None:
        is_whole = self.ndim == 4 and self.dtype == np.uint8 and self.shape[3] in (1, 3)
        return png(grid(np.asarray(self))) if is_whole and self.size else None


def samples(generator: Any, count: int = 100, *, labels: Any = None, seed: int = 0) -> Any:
    """Returns uint8 images `[count, height, width, channels]`, which a notebook shows as a grid.

    Args:
        generator: What `recipes.train` or `load_generator` returned for a `Recipe`.
        count: How many samples.
        labels: For a conditional generator, a class's number, or a list of them to take in turn.
        seed: For the noise. `gantrain sample --seed` draws the same samples.
    """
    if (labels is None) != (len(generator.inputs) == 1):
        raise ValueError("A conditional generator needs `labels`, and no other takes them.")
    latents = np.random.RandomState(seed).randn(count, *generator.inputs[0].shape[1:])
    batches = _scoring.generate(
        generator, latents, None if labels is None else np.resize(labels, count)
    )
    return np.concatenate(list(batches)).view(_Pictures)
