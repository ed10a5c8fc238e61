"""Runs a recipe's parts through the four steps."""

import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import gantrain
from gantrain import features, hooks
from gantrain._base import devices
from gantrain._base.graphs import per_graph
from gantrain._keras.mirrors import Mirrors, is_trained, outside_graph
from gantrain._loop.hook import RoundHook
from gantrain._store.checkpoints import read_for_warm_start
from gantrain._store.folder import RunFolder
from gantrain._store.frozen import FrozenWeights
from gantrain._store.remote import local
from gantrain.data._image_set import Rows
from gantrain.recipes import _machine, _settings, _split, _warm_start
from gantrain.recipes._dataset import Dataset, prepare
from gantrain.recipes._distortion import distorted
from gantrain.recipes._judging import ScoreWithDINOv2, fetch_judge
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._scoring import RANGE, images_at_once, inputs_for, quick_scores
from gantrain.recipes._settings import resolve


def train(
    recipe: Recipe, logdir: str | os.PathLike[str], *, hooks: Sequence[Any] = ()
) -> keras.Model:
    """Trains or resumes as `gantrain train` does, and returns the averaged generator.

    Args:
        recipe: The settings and the parts. Fields that are None take the run's own values.
        logdir: The run folder, or its `s3://` or `gs://` URL.
        hooks: Further hooks for `gan_train`.
    """
    if not isinstance(recipe, Recipe):
        raise TypeError(f"`recipe` must be made from its class, as in `DCGAN1()`, not {recipe!r}.")
    folder = local(logdir)
    dataset, recipe = prepare(resolve(recipe, folder), folder)
    return fit(recipe, dataset, logdir, hooks)[1]


def fit(
    recipe: Recipe, dataset: Dataset, logdir: Any, more_hooks: Sequence[Any] = ()
) -> tuple[int, keras.Model]:
    """Returns the last step and the averaged generator."""
    with (
        _machine.deterministic(recipe.deterministic),
        _machine.explaining_out_of_memory(recipe.batch_size),
    ):
        return _fit(recipe, dataset, logdir, more_hooks)


def _fit(
    recipe: Recipe, dataset: Dataset, logdir: Any, more_hooks: Sequence[Any]
) -> tuple[int, keras.Model]:
    keras.utils.set_random_seed(recipe.seed)
    classes = len(recipe.classes or ()) if recipe.conditional else 0
    shape = dataset.images.shape[1:]
    if judged := recipe.keeps_best and shape[2] == 3 and len(dataset.rows) > 1:
        fetch_judge()
    with devices.on_host():  # Only the graph's copy of a trained network needs a GPU's memory.
        generator = recipe.generator(shape, classes)
    if len(getattr(generator, "inputs", None) or ()) != 1 + bool(classes):
        raise TypeError(
            "A recipe's generator must be a Keras model with a `keras.Input` for the noise, and "
            "in a conditional run another for the labels."
        )
    if (drawn := tuple(generator.outputs[0].shape[1:])) != shape and None not in drawn:
        raise ValueError(f"The recipe's generator draws {drawn}, but the images are {shape}.")
    averaged, latent = recipe.generator(shape, classes), generator.inputs[0].shape[1:]
    with devices.on_host():
        critic = recipe.discriminator(shape, classes)
    discriminator = (lambda images, inputs: critic([images, inputs[1]])) if classes else critic
    if (augmentation := recipe.augmentation()) is not None:
        discriminator = features.augmented(discriminator, augmentation)
    term = recipe.generator_term(generator)

    def build() -> tuple[Any, Any]:
        real, labels = _batch(recipe, dataset)
        noise = gantrain.data.noise([recipe.batch_size, *latent], seed=recipe.seed)
        with tf.xla.experimental.jit_scope() if recipe.xla else contextlib.nullcontext():
            inputs = [noise, labels] if classes else noise
            model = gantrain.gan_model(generator, discriminator, real, inputs)
            loss = recipe.gan_loss(model)
            if term is not None:
                loss = loss._replace(generator_loss=loss.generator_loss + term(model))
            return model, loss

    all_hooks = [
        hooks.AverageWeights(generator, averaged, recipe.average_decay),
        _sample_grid(averaged, shape, classes),
        *([] if judged else [hooks.every(1000, lambda _: quick_scores(averaged, dataset))]),
        hooks.ProgressBar(),
        *([] if recipe.steps is None else [hooks.StopAtStepHook(last_step=recipe.steps)]),
        # Always there, so that `seconds` on a resume counts all the time before it.
        hooks.StopAfterSeconds(np.inf if recipe.seconds is None else recipe.seconds),
        *more_hooks,
    ]
    optimizers = [recipe.optimizer("generator"), recipe.optimizer("discriminator")]
    if recipe.precision == "float16":
        optimizers = list(map(keras.optimizers.LossScaleOptimizer, optimizers))
    with tf.Graph().as_default() as graph:
        graph.seed = recipe.seed
        if strategy := _machine.strategy():
            ops = gantrain.distributed_train_ops(strategy, build, *optimizers)
        else:
            ops = gantrain.gan_train_ops(*build(), *optimizers)
        if not (local(logdir) / "checkpoint").exists():
            _refuse_leftovers()
            _start_weights(recipe, dataset, generator, critic)
        step = gantrain.gan_train(
            ops,
            logdir,
            recipe.schedule(),
            hooks=all_hooks,
            chief_only_hooks=[
                _SaveSettings(recipe, dataset),
                *([ScoreWithDINOv2(averaged, dataset)] if judged else []),
            ],
            save_checkpoint_secs=60,
            save_checkpoint_steps=recipe.checkpoint_steps,
        )
    return step, averaged


def _start_weights(
    recipe: Recipe, dataset: Dataset, generator: keras.Model, critic: keras.Model
) -> None:
    """Sets a new run's weights from the warm start and the data. The session then copies them."""
    per_graph(FrozenWeights)  # Notes the values that the recipe's methods give on a resume too.
    if recipe.warm_start and Path(recipe.warm_start).is_dir():
        read_for_warm_start(RunFolder(recipe.warm_start))  # Refuses a swapped backbone.
    with outside_graph():
        if recipe.warm_start:
            _warm_start.fill(recipe, generator, critic)
        recipe.adapt(generator, dataset.shuffled(recipe.seed))


def _refuse_leftovers() -> None:
    """A variable that is made outside the recipe's methods carries one run into the next."""
    if names := [mirror.source.path for mirror in per_graph(Mirrors) if is_trained(mirror.source)]:
        raise ValueError(
            f"This run would start with the value that an earlier one left in {names[0]!r}. Make "
            "each network inside the recipe's methods, and what a loss owns in a "
            "`functools.cached_property` of the recipe. To use an earlier run's network on "
            "purpose, give `warm_start`, or read it with `gantrain.load_generator`."
        )


def _sample_grid(generator: keras.Model, shape: Sequence[int], classes: int) -> hooks.SampleGrid:
    """Ten rows and a column for each class, or fewer of large images."""
    rows = max(2, math.isqrt(images_at_once(shape, 100)))
    columns = min(classes, rows) or rows
    inputs = inputs_for(
        np.random.RandomState(0).randn(rows * columns, *generator.inputs[0].shape[1:]),
        np.arange(rows * columns) % columns if classes else None,
    )
    return hooks.SampleGrid(generator, inputs, columns=columns, value_range=RANGE)


class _SaveSettings(RoundHook):
    """Waits until the folder is locked and its checkpoint accepted."""

    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        self._recipe, self._dataset = recipe, dataset

    def on_start(self) -> None:
        folder = self.run.folder(None, "")
        if not all((folder / name).exists() for name in (_split.RECORD, "settings.json")):
            self._dataset.seen().write(folder)
        _settings.write(self._recipe, folder)


def _batch(recipe: Recipe, dataset: Dataset) -> tuple[tf.Tensor, tf.Tensor]:
    labels = np.zeros(len(dataset.images)) if dataset.labels is None else dataset.labels
    arrays = Rows(dataset.images, dataset.rows), labels[dataset.rows].astype(np.int32)
    images, labels = gantrain.data.batches(arrays, recipe.batch_size, seed=recipe.seed)
    if recipe.mirror:
        flipped = gantrain.data.noise([recipe.batch_size, 1, 1, 1], seed=recipe.seed) < 0
        images = tf.where(flipped, images[:, :, ::-1], images)
    images = tf.cast(images, tf.float32) / 127.5 - 1
    return distorted(images, recipe.distortion, recipe.seed), labels
