import sys

import keras
import tensorflow as tf
from common import BATCH, DATA, LATENT, PENALTY, ROUNDS, WARM_UP, tick
from keras_networks import networks


class GAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator, self.discriminator = networks()
        self.adams = [keras.optimizers.Adam(2e-4, 0.5) for _ in "gd"]
        self.built = True

    def generate(self):
        return self.generator(tf.random.normal([BATCH, LATENT]), training=True)

    def train_step(self, real):
        with tf.GradientTape() as tape:
            generator_loss = tf.reduce_mean(tf.nn.softplus(-self.discriminator(self.generate())))
        variables = self.generator.trainable_variables
        self.adams[0].apply(tape.gradient(generator_loss, variables), variables)

        generated = self.generate()
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softplus(-self.discriminator(real)))
            loss += tf.reduce_mean(tf.nn.softplus(self.discriminator(generated)))
            if PENALTY:
                mixed = real + tf.random.uniform([BATCH, 1, 1, 1]) * (generated - real)
                with tf.GradientTape() as inner:
                    inner.watch(mixed)
                    logits = self.discriminator(mixed)
                squares = tf.reduce_sum(inner.gradient(logits, mixed) ** 2, [1, 2, 3])
                loss += 10 * tf.reduce_mean((tf.sqrt(squares + 1e-10) - 1) ** 2)
        variables = self.discriminator.trainable_variables
        self.adams[1].apply(tape.gradient(loss, variables), variables)
        return {"generator_loss": generator_loss, "discriminator_loss": loss}


class Clock(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        tick()


gan = GAN()
gan.compile(jit_compile="xla" in sys.argv)
batches = tf.data.Dataset.from_tensor_slices(DATA).shuffle(len(DATA)).repeat().batch(BATCH, True)
gan.fit(batches.prefetch(2), steps_per_epoch=WARM_UP + ROUNDS, callbacks=[Clock()], verbose=0)
