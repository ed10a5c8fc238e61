"""A training script that the tests start, kill and restart as a real process.

python -m tests.worker RECIPE LOGDIR STEPS [--option ...]
"""

import argparse
import functools
import os
import signal

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import features, hooks, losses
from tests import zoo
from tests.zoo import v1

IMAGES = np.random.RandomState(0).uniform(-1, 1, [50, 8, 8, 1]).astype(np.float32)


def modern():
    """Batch norm, dropout, spectral norm, adaptive augmentation, lazy R1 + R2 and an average."""
    generator = keras.Sequential(
        [
            keras.Input([4]),
            layers.Dense(64, use_bias=False),
            layers.BatchNormalization(),
            layers.Dropout(0.1),
            layers.Reshape([8, 8, 1]),
        ]
    )
    critic = keras.Sequential(
        [
            keras.Input([8, 8, 1]),
            features.SpectralNorm(layers.Conv2D(3, 3, activation="tanh")),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    discriminator = features.augmented(
        critic, features.AdaptiveAugment(target=-1.0, ramp_examples=100)
    )

    def discriminator_loss(model):
        penalty = losses.lazy(lambda m: losses.r1_penalty(m) + losses.r2_penalty(m), 3)
        return losses.paired_relativistic_discriminator_loss(model) + 0.1 * penalty(model)

    def build():
        real, noise = gantrain.data.batches(IMAGES, 4, seed=0), gantrain.data.noise([4, 4], seed=1)
        model = gantrain.gan_model(generator, discriminator, real, noise)
        return model, gantrain.gan_loss(
            model, losses.paired_relativistic_generator_loss, discriminator_loss
        )

    average = hooks.AverageWeights(generator, keras.models.clone_model(generator), 0.9)
    return build, gantrain.get_joint_train_hooks(), [average]


def critic_five_times():
    generator, critic = zoo.sequential(2, 3), zoo.get_variable(3, 1, dropout=0.1)

    def build():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, critic, real, noise)
        return model, gantrain.gan_loss(model, gradient_penalty_weight=10.0)

    return build, gantrain.get_sequential_train_hooks(gantrain.GANTrainSteps(1, 5)), []


def cycle_with_pool():
    pool = functools.partial(features.tensor_pool, pool_size=4)
    return zoo.cyclegan(zoo.sequential, 0.1, tensor_pool_fn=pool), zoo.SCHEDULES["sequential"], []


def without_batch_norm(batch=4, real=None):
    """Here the replicas' mean gradient is exactly that of the whole batch."""
    generator, critic = (
        keras.Sequential([keras.Input([inputs]), layers.Dense(4, "tanh"), layers.Dense(outputs)])
        for inputs, outputs in [(2, 3), (3, 1)]
    )
    critic.layers[0].kernel.regularizer = keras.regularizers.L2(0.1)
    if keras.version() >= "3.16":  # Keras 3.13 sums this over the batch, and takes no mean.
        critic.layers[0].activity_regularizer = keras.regularizers.L2(0.1)

    def build():
        data, _, noise = zoo.inputs(batch)
        model = gantrain.gan_model(generator, critic, data if real is None else real(), noise)
        penalized = lambda m: losses.modified_discriminator_loss(m) + losses.r1_penalty(m)  # noqa: E731
        return model, gantrain.gan_loss(model, losses.modified_generator_loss, penalized)

    return build, zoo.SCHEDULES["sequential"], []


RECIPES = {f.__name__: f for f in (modern, critic_five_times, cycle_with_pool, without_batch_norm)}


class Signal(v1.train.SessionRunHook):
    """Sends this process a signal in the middle of the round that starts at a step."""

    def __init__(self, name, step):
        self.number, self.step = signal.Signals[name], int(step)

    def before_run(self, context):
        if context.session.run(v1.train.get_global_step()) == self.step:
            os.kill(os.getpid(), self.number)


def train(
    recipe, logdir, steps, seed=0, strategy=None, optimizer="keras_adam", more_hooks=(), **options
):
    keras.utils.set_random_seed(seed)
    build, schedule, own_hooks = recipe()
    with tf.Graph().as_default():
        optimizers = [zoo.OPTIMIZERS[optimizer]() for _ in range(2)]
        if strategy:
            ops = gantrain.distributed_train_ops(strategy(), build, *optimizers, timeout_seconds=20)
        else:
            ops = gantrain.gan_train_ops(*build(), *optimizers)
        return zoo.train(ops, steps, logdir, [*own_hooks, *more_hooks], schedule, **options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("logdir")
    parser.add_argument("steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--signal", nargs=2)
    parser.add_argument("--every", type=int, default=1)
    args = parser.parse_args()
    train(
        RECIPES[args.recipe],
        args.logdir,
        args.steps,
        args.seed,
        more_hooks=[Signal(*args.signal)] if args.signal else [],
        save_checkpoint_steps=args.every,
        save_summaries_steps=5,
    )


if __name__ == "__main__":
    main()
