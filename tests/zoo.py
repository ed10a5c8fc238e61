"""Tiny networks of every kind, optimizers, schedules and families, for tables of tests."""

import base64
import contextlib
import re

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses

v1 = tf.compat.v1
DATA = np.random.RandomState(0).normal(1, 2, [40, 3]).astype(np.float32)
LABELS = np.eye(2, dtype=np.float32)[np.arange(40) % 2]


def _stack(outputs, dropout):
    return [
        layers.Dense(5, name="first"),
        layers.BatchNormalization(momentum=0.5, name="norm"),
        layers.Activation("tanh"),
        layers.Dropout(dropout),
        layers.Dense(outputs, name="last"),
    ]


def sequential(inputs, outputs, dropout=0.0):
    return keras.Sequential([keras.Input([inputs]), *_stack(outputs, dropout)])


def unbuilt(inputs, outputs, dropout=0.0):
    return keras.Sequential(_stack(outputs, dropout))


def functional(inputs, outputs, dropout=0.0):
    x = start = keras.Input([inputs])
    for layer in _stack(outputs, dropout):
        x = layer(x)
    return keras.Model(start, x)


class Subclassed(keras.Model):
    def __init__(self, inputs, outputs, dropout=0.0):
        super().__init__()
        self.stack = _stack(outputs, dropout)

    def build(self, shape):
        pass  # Leaves its layers unbuilt, as people's models often do.

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


def closure(inputs, outputs, dropout=0.0):
    body, head = keras.Sequential(_stack(4, dropout)), layers.Dense(outputs)
    return lambda x, _=None: head(body(x))


def get_variable(inputs, outputs, dropout=0.0):
    def network(x, _=None):
        start = np.random.RandomState(outputs).normal(size=[inputs + outputs, 5]).astype("float32")
        x = x @ v1.get_variable("first", initializer=start[:inputs])
        mean = v1.get_variable("mean", [5], initializer=tf.zeros_initializer(), trainable=False)
        batch_mean = tf.reduce_mean(x, 0)
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, mean.assign_sub((mean - batch_mean) / 2))
        x = tf.nn.experimental.stateless_dropout(
            tf.tanh(x - batch_mean), dropout, gantrain.data.seed()
        )
        return x @ v1.get_variable("last", initializer=start[inputs:].T)

    return network


KINDS = [sequential, unbuilt, functional, Subclassed, closure, get_variable]
OPTIMIZERS = {
    "keras_adam": lambda: keras.optimizers.Adam(0.01),
    "keras_sgd": lambda: keras.optimizers.SGD(0.05, momentum=0.5),
    "v1_adam": lambda: v1.train.AdamOptimizer(0.01),
}
SCHEDULES = {
    "sequential": gantrain.get_sequential_train_hooks(),
    "joint": gantrain.get_joint_train_hooks(),
    "joint_1_3": gantrain.get_joint_train_hooks(gantrain.GANTrainSteps(1, 3)),
}


def inputs(batch=8):
    real, labels = gantrain.data.batches((DATA, LABELS), batch, seed=0)
    return real, labels, gantrain.data.noise([batch, 2], seed=1)


def plain(kind, dropout=0.0):
    generator, discriminator = kind(2, 3, dropout), kind(3, 1, dropout)

    def build():
        real, _, noise = inputs()
        model = gantrain.gan_model(generator, discriminator, real, noise)
        return model, gantrain.gan_loss(
            model, losses.modified_generator_loss, losses.modified_discriminator_loss
        )

    return build


def acgan(kind, dropout=0.0):
    generator, discriminator = kind(4, 3, dropout), kind(3, 3, dropout)

    def build():
        real, labels, noise = inputs()
        model = gantrain.acgan_model(
            lambda pair: generator(tf.concat(pair, 1)),
            lambda x, _: tf.split(discriminator(x), [1, 2], 1),
            real,
            [noise, labels],
            labels,
        )
        return model, gantrain.gan_loss(
            model, aux_cond_generator_weight=1.0, aux_cond_discriminator_weight=1.0
        )

    return build


def infogan(kind, dropout=0.0):
    import tensorflow_probability as tfp

    generator, discriminator = kind(3, 3, dropout), kind(3, 2, dropout)

    def heads(x, _):
        logits, mean = tf.split(discriminator(x), 2, 1)
        return logits, [tfp.distributions.Normal(mean, 1.0)]

    def build():
        real, _, noise = inputs()
        code = gantrain.data.noise([8, 1], seed=2, distribution="uniform")
        model = gantrain.infogan_model(
            lambda z: generator(tf.concat(z, 1)), heads, real, [noise], [code]
        )
        return model, gantrain.gan_loss(model, mutual_information_penalty_weight=1.0)

    return build


def cyclegan(kind, dropout=0.0, **loss_options):
    generators = kind(3, 3, dropout), kind(3, 3, dropout)
    discriminators = kind(3, 1, dropout), kind(3, 1, dropout)

    def build():
        other = gantrain.data.batches(-DATA, 8, seed=5)
        model = gantrain.cyclegan_model(generators, discriminators, inputs()[0], other)
        return model, gantrain.cyclegan_loss(model, **loss_options)

    return build


def stargan(kind, dropout=0.0):
    generator, discriminator = kind(5, 3, dropout), kind(3, 3, dropout)

    def build():
        model = gantrain.stargan_model(
            lambda x, targets: generator(tf.concat([x, targets], 1)),
            lambda x, domains: tf.split(discriminator(x), [1, domains], 1),
            *inputs()[:2],
        )
        return model, gantrain.stargan_loss(model)

    return build


class _Lines:
    """A source that is read example by example."""

    def __len__(self):
        return len(DATA)

    def __getitem__(self, index):
        return DATA[index]


def _jittered(example, seed):
    return example + np.random.RandomState(seed).normal(0, 0.1, 3).astype(np.float32)


def new_method(kind, dropout=0.0):
    """Losses with weights, state and terms, a fixed network, and inputs that are read ahead."""
    generator, discriminator = kind(2, 3, dropout), kind(3, 1, dropout)
    mean = keras.Variable(0.5, trainable=False, name="running_mean")
    head, fixed = sequential(3, 2), sequential(3, 2, dropout)
    fixed.set_weights([np.linspace(0.5, 1, w.size).reshape(w.shape) for w in fixed.get_weights()])
    fixed.trainable = False

    def stretch(model):
        with tf.GradientTape() as tape:
            tape.watch(model.generator_inputs)
            made = model.generator_fn(model.generator_inputs)
            total = tf.reduce_sum(made * gantrain.data.noise(made.shape, seed=9))
        lengths = tf.norm(tape.gradient(total, model.generator_inputs), axis=1)
        mean.assign(mean + 0.1 * (tf.reduce_mean(lengths) - mean))
        return losses.term("stretch", tf.reduce_mean((lengths - mean) ** 2))

    def generator_loss(model):
        gap = fixed(model.generated_data) - head(model.real_data)
        penalty = losses.lazy(losses.owning(stretch, mean), 2)(model)
        return losses.modified_generator_loss(model) + tf.reduce_mean(gap**2) + 0.1 * penalty

    def discriminator_loss(model):
        spread = losses.term("spread", tf.reduce_mean(head(model.real_data) ** 2))
        return losses.modified_discriminator_loss(model) + spread

    def build():
        real = gantrain.data.batches(_Lines(), 8, seed=0, fn=_jittered, threads=2)
        model = gantrain.gan_model(generator, discriminator, real, inputs()[2])
        owning = losses.owning(discriminator_loss, head)
        return model, gantrain.gan_loss(model, generator_loss, owning)

    return build


FAMILIES = [plain, acgan, infogan, cyclegan, stargan]


@contextlib.contextmanager
def session():
    with v1.Session() as opened:
        opened.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        opened.run(v1.tables_initializer())
        yield opened


def values(opened, part=""):
    """The value of each global variable with `part` in its name."""
    return opened.run({v.op.name: v for v in v1.global_variables() if part in v.op.name})


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


class Final(v1.train.SessionRunHook):
    """Keeps the last value of every variable."""

    def end(self, opened):
        self.values = values(opened)


def train(ops, steps, logdir=None, hooks=(), schedule=SCHEDULES["sequential"], **options):
    """Trains to a step, and returns all variables."""
    final = Final()
    quiet = {} if logdir else {"save_checkpoint_secs": None}
    gantrain.gan_train(
        ops,
        logdir,
        schedule,
        hooks=[gantrain.hooks.StopAtStepHook(last_step=steps), *hooks, final],
        **{"save_summaries_steps": None, **quiet, **options},
    )
    return final.values


def train_ops(model, loss, optimizer="keras_adam", **options):
    make = OPTIMIZERS[optimizer]
    return gantrain.gan_train_ops(model, loss, make(), make(), **options)


def run(build, steps, *args, optimizer="keras_adam", **options):
    """Trains in a graph of its own."""
    with tf.Graph().as_default():
        return train(train_ops(*build(), optimizer), steps, *args, **options)


def linear(*weights, trainable=True):
    """A dense layer without a bias, from `len(weights)` inputs to one output."""
    model = keras.Sequential([keras.Input([len(weights)]), layers.Dense(1, use_bias=False)])
    model.set_weights([np.array(weights, np.float32)[:, None]])
    model.trainable = trainable
    return model


def chart_texts(report):
    """The titles, ticks and legend of a report's charts, which matplotlib notes in comments."""
    (picture,) = re.findall(r'svg\+xml;base64,([^"]*)', report.read_text("utf-8"))
    return set(re.findall("<!-- (.*) -->", base64.b64decode(picture).decode()))
