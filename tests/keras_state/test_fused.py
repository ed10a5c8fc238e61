"""The fused kernels, mixed precision and XLA, against plain Keras in float32."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses, networks
from tests import zoo


def penalized(outputs, x, gradient):
    """A loss that needs first and second derivatives."""
    return tf.reduce_mean(tf.sin(outputs)) + tf.reduce_mean(gradient(tf.sin(outputs), x) ** 2)


@pytest.mark.parametrize(
    ("shape", "options", "slope", "fused"),
    [
        ((6, 3), {}, 0.2, True),
        ((1, 3), {}, 0.2, True),
        ((6, 5, 3), {"center": False, "momentum": 0.5}, 0.0, True),
        ((2, 4, 5, 3), {"scale": False, "epsilon": 0.1}, 1.5, True),
        ((2, 2, 4, 5, 3), {}, -0.5, True),
        ((6, 5, 3), {"axis": 1}, 0.2, False),
        ((6, 3), {"trainable": False}, 0.2, False),
    ],
)
def test_batch_norm_and_leaky_relu_match_eager_keras(shape, options, slope, fused):
    data = np.random.RandomState(0).normal(1, 2, shape).astype(np.float32)

    def make():
        keras.utils.set_random_seed(0)
        norm = layers.BatchNormalization(beta_initializer="ones", **options)
        leaky = layers.Lambda(lambda x: tf.nn.leaky_relu(x, slope))
        return keras.Sequential([keras.Input(shape[1:]), layers.Dense(3), norm, leaky])

    ours, theirs = make(), make()
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder_with_default(data, [None, *shape[1:]])
        loss = penalized(gantrain.network(ours, "Net")(x), x, lambda y, x: tf.gradients(y, x)[0])
        op = gantrain.create_train_op(loss, keras.optimizers.SGD(1.0))
        assert any(op.type == "FusedBatchNormV3" for op in graph.get_operations()) == fused
        with zoo.session() as session:
            value = session.run(op)
            gantrain.sync(session)

    x = tf.constant(data)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        expected = penalized(theirs(x, training=True), x, tape.gradient)
    variables = theirs.trainable_variables
    keras.optimizers.SGD(1.0).apply(tape.gradient(expected, variables), variables)
    assert value == pytest.approx(float(expected), rel=1e-5)
    for our, their in zip(ours.weights, theirs.weights, strict=True):
        np.testing.assert_allclose(our.numpy(), their.numpy(), atol=2e-5, err_msg=our.path)


def first_step(dtype=None, xla=False):
    """How one step with three penalties moves each player's weights."""
    keras.utils.set_random_seed(0)
    players = [
        make((16, 16, 1), width=4, dtype=dtype)
        for make in (networks.generator, networks.discriminator)
    ]

    def flat(model):
        return np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])

    def optimizer():
        sgd = keras.optimizers.SGD(1.0)
        return keras.optimizers.LossScaleOptimizer(sgd, 256.0) if dtype == "mixed_float16" else sgd

    def discriminator_loss(model):
        lazy = losses.lazy(lambda m: losses.r1_penalty(m) + losses.r2_penalty(m), every=4)
        return losses.modified_discriminator_loss(model) + 10 * lazy(model)

    before = [flat(model) for model in players]
    with tf.Graph().as_default() as graph:
        real = gantrain.data.noise([16, 16, 16, 1], seed=0, distribution="uniform")
        noise = gantrain.data.noise([16, 64], seed=1)
        with tf.xla.experimental.jit_scope() if xla else contextlib.nullcontext():
            model = gantrain.gan_model(*players, real, noise)
            loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
        # Outside the scope, because XLA would draw other points between the samples.
        total = loss.discriminator_loss + losses.wasserstein_gradient_penalty(model)
        loss = loss._replace(discriminator_loss=total)
        assert any("_XlaCompile" in op.node_def.attr for op in graph.get_operations()) == xla
        ops = gantrain.gan_train_ops(model, loss, optimizer(), optimizer())
        zoo.train(ops, 1, None, [], gantrain.get_joint_train_hooks())
    return [flat(model) - start for model, start in zip(players, before, strict=True)]


@pytest.fixture(scope="module")
def in_float32():
    return first_step()


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"dtype": "mixed_bfloat16"}, 0.2), ({"dtype": "mixed_float16"}, 0.05), ({"xla": True}, 1e-3)],
)
def test_a_step_with_penalties_is_close_to_that_in_float32(options, tolerance, in_float32):
    for step, expected in zip(first_step(**options), in_float32, strict=True):
        assert np.linalg.norm(step - expected) < tolerance * np.linalg.norm(expected)
