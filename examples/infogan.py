"""InfoGAN: without labels, one categorical and two continuous codes come to mean something.

Chen et al. 2016, "InfoGAN". Each picture sweeps one code from left to right.
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from keras import layers

args = common.options(__doc__, logdir="runs/infogan", steps=5000)

noise, category, style = inputs = [keras.Input([12]), keras.Input([10]), keras.Input([2])]
# Little noise and loud codes, so that the codes get the largest differences between digits.
mixed = layers.Concatenate()([noise, 3 * category, 3 * style])
generator = keras.Model(inputs, common.decode(mixed))
averaged = keras.models.clone_model(generator)

image = keras.Input([28, 28, 1])
features = common.encode(image)
critic = keras.Model(image, [layers.Dense(width)(features) for width in (1, 10, 2)])


def discriminator(images, _):
    logits, category_logits, style_means = critic(images)
    guesses = tfp.distributions
    return logits, [guesses.OneHotCategorical(category_logits), guesses.Normal(style_means, 0.5)]


def sweep(name, noise, category, style):
    grid = [np.float32(part) for part in (noise, np.eye(10)[category], style)]
    return hooks.SampleGrid(averaged, grid, folder=f"{args.logdir}/{name}")


images, labels = common.digits()
row, column = np.divmod(np.arange(100), 10)
row_noise, ramp = common.normal(10, 12)[row], np.linspace(-1, 1, 10)[column]
sweeps = [
    sweep("category", row_noise, column, np.zeros([100, 2])),
    sweep("style_1", row_noise, row, np.outer(ramp, [1, 0])),
    sweep("style_2", row_noise, row, np.outer(ramp, [0, 1])),
]

with tf.Graph().as_default():
    real = gantrain.data.batches(images, common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 12], seed=args.seed)
    category = gantrain.data.noise(
        [common.BATCH], seed=args.seed, distribution="categorical", categories=10
    )
    style = gantrain.data.noise([common.BATCH, 2], seed=args.seed, distribution="uniform")

    codes = [tf.one_hot(category, 10), style]
    model = gantrain.infogan_model(generator, discriminator, real, [noise], codes)
    loss = gantrain.gan_loss(
        model,
        losses.modified_generator_loss,
        common.discriminator_loss,
        mutual_information_penalty_weight=1.0,
    )
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), *sweeps)

# The discriminator's guess at the category sorts real digits into ten clusters.
clusters = critic.predict(images, 500, verbose=0)[1].argmax(1)
counts = tf.math.confusion_matrix(clusters, labels, 10).numpy()
print(f"The commonest digit in each category: {counts.argmax(1)}")
print(f"Real digits that are the commonest in their category: {counts.max(1).sum() / 10_000:.1%}")
print(f"The pictures are {args.logdir}/{{category,style_1,style_2}}/latest.png")
