"""Trains TF-GAN's MNIST example, and saves 10,000 samples after each of several training times.

python tfgan_example.py MNIST.npz FOLDER SEED SECONDS [SECONDS ...]
"""

import sys
import time

import numpy as np
import tensorflow.compat.v1 as tf
import tensorflow_gan as tfgan
from tensorflow_gan.examples.mnist import networks

path, folder, seed, *marks = sys.argv[1:]
digits = np.load(path)["x_train"][..., None]


class Sampler(tf.train.SessionRunHook):
    """The clock starts after the first round, and stands still while samples are drawn."""

    def begin(self):
        self.spent, self.then = 0.0, None
        noise, self.modes = tf.random.normal([500, 64]), {}
        for mode, training in {"batch": True, "moving": False}.items():
            with tf.variable_scope("Generator", reuse=True):
                self.modes[mode] = networks.unconditional_generator(noise, is_training=training)

    def after_run(self, context, _):
        self.spent += time.monotonic() - self.then if self.then else 0
        if self.spent >= float(marks[0]):
            samples = {
                mode: np.concatenate([context.session.run(images) for _ in range(20)])
                for mode, images in self.modes.items()
            }
            np.savez(f"{folder}/{marks.pop(0)}.npz", **samples)
            if not marks:
                context.request_stop()
        self.then = time.monotonic()


with tf.Graph().as_default():
    tf.set_random_seed(int(seed))
    rows = tf.data.Dataset.range(len(digits)).shuffle(len(digits)).repeat().batch(32, True)
    batches = rows.map(lambda rows: tf.numpy_function(digits.__getitem__, [rows], tf.uint8))
    real = tf.data.make_one_shot_iterator(batches.prefetch(2)).get_next()
    real = tf.cast(tf.reshape(real, [32, 28, 28, 1]), tf.float32) / 127.5 - 1
    model = tfgan.gan_model(
        networks.unconditional_generator,
        networks.unconditional_discriminator,
        real,
        tf.random.normal([32, 64]),
    )
    adams = (tf.train.AdamOptimizer(rate, 0.5) for rate in (1e-3, 1e-4))
    tfgan.gan_train(
        tfgan.gan_train_ops(model, tfgan.gan_loss(model), *adams),
        None,
        tfgan.get_joint_train_hooks(),
        hooks=[Sampler()],
        save_checkpoint_secs=None,
        save_summaries_steps=None,
    )
