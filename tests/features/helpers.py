"""Small GANs and numerical tools for the features' tests."""

import contextlib

import keras
import numpy as np
import tensorflow as tf
from hypothesis import settings

import gantrain

v1 = tf.compat.v1
quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def normal(*shape, seed=0, dtype="float32"):
    return np.random.RandomState(seed).normal(size=shape).astype(dtype)


def top_singular_value(kernel):
    kernel = np.asarray(kernel, np.float64)
    return np.linalg.norm(kernel.reshape(-1, kernel.shape[-1]), 2)


def slopes(fn, x, step=1e-6):
    """The gradient of the scalar NumPy function `fn` at `x`, by central differences."""
    x = np.asarray(x, np.float64)
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(fn(x + d) - fn(x - d)) / (2 * step) for d in nudges], x.shape)


def assert_matches(fn, formula, x, atol=1e-4):
    """Checks the value and gradient of a TensorFlow function against a NumPy one."""
    tensor = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        value = fn(tensor)
        weights = normal(value.shape.num_elements(), seed=99).reshape(value.shape)
        total = tf.reduce_sum(value * weights)
    np.testing.assert_allclose(value, formula(x.astype(np.float64)), atol=atol)
    expected = slopes(lambda x: np.sum(formula(x) * weights), x)
    gradient = tf.convert_to_tensor(tape.gradient(total, tensor))
    np.testing.assert_allclose(gradient, expected, atol=atol)


@contextlib.contextmanager
def session(config=None):
    with v1.Session(config=config) as opened:
        opened.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        yield opened


def evaluate(fetches):
    with session() as opened:
        return opened.run(fetches)


def variable_shapes():
    return {variable.op.name: variable.shape.as_list() for variable in v1.global_variables()}


def image_generator():
    layers = [keras.Input([3]), keras.layers.Dense(64), keras.layers.Reshape([8, 8, 1])]
    return keras.Sequential(layers)


def image_discriminator(wrap=lambda layer: layer):
    dense = [wrap(keras.layers.Dense(4, "tanh")), wrap(keras.layers.Dense(1))]
    return keras.Sequential([keras.Input([8, 8, 1]), keras.layers.Flatten(), *dense])


def image_model(generator, discriminator):
    real = gantrain.data.batches(normal(16, 8, 8, 1), 4, seed=0)
    return gantrain.gan_model(generator, discriminator, real, gantrain.data.noise([4, 3], seed=0))


def train_ops(model, **options):
    loss = gantrain.gan_loss(model, **options)
    optimizers = [v1.train.GradientDescentOptimizer(0.05) for _ in range(2)]
    return gantrain.gan_train_ops(model, loss, *optimizers)


def train(build_ops, logdir, last_step, **options):
    """Trains in a new graph, and returns the checkpoint's values by name."""
    with tf.Graph().as_default():
        v1.set_random_seed(0)
        stop = gantrain.hooks.StopAtStepHook(last_step=last_step)
        gantrain.gan_train(build_ops(), str(logdir), hooks=[stop], **options)
    reader = tf.train.load_checkpoint(str(logdir))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
