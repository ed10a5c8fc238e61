"""StarGAN: one generator redraws a digit in any of four styles, and never sees it in two.

Choi et al. 2018, "StarGAN".
"""

import common
import gantrain
from gantrain import features, hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(__doc__, logdir="runs/stargan", steps=4000)

image, target = keras.Input([28, 28, 3]), keras.Input([4])
redrawn = common.translate(
    image, lambda x: features.ConditionalBatchNorm()([x, target]), filters=48, depth=3
)
generator = keras.Model([image, target], redrawn)
averaged = keras.models.clone_model(generator)

maps = layers.Flatten()(common.down(64)(common.down(32)(image)))
source = layers.Dense(1)(layers.Dense(64, activation="leaky_relu")(maps))
discriminator = keras.Model(image, [source, layers.Dense(4)(maps)])


def tint(images, *colour):
    return (images + 1) * np.float32(colour) - 1


plain, _ = common.digits()
white, red = tint(plain, 1, 1, 1), tint(plain, 1, 0, 0)
bold_green, cyan_outline = tint(common.bold(plain), 0, 1, 0), tint(common.outline(plain), 0, 1, 1)
styled = np.stack([white, red, bold_green, cyan_outline])
one_hot = np.eye(4, dtype=np.float32)
# Each digit comes in one style only.
styles = np.arange(10_000) % 4
images, domains = styled[styles, np.arange(10_000)], one_hot[styles]


def in_every_style(batch):
    return np.stack([averaged([batch, np.tile(style, [len(batch), 1])]) for style in one_hot])


def rows(batch):
    return np.concatenate([batch, *in_every_style(batch)])


with tf.Graph().as_default():
    real, labels = gantrain.data.batches((images[:9000], domains[:9000]), 16, seed=args.seed)

    model = gantrain.stargan_model(generator, discriminator, real, labels)
    loss = gantrain.stargan_loss(
        model,
        losses.modified_generator_loss,
        lambda m: common.discriminator_loss(m, gamma=0.2),
        gradient_penalty_weight=None,
        reconstruction_loss_weight=3.0,
        classification_loss_weight=0.5,
    )
    ops = gantrain.gan_train_ops(model, loss, common.adam(2e-3), common.adam(2e-3))
    pictures = hooks.SampleGrid(rows, images[9000:9020], columns=20)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

# Each held-out digit's true form in every style is known: [asked, true, digit].
truths = styled[:, 9000:]
errors = np.abs(in_every_style(images[9000:])[:, None] - truths).mean(axis=(3, 4, 5)) / 2
right = errors.argmin(axis=1) == np.arange(4)[:, None]
print(f"Translations nearest to the style asked for: {right.mean():.1%}")
print("Mean pixel error, where 1 is black against white")
print(f"Untranslated: {np.abs(images[9000:] - truths).mean() / 2:.3f}")
print(f"Translated: {errors.diagonal().mean():.3f}")
print(f"The picture is {args.logdir}/samples/latest.png")
