"""Trains a GAN on the 10,000 MNIST digits that ship with gantrain. Run it again to resume."""

import argparse

import keras
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import hooks, losses

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logdir", default="runs/mnist")
parser.add_argument("--steps", type=int, default=6000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

generator = keras.Sequential(
    [
        keras.Input([64]),
        layers.Dense(256, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dense(7 * 7 * 48, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Reshape([7, 7, 48]),
        layers.Conv2DTranspose(24, 4, strides=2, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2DTranspose(1, 4, strides=2, padding="same", activation="tanh"),
    ]
)
discriminator = keras.Sequential(
    [
        keras.Input([28, 28, 1]),
        layers.Conv2D(24, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Conv2D(48, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Flatten(),
        layers.Dense(256, activation="leaky_relu"),
        layers.Dense(1),
    ]
)
averaged = keras.models.clone_model(generator)


def discriminator_loss(model):
    gamma = 0.3
    penalty = losses.lazy(lambda m: losses.r1_penalty(m) + losses.r2_penalty(m), every=4)
    adversarial = losses.modified_discriminator_loss(model, label_smoothing=0.0)
    return adversarial + gamma / 2 * penalty(model)


def adam():
    return keras.optimizers.Adam(1e-3, beta_1=0.0, beta_2=0.99)


images, _ = gantrain.data.mnist()

with tf.Graph().as_default():
    real = gantrain.data.batches(images, batch_size=32, seed=args.seed)
    real = tf.cast(real, tf.float32) / 127.5 - 1
    noise = gantrain.data.noise([32, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, adam(), adam())
    gantrain.gan_train(
        ops,
        args.logdir,
        gantrain.get_joint_train_hooks(),
        hooks=[
            hooks.StopAtStepHook(last_step=args.steps),
            # The average looks back over about the last tenth of the run.
            hooks.AverageWeights(generator, averaged, decay=lambda step: step / (step + 10)),
            hooks.SampleGrid(averaged),
            hooks.ProgressBar(),
        ],
    )

print(f"The picture is {args.logdir}/samples/latest.png")
