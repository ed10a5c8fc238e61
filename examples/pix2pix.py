"""pix2pix: completes a digit whose lower half is hidden, with an L1 loss and a discriminator.

Isola et al. 2017, "Image-to-Image Translation with Conditional Adversarial Networks".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

args = common.options(__doc__, logdir="runs/pix2pix", steps=3000)

HIDDEN = np.arange(28).reshape(28, 1, 1) >= 14

image = keras.Input([28, 28, 1])
generator = keras.Model(image, ops.where(HIDDEN, common.decode(common.encode(image)), image))
averaged = keras.models.clone_model(generator)

pair = keras.Input([28, 28, 2])
critic = keras.Model(pair, layers.Dense(1)(common.encode(pair)))


def discriminator(completed, given):
    return critic(tf.concat([completed, given], axis=-1))


images, labels = common.digits()
halves = np.where(HIDDEN, 0, images)
train, test = slice(9000), slice(9000, None)


def rows(indices):
    """What is given, its completion, and the original."""
    return np.concatenate([halves[indices], averaged(halves[indices]), images[indices]])


with tf.Graph().as_default():
    given, whole = gantrain.data.batches(
        (halves[train], images[train]), common.BATCH, seed=args.seed
    )

    model = gantrain.gan_model(generator, discriminator, whole, given)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, common.discriminator_loss)
    l1 = tf.reduce_mean(tf.abs(model.generated_data - whole))
    loss = losses.combine_adversarial_loss(loss, model, l1, weight_factor=0.1)
    train_ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(rows, np.arange(9000, 9020), columns=20)
    common.train(train_ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

completed = averaged(halves[test])
blank = np.where(HIDDEN, -1, images[test])
for name, results in [("Left blank", blank), ("Completed", completed), ("Whole", images[test])]:
    right = np.mean(common.classify(results) == labels[test])
    distance = common.frechet_distance(results, images[train])
    print(f"{name}: {right:.1%} read as the right digit, Fréchet distance {distance:.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
