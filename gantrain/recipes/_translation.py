"""The task of a recipe that turns one image into another."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

import gantrain
from gantrain._base.files import digest
from gantrain._base.images import grid, resized
from gantrain.data._domains import Domains, Pictures, load_domains
from gantrain.data._image_set import Pixels, hashes
from gantrain.recipes import _translation_scores
from gantrain.recipes._applying import translate
from gantrain.recipes._dataset import log
from gantrain.recipes._options import option
from gantrain.recipes._recipe import BaseRecipe

_SHOWN = 8  # Test pictures in a grid.
_MOST_HELD_OUT = 500


class Translation(BaseRecipe):
    """A `BaseRecipe` from images to images. A subclass needs the two networks and the optimizers.

    The methods get their `data` as a `data.Domains`. `layout` is passed to `load_domains`.
    """

    name = _task = "translation"
    layout: ClassVar[Any] = "paired"
    scale = 1  # The generator's upscaling factor. Pictures are loaded at a multiple of it.

    data: Any = option(None, object, "a folder or zip of pictures")
    batch_size: int = option(4, int, "crops in a batch, per device", 1, 4096)
    size: Any = option(128, list, "scale and crop the pictures to this size in pixels", 32, 1024)
    crop: Any = option(
        None, int, "the side of the training crops in pixels (default: by image size)", 24, 1024
    )
    reverse: bool = option(False, bool, "translate from B to A, or from the right half to the left")
    mirror: bool = option(True, bool, "flip half of the training images from left to right")
    held_out: int | None = option(
        None, int, "how many pictures to hold out for testing (default: the test split, or a tenth)"
    )
    value_range: Any = option(None, tuple, "the files' values for black and white, such as 0,4095")
    bands: Any = option(None, tuple, "the image channels to load, such as 0 or 2,1,0")
    frames: str | None = option(
        None, str, "the frames to load from TIFF stacks and animations", choices=("first",)
    )
    # These describe the data, once it has been read.
    channels: Any = None
    input_range: Any = None

    def defaults(self, data: Domains) -> dict[str, Any]:
        """Returns values for the fields that are None, chosen to suit the data."""
        return {"crop": min(96, min(self.size) * 3 // 4)}

    def generator(self, input_channels: int, output_channels: int) -> Any:
        """A Keras model from images of any size to images, both in [-1, 1]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `generator`.")

    def discriminator(self, shape: Sequence[int]) -> Any:
        """A Keras model from crops of the targets, each of this shape, to logits."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `discriminator`.")

    def example(self, given: Pixels, target: Pixels, random: Any) -> tuple[Pixels, Pixels]:
        """Returns two uint8 images, randomly cropped and flipped. A pair gets the same transform.

        `random` is a `np.random.RandomState` that repeats on a resume.
        """

        def draw() -> Any:
            top, left = random.randint(np.subtract(target.shape[:2], self.crop) + 1)
            step = -1 if self.mirror and random.randint(2) else 1
            return lambda x: x[top : top + self.crop, left : left + self.crop][:, ::step]

        cropped = draw()
        return cropped(given), (draw() if self.layout == "unpaired" else cropped)(target)

    def test_input(self, given: Pixels) -> Pixels:
        """Returns the generator's input for a whole uint8 picture, in scores and sample grids."""
        return given

    def load(self) -> Domains:
        if not (isinstance(self.data, str | os.PathLike) and self.data):
            raise ValueError(f"the recipe {self.name} needs `data`, a folder or zip of pictures")
        reading = {name: getattr(self, name) for name in ("value_range", "bands", "frames")}
        size = tuple(side - side % self.scale for side in self.size)
        settings: Any = {"size": size, "reverse": self.reverse, "progress": sys.stderr.isatty()}
        return load_domains(self.data, self.layout, **settings, **reading)

    def network(self, player: str, data: Domains) -> Any:
        if player == "generator":
            return self.generator(*self.channels)
        return self.discriminator((self.crop, self.crop, self.channels[1]))

    def inputs(self, data: Domains) -> tuple[Any, Any]:
        """Returns a batch of (inputs, targets). An unpaired epoch has the larger domain's size."""
        import tensorflow as tf

        given, targets = data.inputs.images, data.targets.images

        def example(row: int, seed: int) -> tuple[Pixels, Pixels]:
            random = np.random.RandomState(seed)
            other = random.randint(len(targets)) if self.layout == "unpaired" else row
            return self.example(given[row % len(given)], targets[other], random)

        rows = np.arange(max(len(given), len(targets)))
        pair = gantrain.data.batches(rows, self.batch_size, seed=self.seed, fn=example, threads=2)
        inputs, real = (tf.cast(images, tf.float32) / 127.5 - 1 for images in pair)
        return inputs, real

    def hooks(self, averaged: Any, data: Domains) -> list[Any]:
        """Returns a hook that draws rows of test inputs, translations and any paired targets."""
        rows = _spread(_shown(data)[0])

        def drawn(_: Any) -> Pixels:
            return self._rows_of_grid(averaged, data)

        return [gantrain.hooks.SampleGrid(drawn, rows, columns=len(rows), value_range=(0, 255))]

    def score(
        self,
        generator: Any,
        data: Domains,
        *,
        extractor: Any = None,
        num_samples: int = 1000,
        num_real: int = 500,
    ) -> Mapping[str, float]:
        """Returns `evaluate`'s scores for at most `num_samples` inputs and `num_real` targets."""
        protocol = self.layout != "unpaired", self.test_input, extractor, num_samples, num_real
        return _translation_scores.scores(generator, data, *protocol)

    def quick_score(self, generator: Any, data: Domains) -> Mapping[str, float]:
        """Returns the pixel-space metrics on up to 32 test inputs."""
        if not len(rows := _spread(data.test_inputs, 32)):
            return {}
        given = np.stack([self.test_input(x) for x in data.test_inputs.images[rows]])
        truth = None if self.layout == "unpaired" else data.test_targets.images[rows]
        return _translation_scores.in_pixels(translate(generator, given), given, truth)

    def _rows_of_grid(self, generator: Any, data: Domains) -> Pixels:
        given, targets = _shown(data)
        rows = _spread(given)
        inputs = np.stack([self.test_input(x) for x in given.images[rows]])
        made = translate(generator, inputs)
        parts = [np.stack([resized(x, made.shape[1:3]) for x in inputs]), made]
        parts += [] if self.layout == "unpaired" else [targets.images[rows]]
        return np.concatenate([np.broadcast_to(x, (*made.shape[:3], 3)) for x in parts])

    def _picture(self, generator: Any, data: Domains) -> Image.Image:
        return grid(self._rows_of_grid(generator, data), len(_spread(_shown(data)[0])))

    def _prepare(self, logdir: Path | None) -> tuple[Domains, Self]:
        data = self.load()
        for skipped in data.skipped:
            log.warning("skipped %s: %s", *skipped)
        if self.fingerprint not in (None, fingerprint := digest(*(x.ids for x in data[:4]))):
            raise ValueError(f"`data` {self.data} is not what this run was trained on")
        data = _with_test_pictures(data, self.held_out, self.layout != "unpaired")
        chosen = {k: x for k, x in self.defaults(data).items() if getattr(self, k) is None}
        recipe = dataclasses.replace(
            self,
            **chosen,
            data=self.data and str(Path(self.data).expanduser().absolute()),
            fingerprint=fingerprint,
            channels=[data.inputs.images.shape[3], data.targets.images.shape[3]],
            input_range=data.input_range and list(data.input_range),
        )
        if recipe.crop > min(self.size):
            raise ValueError(f"`crop` {recipe.crop} does not fit in `size` {min(self.size)}")
        return data, recipe


def _shown(data: Domains) -> tuple[Pictures, Pictures]:
    return (data.test_inputs, data.test_targets) if data.test_inputs.names else data[:2]


def _spread(pictures: Pictures, most: int = _SHOWN) -> Any:
    """Returns evenly spaced indices, since files with similar names often look alike."""
    count = len(pictures.names)
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _with_test_pictures(data: Domains, count: int | None, is_paired: bool) -> Domains:
    """Holds out a test set if needed, and drops test pictures that are also in training."""
    sides = [(data.inputs, data.test_inputs), (data.targets, data.test_targets)]
    chosen: list[tuple[Pictures, Pictures]] = []
    for train, test in sides:
        if count is not None or not test.names:
            ids = data.inputs.ids if is_paired else train.ids
            fewest = 2 if len(ids) > 5 else 0  # A score needs at least two pictures.
            wanted = min(max(len(ids) // 10, fewest), _MOST_HELD_OUT) if count is None else count
            is_held_out = np.isin(ids, np.unique(ids)[:wanted])  # Copies stay together.
            if is_held_out.all():
                raise ValueError(f"`held_out` {wanted} leaves no pictures to train on")
            train, test = (train.take(np.flatnonzero(x)) for x in (~is_held_out, is_held_out))
        chosen.append((train, test))
    (inputs, test_inputs), (targets, test_targets) = chosen
    new_inputs = _unseen(test_inputs, inputs)
    # Pairs are filtered by input alone, since many may share one target, such as an empty mask.
    new_targets = new_inputs if is_paired else _unseen(test_targets, targets)
    tests = test_inputs.take(new_inputs), test_targets.take(new_targets)
    return Domains(inputs, targets, *tests, data.skipped, data.input_range)


def _unseen(test: Pictures, train: Pictures) -> Any:
    """Returns the indices of the `test` pictures that have no exact copy in `train`."""
    tested, trained = (hashes(x.images[row] for row in range(len(x.names))) for x in (test, train))
    return np.flatnonzero(~np.isin(tested, trained))
