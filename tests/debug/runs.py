"""A small GAN for the tests of what watches a run."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gantrain
from gantrain import losses

BATCH = 16
IMAGES = np.random.RandomState(0).uniform(-1, 1, [64, 4, 4, 1]).astype(np.float32)
LABELS = np.arange(64) % 4


class Crash(tf.compat.v1.train.SessionRunHook):
    """Ends a run after some rounds, without a last checkpoint."""

    def __init__(self, after):
        self.left = after

    def before_run(self, run_context):
        self.left -= 1
        if self.left < 0:
            raise RuntimeError("crash")


class Toy:
    """Two networks of two layers, in a graph of their own, on 4x4 images."""

    def __init__(self, images=IMAGES, *, edit=None, inputs=None, dropout=False, **options):
        keras.utils.set_random_seed(0)
        self.generator = keras.Sequential(
            [
                keras.Input([8]),
                layers.Dense(32, activation="relu", name="hidden"),
                layers.Dense(16, activation="tanh", name="pixels"),
                layers.Reshape([4, 4, 1], name="image"),
            ]
        )
        self.discriminator = keras.Sequential(
            [
                keras.Input([4, 4, 1]),
                layers.Flatten(name="flat"),
                layers.Dense(options.pop("width", 12), name="hidden"),
                layers.ReLU(name="relu"),
                *([layers.Dropout(0.2)] if dropout else []),
                layers.Dense(1, name="logit"),
            ]
        )
        if edit:
            edit(self)
        self.graph = tf.Graph()
        with self.graph.as_default():
            tf.compat.v1.set_random_seed(0)
            (real, self.labels), noise = (inputs or keyed_inputs)(images)
            self.model = gantrain.gan_model(self.generator, self.discriminator, real, noise)
            self.loss = gantrain.gan_loss(
                self.model,
                options.pop("generator_loss", losses.modified_generator_loss),
                options.pop("discriminator_loss", plain_loss),
                gradient_penalty_weight=options.pop("penalty", None),
                add_summaries=options.pop("add_summaries", False),
            )
            optimizer = options.pop("optimizer", tf.compat.v1.train.GradientDescentOptimizer)
            optimizers = map(optimizer, options.pop("rates", (0.05, 0.1)))
            self.ops = gantrain.gan_train_ops(self.model, self.loss, *optimizers, **options)

    def train(self, logdir, last_step, *hooks, **options):
        stop = gantrain.hooks.StopAtStepHook(last_step=last_step)
        return gantrain.gan_train(self.ops, logdir, hooks=[*hooks, stop], **options)

    def weights(self):
        return self.generator.get_weights() + self.discriminator.get_weights()


def plain_loss(model, add_summaries):
    return losses.modified_discriminator_loss(
        model, label_smoothing=0.0, add_summaries=add_summaries
    )


def keyed_inputs(images):
    batch = gantrain.data.batches((images, LABELS[: len(images)]), BATCH, seed=0)
    return batch, gantrain.data.noise([BATCH, 8], seed=1)


def stateful_inputs(images):
    dataset = tf.data.Dataset.from_tensor_slices((images, LABELS)).shuffle(64, seed=0).repeat()
    iterator = tf.compat.v1.data.make_one_shot_iterator(dataset.batch(BATCH))
    return iterator.get_next(), tf.random.normal([BATCH, 8], seed=1)


def generate(weights, noise):
    """The toy generator in NumPy."""
    hidden = np.maximum(noise @ weights[0] + weights[1], 0)
    return np.tanh(hidden @ weights[2] + weights[3]).reshape(-1, 4, 4, 1)


def judge(weights, images):
    """The toy discriminator in NumPy: its hidden layer after the ReLU, and its logits."""
    hidden = np.maximum(images.reshape(-1, 16) @ weights[4] + weights[5], 0)
    return hidden, hidden @ weights[6] + weights[7]


def softplus(x):
    return np.logaddexp(0, x)


def events(logdir):
    everything = dict.fromkeys(["scalars", "images", "histograms", "tensors"], 0)
    return EventAccumulator(str(logdir), everything).Reload()


def curve(accumulator, tag):
    return [(event.step, event.value) for event in accumulator.Scalars(tag)]
