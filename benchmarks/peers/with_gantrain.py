import tempfile

import gantrain
from gantrain import losses

import keras
import tensorflow as tf
from common import BATCH, CASE, DATA, LATENT, PENALTY, ROUNDS, WARM_UP, tick
from keras_networks import networks

if "bfloat16" in CASE:
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
generator, discriminator = networks()


class Clock(tf.compat.v1.train.SessionRunHook):
    def before_run(self, _):
        return tf.compat.v1.train.SessionRunArgs(tf.compat.v1.train.get_global_step())

    after_run = tick


with tf.Graph().as_default(), tempfile.TemporaryDirectory() as logdir:
    real = gantrain.data.batches(DATA, BATCH, seed=0)
    noise = gantrain.data.noise([BATCH, LATENT], seed=0)
    model = gantrain.gan_model(generator, discriminator, real, noise)
    adversarial = losses.modified_generator_loss, losses.modified_discriminator_loss
    loss = gantrain.gan_loss(model, *adversarial, gradient_penalty_weight=10.0 * PENALTY)
    ops = gantrain.gan_train_ops(model, loss, *(keras.optimizers.Adam(2e-4, 0.5) for _ in "gd"))
    hooks = [gantrain.hooks.StopAtStepHook(WARM_UP + ROUNDS), Clock()]
    gantrain.gan_train(ops, logdir, hooks=hooks)
