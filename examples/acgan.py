"""ACGAN: the discriminator also names the digit, and the generator is paid to be understood.

Odena et al. 2017, "Conditional Image Synthesis with Auxiliary Classifier GANs".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(__doc__, logdir="runs/acgan", steps=3000, samples=10_000)

inputs = [keras.Input([64]), keras.Input([10])]
generator = keras.Model(inputs, common.decode(layers.Concatenate()(inputs)))
averaged = keras.models.clone_model(generator)

image = keras.Input([28, 28, 1])
features = common.encode(image)
discriminator = keras.Model(image, [layers.Dense(1)(features), layers.Dense(10)(features)])


def discriminator_loss(model):
    # Classes are learnt from real digits alone. With generated ones too, as in the paper and in
    # `aux_cond_discriminator_weight`, the players can agree on a private sign for each class.
    classes = losses.acgan_discriminator_loss(model, generated_weights=0.0)
    return common.discriminator_loss(model) + classes


images, labels = common.digits()
one_hot = np.eye(10, dtype=np.float32)
# A row for each digit, a column for each noise vector.
grid = [np.tile(common.normal(10, 64), [10, 1]), one_hot.repeat(10, axis=0)]

with tf.Graph().as_default():
    real, classes = gantrain.data.batches((images, one_hot[labels]), common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 64], seed=args.seed)

    model = gantrain.acgan_model(generator, discriminator, real, [noise, classes], classes)
    loss = gantrain.gan_loss(
        model, losses.modified_generator_loss, discriminator_loss, aux_cond_generator_weight=0.3
    )
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(averaged, grid)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

asked = np.resize(labels, args.samples)
samples = averaged.predict([common.normal(len(asked), 64), one_hot[asked]], 500, verbose=0)
print(f"Samples that are the digit asked for: {np.mean(common.classify(samples) == asked):.1%}")
print(f"Fréchet distance: {common.frechet_distance(samples, images):.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
