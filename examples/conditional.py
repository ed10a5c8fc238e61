"""A conditional GAN that draws the digit asked for: conditional batch norm and a projection head.

Miyato and Koyama 2018, "cGANs with Projection Discriminator".
"""

import common
import gantrain
from gantrain import features, hooks, losses

import keras
import numpy as np
import tensorflow as tf

args = common.options(__doc__, logdir="runs/conditional", steps=5000, samples=10_000)

noise, image, label = keras.Input([64]), keras.Input([28, 28, 1]), keras.Input([10])
drawn = common.decode(noise, normalize=lambda x: features.ConditionalBatchNorm()([x, label]))
generator = keras.Model([noise, label], drawn)
averaged = keras.models.clone_model(generator)
critic = keras.Model([image, label], features.ProjectionHead()([common.encode(image), label]))


def discriminator(images, generator_inputs):
    _, classes = generator_inputs
    return critic([images, classes])


images, labels = common.digits()
one_hot = np.eye(10, dtype=np.float32)
# A row for each digit, a column for each noise vector.
grid = [np.tile(common.normal(10, 64), [10, 1]), one_hot.repeat(10, axis=0)]

with tf.Graph().as_default():
    real, classes = gantrain.data.batches((images, one_hot[labels]), common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, [noise, classes])
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, common.discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(averaged, grid)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

asked = np.resize(labels, args.samples)
samples = averaged.predict([common.normal(len(asked), 64), one_hot[asked]], 500, verbose=0)
print(f"Samples that are the digit asked for: {np.mean(common.classify(samples) == asked):.1%}")
print(f"Fréchet distance: {common.frechet_distance(samples, images):.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
