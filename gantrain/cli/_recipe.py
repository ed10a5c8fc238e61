"""How the command line trains: the four steps, with the library's best settings."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import gantrain
from gantrain import features, hooks, losses, networks
from gantrain._run import RoundHook
from gantrain.cli._dataset import Dataset
from gantrain.cli._generating import LATENT_SIZE, inputs_for
from gantrain.cli._scoring import quick_scores
from gantrain.cli._settings import LOSSES, Settings


class _SaveSettings(RoundHook):
    """Waits until the folder is locked and its checkpoint accepted."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def start(self) -> None:
        assert self.run.logdir
        self._settings.save(self.run.logdir)


def train(logdir: Path, settings: Settings, dataset: Dataset) -> int:
    keras.utils.set_random_seed(settings.seed)
    classes = len(settings.classes) if settings.conditional else 0
    shape = dataset.images.shape[1:]
    policy = None if settings.precision == "float32" else f"mixed_{settings.precision}"
    options: dict[str, Any] = {"classes": classes, "width": settings.width, "dtype": policy}
    generator = networks.generator(shape, latent_size=LATENT_SIZE, **options)
    averaged = keras.models.clone_model(generator)
    critic = networks.discriminator(shape, **options)
    discriminator = (lambda images, inputs: critic([images, inputs[1]])) if classes else critic
    if settings.augment:
        adapts = LOSSES[settings.loss].signed
        augment = features.AdaptiveAugment(
            ramp_examples=50_000, initial_probability=0.0 if adapts else 0.5, trainable=adapts
        )
        discriminator = features.augmented(discriminator, augment)

    def build() -> tuple[Any, Any]:
        real, labels = _batch(settings, dataset)
        noise = gantrain.data.noise([settings.batch_size, LATENT_SIZE], seed=settings.seed)
        with tf.xla.experimental.jit_scope() if settings.xla else contextlib.nullcontext():
            model = gantrain.gan_model(
                generator, discriminator, real, [noise, labels] if classes else noise
            )
            return model, _loss(settings, model)

    columns = min(classes, 10) or 10
    fixed = inputs_for(
        np.random.RandomState(0).randn(10 * columns, LATENT_SIZE),
        np.arange(10 * columns) % columns if classes else None,
    )
    all_hooks = [
        # The average looks back over about the last sixth of the run.
        hooks.AverageWeights(generator, averaged, lambda step: step / (step + 5)),
        hooks.SampleGrid(averaged, fixed, columns=columns),
        hooks.every(1000, lambda _: quick_scores(averaged, dataset)),
        hooks.ProgressBar(),
    ]
    if settings.steps is not None:
        all_hooks.append(hooks.StopAtStepHook(last_step=settings.steps))
    # Always there, so that `--seconds` on a resume counts all the time before it.
    all_hooks.append(
        hooks.StopAfterSeconds(np.inf if settings.seconds is None else settings.seconds)
    )

    optimizers = _optimizer(settings), _optimizer(settings)
    with tf.Graph().as_default() as graph:
        graph.seed = settings.seed
        if os.environ.get("TF_CONFIG"):
            ops = gantrain.distributed_train_ops(_cluster(), build, *optimizers)
        else:
            ops = gantrain.gan_train_ops(*build(), *optimizers)
        steps = gantrain.GANTrainSteps(1, LOSSES[settings.loss].critic_steps)
        return gantrain.gan_train(
            ops,
            logdir,
            gantrain.get_joint_train_hooks(steps),
            hooks=all_hooks,
            chief_only_hooks=[_SaveSettings(settings)],
            save_checkpoint_secs=60,
            save_checkpoint_steps=settings.checkpoint_steps,
        )


@functools.cache
def _cluster() -> tf.distribute.Strategy:
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error


def _batch(settings: Settings, dataset: Dataset) -> tuple[tf.Tensor, tf.Tensor]:
    labels = np.zeros(len(dataset.images)) if dataset.labels is None else dataset.labels
    arrays = dataset.rows, labels[dataset.rows].astype(np.int32)
    rows, labels = gantrain.data.batches(arrays, settings.batch_size, seed=settings.seed)
    # Picking rows here, rather than copying the training images, leaves them on disk.
    images = tf.numpy_function(lambda rows: dataset.images[rows], [rows], tf.uint8, False)
    images.set_shape([settings.batch_size, *dataset.images.shape[1:]])
    return tf.cast(images, tf.float32) / 127.5 - 1, labels


def _loss(settings: Settings, model: gantrain.GANModel) -> gantrain.GANLoss:
    loss = LOSSES[settings.loss]
    generator_loss = getattr(losses, f"{loss.prefix}_generator_loss")
    discriminator_loss = getattr(losses, f"{loss.prefix}_discriminator_loss")
    if settings.loss in ("modified", "minimax"):
        discriminator_loss = functools.partial(discriminator_loss, label_smoothing=0.0)
    weight = settings.penalty if loss.gradient_penalty else None
    both = gantrain.gan_loss(model, generator_loss, discriminator_loss, weight, add_summaries=False)
    if loss.gradient_penalty or not settings.penalty:
        return both

    def r1_and_r2(model: gantrain.GANModel) -> tf.Tensor:
        return losses.r1_penalty(model) + losses.r2_penalty(model)

    gamma = settings.penalty * _decay(tf.compat.v1.train.get_or_create_global_step())
    penalty = gamma / 2 * losses.lazy(r1_and_r2, every=8)(model)
    return both._replace(discriminator_loss=both.discriminator_loss + penalty)


def _decay(step: tf.Tensor) -> tf.Tensor:
    """It knows nothing of the budget, so a longer run passes through every shorter one."""
    return tf.math.rsqrt(1 + tf.cast(step, tf.float32) / 300)


def _optimizer(settings: Settings) -> keras.Optimizer:
    rate = gantrain.follow_global_step(lambda step: settings.learning_rate * _decay(step))
    adam = keras.optimizers.Adam(rate, beta_1=0.0, beta_2=0.9)
    return keras.optimizers.LossScaleOptimizer(adam) if settings.precision == "float16" else adam
