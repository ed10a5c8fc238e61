"""StyleGAN2's path-length penalty: a step in style space should change any image equally much.

The penalty has state, a running mean, which the generator's step stores. Karras et al. 2020,
"Analyzing and Improving the Image Quality of StyleGAN".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(
    __doc__, logdir="runs/path_length", steps=3000, samples=10_000, weight=(2.0, "of the penalty")
)


def path_length_penalty(mapping, synthesis, rate=0.1):
    """(‖Jᵀy‖ - its running mean)², for the Jacobian J of `synthesis` and a random image y."""
    mean = keras.Variable(0.0, trainable=False, name="mean_path_length")

    def path_length(model):
        styles = mapping(model.generator_inputs)
        with tf.GradientTape() as tape:
            tape.watch(styles)
            images = synthesis(styles, training=False)  # Batch norm must not mix the examples.
        y = tf.random.stateless_normal(tf.shape(images), gantrain.data.seed())
        y /= (images.shape[1] * images.shape[2]) ** 0.5
        lengths = tf.norm(tape.gradient(images, styles, output_gradients=y), axis=1)
        mean.assign(mean + rate * (tf.reduce_mean(lengths) - mean))
        target = tf.stop_gradient(losses.term("mean_path_length", mean))
        return tf.reduce_mean(tf.square(lengths - target))

    return losses.owning(path_length, mean)


noise, style, image = keras.Input([64]), keras.Input([64]), keras.Input([28, 28, 1])
mapping = keras.Model(noise, layers.Dense(64)(layers.Dense(64, activation="leaky_relu")(noise)))
synthesis = keras.Model(style, common.decode(style))
generator = keras.Sequential([noise, mapping, synthesis])
averaged = keras.models.clone_model(generator)
discriminator = keras.Model(image, layers.Dense(1)(common.encode(image)))
penalty = losses.lazy(path_length_penalty(mapping, synthesis), every=4)


def generator_loss(model):
    return losses.modified_generator_loss(model) + args.weight * penalty(model)


def walk(ends):
    """For each pair of noise vectors, the images at 20 even steps from one style to the other."""
    to_style, to_image = averaged.layers
    styles = np.linspace(to_style(ends[0]), to_style(ends[1]), 20, axis=1)
    return to_image.predict(styles.reshape(-1, 64), 500, verbose=0)


images, _ = common.digits()

with tf.Graph().as_default():
    real = gantrain.data.batches(images, common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, generator_loss, common.discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(walk, common.normal(2, 5, 64), columns=20)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

walks = walk(common.normal(2, args.samples // 20, 64)).reshape(-1, 20, 28 * 28)
changes = np.linalg.norm(np.diff(walks, axis=1), axis=-1)
spread = changes.std() / changes.mean()
samples = averaged.predict(common.normal(args.samples, 64), 500, verbose=0)
print(f"A step of a walk moves the image by {changes.mean():.2f} ± {spread:.1%}")
print(f"Fréchet distance: {common.frechet_distance(samples, images[: args.samples]):.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
