"""A run of images in [0, 1], whose generator starts from TensorFlow's own initializer.

`tests/stored/b4e4324_outputs` is what that release wrote when it ran this file.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import gantrain
from gantrain import hooks

RELEASED = Path(__file__).parents[1] / "stored" / "b4e4324_outputs"
LATENTS = np.random.RandomState(0).randn(4, 2).astype(np.float32)


def make():
    start = tf.random_normal_initializer(0, 5, seed=0)
    pixels = keras.layers.Dense(16, "sigmoid", kernel_initializer=start)
    return keras.Sequential([keras.Input([2]), pixels, keras.layers.Reshape([4, 4, 1])])


def train(logdir, steps, wrap=None, value_range=(0, 1)):
    generator = make()
    critic = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    images = np.random.RandomState(0).uniform(*value_range, [8, 4, 4, 1]).astype(np.float32)
    with tf.Graph().as_default():
        real, noise = gantrain.data.batches(images, 4, seed=0), gantrain.data.noise([4, 2], seed=0)
        model = gantrain.gan_model(wrap(generator) if wrap else generator, critic, real, noise)
        optimizers = keras.optimizers.SGD(), keras.optimizers.SGD()
        ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), *optimizers)
        watching = [
            hooks.StopAtStepHook(last_step=steps),
            hooks.SampleGrid(generator, LATENTS, value_range=(0, 1)),
            hooks.every(1, lambda step: {"score": -step}),
            hooks.KeepBest(generator, "score"),
        ]
        gantrain.gan_train(
            ops, logdir, hooks=watching, save_summaries_steps=None, keep_checkpoints=1
        )
    return generator


def to_bytes(generator):
    return lambda noise: 255 * generator(noise)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    plain = train(folder / "run", 1)
    wrapped = to_bytes(train(folder / "wrapped", 1, to_bytes, (0, 255)))
    np.savez(folder / "samples.npz", run=plain(LATENTS), wrapped=wrapped(LATENTS))
