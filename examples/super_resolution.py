"""Super-resolution of digits from 7 to 28 pixels a side, with a fixed perceptual network.

In place of VGG, which would need a download, the script trains a small classifier and freezes it.
Ledig et al. 2017, "Photo-Realistic Single Image Super-Resolution Using a Generative Adversarial
Network".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(
    __doc__, logdir="runs/super_resolution", steps=800, weight=(1.0, "of the perceptual loss")
)

images, labels = common.digits()
train, test = slice(9000), slice(9000, None)
small, image = keras.Input([7, 7, 1]), keras.Input([28, 28, 1])

perceptual = keras.Model(image, common.batch_norm(common.down(16)(common.down(8)(image))))
classifier = keras.Sequential([image, perceptual, layers.Flatten(), layers.Dense(10)])
classifier.compile(common.adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
classifier.fit(images[train], labels[train], common.BATCH, shuffle=False, verbose=0)
perceptual.trainable = False

generator = keras.Model(small, common.decode(layers.Flatten()(small)))
averaged = keras.models.clone_model(generator)
discriminator = keras.Model(image, layers.Dense(1)(common.encode(image)))


def generator_loss(model):
    made, real = model.generated_data, model.real_data
    pixels = losses.term("pixels", tf.reduce_mean(tf.abs(made - real)))
    seen = losses.term("perceptual", tf.reduce_mean(tf.square(perceptual(made) - perceptual(real))))
    return pixels + args.weight * seen + 0.1 * losses.modified_generator_loss(model)


def shrink(digits):
    """The mean of each block of 4 by 4 pixels, for one digit or many."""
    return digits.reshape(*digits.shape[:-3], 7, 4, 7, 4, 1).mean(axis=(-4, -2))


def pair(digit, seed):
    """A small digit and its original, shifted anew on each visit so that the blocks differ."""
    digit = np.roll(digit, np.random.default_rng(seed).integers(-1, 2, size=2), axis=(0, 1))
    return shrink(digit), digit


def enlarge(digits, method):
    return tf.image.resize(digits, [28, 28], method).numpy().clip(-1, 1)


def rows(originals):
    """What is given, its bicubic enlargement, the generator's, and the original."""
    given = shrink(originals)
    enlarged = [enlarge(given, "nearest"), enlarge(given, "bicubic"), averaged(given)]
    return np.concatenate([*enlarged, originals])


with tf.Graph().as_default():
    given, whole = gantrain.data.batches(images[train], common.BATCH, seed=args.seed, fn=pair)

    model = gantrain.gan_model(generator, discriminator, whole, given)
    loss = gantrain.gan_loss(model, generator_loss, common.discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(rows, images[test][:20], columns=20)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

# The judge is the shipped classifier, which has no part in the loss.
_, bicubic, generated, originals = np.split(rows(images[test]), 4)
for name, results in [("Bicubic", bicubic), ("Generated", generated)]:
    psnr = np.mean(tf.image.psnr(results, originals, max_val=2))
    right = np.mean(common.classify(results) == labels[test])
    distance = common.frechet_distance(results, originals)
    print(f"{name}: {psnr:.1f} dB, {right:.1%} read rightly, Fréchet distance {distance:.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
