import tempfile

import tensorflow.compat.v1 as tf
import tensorflow_gan as tfgan
from common import BATCH, DATA, LATENT, MLP, PENALTY, ROUNDS, WARM_UP, tick

layers = tf.layers


def mlp(x, outputs):
    return layers.dense(layers.dense(layers.dense(x, 128, tf.nn.relu), 128, tf.nn.relu), outputs)


def normalized(x):
    return tf.nn.relu(layers.batch_normalization(x, training=True))


def generator(noise):
    if MLP:
        return mlp(noise, 2)
    x = tf.reshape(normalized(layers.dense(noise, 7 * 7 * 128)), [-1, 7, 7, 128])
    x = normalized(layers.conv2d_transpose(x, 64, 4, 2, "same"))
    return layers.conv2d_transpose(x, 1, 4, 2, "same", activation=tf.tanh)


def discriminator(x, _):
    if MLP:
        return mlp(x, 1)
    for filters in (64, 128):
        x = layers.conv2d(x, filters, 4, 2, "same", activation=tf.nn.leaky_relu)
    return layers.dense(layers.flatten(x), 1)


class Clock(tf.train.SessionRunHook):
    def before_run(self, _):
        return tf.train.SessionRunArgs(tf.train.get_global_step())

    after_run = tick


with tf.Graph().as_default(), tempfile.TemporaryDirectory() as logdir:
    batches = (
        tf.data.Dataset.from_tensor_slices(DATA).shuffle(len(DATA)).repeat().batch(BATCH, True)
    )
    real = tf.data.make_one_shot_iterator(batches.prefetch(2)).get_next()
    model = tfgan.gan_model(generator, discriminator, real, tf.random.normal([BATCH, LATENT]))
    adversarial = tfgan.losses.modified_generator_loss, tfgan.losses.modified_discriminator_loss
    loss = tfgan.gan_loss(model, *adversarial, gradient_penalty_weight=10.0 * PENALTY)
    ops = tfgan.gan_train_ops(model, loss, *(tf.train.AdamOptimizer(2e-4, 0.5) for _ in "gd"))
    hooks = [tf.train.StopAtStepHook(WARM_UP + ROUNDS), Clock()]
    tfgan.gan_train(ops, logdir, hooks=hooks)
