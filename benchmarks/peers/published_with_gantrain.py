"""A round of StyleGAN2 or R3GAN at 32 pixels. The script for PyTorch has the same networks."""

import gantrain
from gantrain import losses, networks

import keras
import tensorflow as tf
from common import BATCH, CASE, DATA, LATENT, ROUNDS, WARM_UP, WIDTH, tick

shape = DATA.shape[1:]
if CASE == "stylegan2":
    sizes = {"latent_size": LATENT, "style_size": LATENT, "mapping_layers": 2, "mixing": 0}
    generator = networks.stylegan2_generator(shape, width=WIDTH, **sizes)
    discriminator = networks.stylegan2_discriminator(shape, width=WIDTH)
    adversarial = losses.modified_generator_loss, losses.modified_discriminator_loss
    penalty = losses.lazy(losses.r1_penalty, every=16)
else:
    generator = networks.r3gan_generator(shape, width=WIDTH, groups=WIDTH // 8)
    discriminator = networks.r3gan_discriminator(shape, width=WIDTH, groups=WIDTH // 8)
    adversarial = (
        losses.paired_relativistic_generator_loss,
        losses.paired_relativistic_discriminator_loss,
    )

    def penalty(model):
        return losses.r1_penalty(model) + losses.r2_penalty(model)


class Clock(tf.compat.v1.train.SessionRunHook):
    after_run = tick


with tf.Graph().as_default():
    real = gantrain.data.batches(DATA, BATCH, seed=0)
    noise = gantrain.data.noise([BATCH, LATENT], seed=0)
    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, *adversarial)
    loss = loss._replace(discriminator_loss=loss.discriminator_loss + 0.05 * penalty(model))
    ops = gantrain.gan_train_ops(model, loss, *(keras.optimizers.Adam(2e-4, 0.5) for _ in "gd"))
    hooks = [gantrain.hooks.StopAtStepHook(WARM_UP + ROUNDS), Clock()]
    gantrain.gan_train(ops, None, hooks=hooks, save_checkpoint_secs=None, save_summaries_steps=None)
