"""Trains a GAN on the 10,000 MNIST digits that ship with gantrain. Run it again to resume."""

import argparse

import keras
import tensorflow as tf

import gantrain
from gantrain import hooks, losses, networks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logdir", default="runs/mnist")
parser.add_argument("--steps", type=int, default=5500)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

generator = networks.generator([28, 28, 1], latent_size=64)  # Any Keras models will do.
discriminator = networks.discriminator([28, 28, 1])
averaged = keras.models.clone_model(generator)


def decay(step):
    return tf.math.rsqrt(1 + tf.cast(step, tf.float32) / 300)


def discriminator_loss(model):
    gamma = 2 * decay(tf.compat.v1.train.get_or_create_global_step())
    penalty = losses.lazy(lambda m: losses.r1_penalty(m) + losses.r2_penalty(m), every=8)
    adversarial = losses.modified_discriminator_loss(model, label_smoothing=0.0)
    return adversarial + gamma / 2 * penalty(model)


def adam():
    rate = gantrain.follow_global_step(lambda step: 6e-3 * decay(step))
    return keras.optimizers.Adam(rate, beta_1=0.0, beta_2=0.9)


images, _ = gantrain.data.mnist()

with tf.Graph().as_default():
    real = gantrain.data.batches(images, batch_size=64, seed=args.seed)
    real = tf.cast(real, tf.float32) / 127.5 - 1
    noise = gantrain.data.noise([64, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, adam(), adam())
    gantrain.gan_train(
        ops,
        args.logdir,
        gantrain.get_joint_train_hooks(),
        hooks=[
            hooks.StopAtStepHook(last_step=args.steps),
            # The average looks back over about the last sixth of the run.
            hooks.AverageWeights(generator, averaged, decay=lambda step: step / (step + 5)),
            hooks.SampleGrid(averaged),
            hooks.ProgressBar(),
        ],
    )

print(f"The picture is {args.logdir}/samples/latest.png")
