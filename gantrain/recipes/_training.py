"""Runs a recipe's parts through the four steps."""

import contextlib
import functools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import gantrain
from gantrain import features, hooks
from gantrain._base.faults import fault_in
from gantrain._loop.hook import RoundHook
from gantrain.recipes import _catalogue, _warm_start
from gantrain.recipes._dataset import Dataset, prepare
from gantrain.recipes._judging import Judge
from gantrain.recipes._memory import advice, check_memory
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._sampling import fitting, inputs_for
from gantrain.recipes._scoring import quick_scores


def train(
    recipe: Recipe, logdir: str | os.PathLike[str], *, hooks: Sequence[Any] = ()
) -> keras.Model:
    """Trains or resumes as `gantrain train` does, and returns the averaged generator.

    Args:
        recipe: The settings and the parts. Fields that are None take the run's own values.
        logdir: The run folder.
        hooks: Further hooks for `gan_train`.
    """
    if not isinstance(recipe, Recipe):
        raise TypeError(f"`recipe` must be made from its class, as in `DCGAN1()`, not {recipe!r}.")
    given = list(hooks) if isinstance(hooks, Iterable) else None
    if given is None or not all(hasattr(hook, "after_run") for hook in given):
        raise TypeError(f"`hooks` must be a list of SessionRunHooks, not {hooks!r}.")
    logdir = Path(logdir).expanduser()
    dataset, recipe = prepare(_catalogue.resuming(recipe, logdir))
    return fit(recipe, dataset, logdir, given)[1]


def fit(
    recipe: Recipe, dataset: Dataset, logdir: Path, more_hooks: Sequence[Any] = ()
) -> tuple[int, keras.Model]:
    """Returns the last step and the averaged generator."""
    try:
        return _fit(recipe, dataset, logdir, more_hooks)
    except tf.errors.ResourceExhaustedError as error:
        if fault_in(error):  # TensorFlow has the same error for a full disk.
            raise
        raise MemoryError(f"the networks and a batch do not fit; {advice(recipe)}") from error


def _fit(
    recipe: Recipe, dataset: Dataset, logdir: Path, more_hooks: Sequence[Any]
) -> tuple[int, keras.Model]:
    keras.utils.set_random_seed(recipe.seed)
    classes = len(recipe.classes or ()) if recipe.conditional else 0
    shape = dataset.images.shape[1:]
    generator = recipe.generator(shape, classes)
    if len(getattr(generator, "inputs", None) or ()) != 1 + bool(classes):
        raise TypeError(
            "A recipe's generator must be a Keras model with a `keras.Input` for the noise, and "
            "in a conditional run another for the labels."
        )
    check_memory(recipe, [generator])
    averaged, latent = recipe.generator(shape, classes), generator.inputs[0].shape[1:]
    critic = recipe.discriminator(shape, classes)
    check_memory(recipe, [generator, critic, critic])  # It meets real and generated images.
    if recipe.warm_start and not (logdir / "checkpoint").exists():
        _warm_start.fill(recipe, generator, critic)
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

    judged = recipe.keeps_best and shape[2] == 3 and len(dataset.rows) > 1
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
        if os.environ.get("TF_CONFIG"):
            ops = gantrain.distributed_train_ops(_cluster(), build, *optimizers)
        else:
            ops = gantrain.gan_train_ops(*build(), *optimizers)
        step = gantrain.gan_train(
            ops,
            logdir,
            recipe.schedule(),
            hooks=all_hooks,
            chief_only_hooks=[
                _SaveSettings(recipe, logdir),
                *([Judge(averaged, dataset)] if judged else []),
            ],
            save_checkpoint_secs=60,
            save_checkpoint_steps=recipe.checkpoint_steps,
        )
    return step, averaged


def _sample_grid(generator: keras.Model, shape: Sequence[int], classes: int) -> hooks.SampleGrid:
    """Ten rows and a column for each class, or fewer of large images."""
    rows = max(2, math.isqrt(fitting(shape, 100)))
    columns = min(classes, rows) or rows
    inputs = inputs_for(
        np.random.RandomState(0).randn(rows * columns, *generator.inputs[0].shape[1:]),
        np.arange(rows * columns) % columns if classes else None,
    )
    return hooks.SampleGrid(generator, inputs, columns=columns)


class _SaveSettings(RoundHook):
    """Waits until the folder is locked and its checkpoint accepted."""

    def __init__(self, recipe: Recipe, logdir: Path) -> None:
        self._recipe, self._logdir = recipe, logdir

    def start(self) -> None:
        _catalogue.write(self._recipe, self._logdir)


@functools.cache
def _cluster() -> tf.distribute.Strategy:
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error


def _batch(recipe: Recipe, dataset: Dataset) -> tuple[tf.Tensor, tf.Tensor]:
    labels = np.zeros(len(dataset.images)) if dataset.labels is None else dataset.labels
    arrays = dataset.rows, labels[dataset.rows].astype(np.int32)
    rows, labels = gantrain.data.batches(arrays, recipe.batch_size, seed=recipe.seed)
    # Picking rows here, rather than copying the training images, leaves them on disk.
    images = tf.numpy_function(lambda rows: dataset.images[rows], [rows], tf.uint8, False)
    images.set_shape([recipe.batch_size, *dataset.images.shape[1:]])
    if recipe.mirror:
        flipped = gantrain.data.noise([recipe.batch_size, 1, 1, 1], seed=recipe.seed) < 0
        images = tf.where(flipped, images[:, :, ::-1], images)
    return tf.cast(images, tf.float32) / 127.5 - 1, labels
