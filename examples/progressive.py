"""Progressive growing: digits of 7, then 14, then 28 pixels a side, as a hook fades layers in.

All layers exist from the start, and get no gradient until their fade begins. Karras et al. 2018,
"Progressive Growing of GANs for Improved Quality, Stability, and Variation".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(
    __doc__,
    logdir="runs/progressive",
    steps=4000,
    samples=10_000,
    phase=(250, "the steps of each fade, and of the rest before it"),
)


class Fade(layers.Layer):
    """Goes from the coarse input to the fine one as `alpha` goes from 0 to 1."""

    def build(self):
        self.alpha = self.add_weight(shape=(), initializer="zeros", trainable=False, name="alpha")

    def call(self, coarse, fine):
        return coarse + self.alpha * (fine - coarse)


class Grow(hooks.Hook):
    """Rests, fades in 14 pixels, rests, and fades in 28. It keeps samples from along the way."""

    def on_round(self, step):
        phases = step / args.phase
        hooks.assign(to_14.alpha, np.clip(phases - 1, 0, 1))
        hooks.assign(to_28.alpha, np.clip(phases - 3, 0, 1))
        self.log({"pixels": 7 + 7 * to_14.alpha + 14 * to_28.alpha})
        if phases in (1, 1.5, 3, 3.5):
            self.sync()
            self.state.setdefault("rows", []).append(averaged(shown).numpy())


def halve(x):
    return layers.AveragePooling2D(2)(x)


def double(x):
    return layers.UpSampling2D(2)(x)


def pointwise(x, channels, activation):
    return layers.Conv2D(channels, 1, activation=activation)(x)


# The generator, the discriminator and the real digits all go through these two.
to_14, to_28 = Fade(), Fade()
noise, image = keras.Input([64]), keras.Input([28, 28, 1])

x = layers.ReLU()(common.batch_norm(layers.Dense(256)(noise)))
x7 = layers.Reshape([7, 7, 32])(layers.ReLU()(common.batch_norm(layers.Dense(7 * 7 * 32)(x))))
x14 = layers.ReLU()(common.batch_norm(common.up(16)(x7)))
drawn = to_14(double(pointwise(x7, 1, "tanh")), pointwise(x14, 1, "tanh"))
generator = keras.Model(noise, to_28(double(drawn), common.up(1, "tanh")(x14)))
averaged = keras.models.clone_model(generator)

half = halve(image)
quarter = halve(half)
x = to_28(pointwise(half, 16, "leaky_relu"), common.down(16)(image))
x = to_14(pointwise(quarter, 32, "leaky_relu"), common.down(32)(x))
x = layers.Dense(256, activation="leaky_relu")(layers.Flatten()(x))
discriminator = keras.Model(image, layers.Dense(1)(x))

coarsen = keras.Model(image, to_28(double(to_14(double(quarter), half)), image))

images, _ = common.digits()
shown, grow = common.normal(20, 64), Grow()


def rows(latents):
    return np.concatenate([*grow.state.get("rows", []), averaged(latents)])


with tf.Graph().as_default():
    digits = gantrain.data.batches(images, common.BATCH, seed=args.seed)
    real = gantrain.network(coarsen, "Coarsen")(digits)
    noise = gantrain.data.noise([common.BATCH, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, common.discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(rows, shown, columns=20)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), grow, pictures)

samples = averaged.predict(common.normal(args.samples, 64), 500, verbose=0)
print(f"Fréchet distance: {common.frechet_distance(samples, images[: args.samples]):.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
