"""Stacked MNIST: three digits as colour channels make 1,000 modes. How many does a GAN find?

Metz et al. 2017, "Unrolled Generative Adversarial Networks". The networks know nothing of the
stacking: they are those for any colour image.
"""

import common
import gantrain
from gantrain import hooks, losses, networks

import keras
import numpy as np
import tensorflow as tf

args = common.options(__doc__, logdir="runs/stacked_mnist", steps=9000, samples=25_600)

generator = networks.generator([28, 28, 3], width=24)
discriminator = networks.discriminator([28, 28, 3], width=24)
averaged = keras.models.clone_model(generator)
images, _ = common.digits()

with tf.Graph().as_default():
    digits = gantrain.data.batches(images, 3 * 64, seed=args.seed)
    real = tf.concat(tf.split(digits, 3), axis=-1)
    noise = gantrain.data.noise([64, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(
        model, losses.modified_generator_loss, lambda m: common.discriminator_loss(m, gamma=1.0)
    )
    rate = keras.optimizers.schedules.CosineDecay(3e-3, args.steps, alpha=0.1)
    ops = gantrain.gan_train_ops(model, loss, common.adam(rate), common.adam(rate))
    average = common.average(generator, averaged)
    common.train(ops, args.logdir, args.steps, average, hooks.SampleGrid(averaged))

samples = averaged.predict(common.normal(args.samples, 64), 512, verbose=0)
red, green, blue = map(common.classify, np.split(samples, 3, axis=-1))
coverage = gantrain.eval.class_coverage(100 * red + 10 * green + blue, 1000)
print(f"Modes: {coverage.covered} of 1000")
print(f"Reverse KL: {coverage.reverse_kl:.3f}")
print(f"The picture is {args.logdir}/samples/latest.png")
