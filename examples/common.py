"""What the examples share: options, digits, small networks, and a plain recipe."""

import argparse

import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH = 32


def options(description, *, logdir, steps, samples=None, **more):
    """Parses the command line, and seeds the weights of the networks that are built next.

    Each further keyword is an option of the script's own, given as its default and its help.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--logdir", default=logdir)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--seed", type=int, default=0)
    if samples:
        parser.add_argument("--samples", type=int, default=samples, help="how many to score")
    for name, (default, text) in more.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=text)
    args = parser.parse_args()
    keras.utils.set_random_seed(args.seed)
    return args


def digits():
    """The 10,000 shipped digits, float32 `[n, 28, 28, 1]` in [-1, 1], and their labels."""
    images, labels = gantrain.data.mnist()
    return images.astype(np.float32) / 127.5 - 1, labels


def bold(images):
    return tf.nn.max_pool2d(images, 3, 1, "SAME").numpy()


def outline(images):
    return bold(images) - images - 1


def classify(images):
    """The digit that the shipped classifier sees in each image."""
    classifier = gantrain.eval.Extractor.mnist()
    _, logits = classifier.extract(np.asarray(images), pixel_range=(-1, 1), progress=False)
    return logits.argmax(1)


def frechet_distance(samples, real):
    """In the shipped classifier's features."""
    scores = gantrain.eval.score(
        np.asarray(samples),
        real=real,
        extractor="mnist",
        pixel_range=(-1, 1),
        metrics=["frechet"],
        progress=False,
    )
    return scores["mnist/frechet_distance"]


def normal(*shape):
    """Fixed noise, for pictures and measurements."""
    return np.random.RandomState(0).randn(*shape).astype(np.float32)


def down(filters):
    return layers.Conv2D(filters, 4, strides=2, padding="same", activation="leaky_relu")


def up(filters, activation=None):
    return layers.Conv2DTranspose(filters, 4, strides=2, padding="same", activation=activation)


def batch_norm(x):
    return layers.BatchNormalization()(x)


def decode(x, normalize=batch_norm):
    """New layers from vectors to digits."""
    x = layers.ReLU()(normalize(layers.Dense(256)(x)))
    x = layers.ReLU()(normalize(layers.Dense(7 * 7 * 32)(x)))
    x = layers.ReLU()(normalize(up(16)(layers.Reshape([7, 7, 32])(x))))
    return up(1, "tanh")(x)


def encode(x, features=256):
    """New layers from digits to vectors."""
    x = down(32)(down(16)(x))
    return layers.Dense(features, activation="leaky_relu")(layers.Flatten()(x))


def translate(image, normalize=batch_norm, filters=32, depth=2):
    """New layers from an image to another. They see a patch: the style, and not the whole shape."""
    x = image
    for size, strides in [(4, 2)] + [(3, 1)] * depth:
        x = layers.LeakyReLU(0.2)(normalize(layers.Conv2D(filters, size, strides, "same")(x)))
    # No tanh, which saturates on the black background and then passes no gradient.
    dark = keras.initializers.Constant(-0.7)
    return layers.Conv2DTranspose(image.shape[-1], 4, 2, "same", bias_initializer=dark)(x)


def penalty(model, gamma):
    """R1 and R2, on every fourth step."""
    both = losses.lazy(lambda m: losses.r1_penalty(m) + losses.r2_penalty(m), every=4)
    return gamma / 2 * both(model)


def discriminator_loss(model, gamma=0.3):
    return losses.modified_discriminator_loss(model, label_smoothing=0.0) + penalty(model, gamma)


def adam(rate=1e-3):
    return keras.optimizers.Adam(rate, beta_1=0.0, beta_2=0.99)


def average(network, averaged):
    """A hook that keeps the network's average over about the last tenth of the run."""
    return hooks.AverageWeights(network, averaged, decay=lambda step: step / (step + 10))


def train(ops, logdir, steps, *more_hooks):
    """Trains both players in joint steps, or resumes the run in `logdir`."""
    all_hooks = [hooks.StopAtStepHook(last_step=steps), *more_hooks, hooks.ProgressBar()]
    gantrain.gan_train(ops, logdir, gantrain.get_joint_train_hooks(), hooks=all_hooks)
