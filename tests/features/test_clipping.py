import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import features
from tests.features import helpers
from tests.features.helpers import session, v1

START = np.float32([[4, 5], [1.1, 0.8], [1, 1]])
OPTIMIZERS = [lambda: v1.train.GradientDescentOptimizer(1.0), lambda: keras.optimizers.SGD(1.0)]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    ("axes", "limit", "expected"),
    [
        ([], 0.15, [[0.15, 0.15], [0.1, -0.15], [0, 0]]),
        ([1], 1.0, [[0.6, 0.8], [0.1, -0.2], [0, 0]]),
        ([0, 1], 1.0, (START - 1) / np.linalg.norm(START - 1)),
        ([1], 0.0, np.zeros([3, 2])),
    ],
)
def test_the_limit_applies_after_the_update(graph, optimizer, axes, limit, expected):
    clipped, free = (v1.get_variable(name, initializer=START) for name in ("clipped", "free"))
    idle = v1.get_variable("idle", initializer=START)
    clipping = features.VariableClippingOptimizer(optimizer(), {clipped: axes, idle: []}, limit)
    step = v1.train.get_or_create_global_step()
    train_op = clipping.minimize(tf.reduce_sum(clipped + free), step, [clipped, free])
    with session() as opened:
        opened.run(train_op)
        np.testing.assert_allclose(opened.run(clipped), expected, atol=1e-6)
        np.testing.assert_array_equal(opened.run([free, idle]), [START - 1, START])
        assert opened.run(step) == 1


@pytest.mark.parametrize("by_model", [True, False])
def test_a_keras_critic_is_clamped_and_the_generator_is_not(by_model):
    generator, critic = helpers.image_generator(), helpers.image_discriminator()
    adam = keras.optimizers.Adam(0.1)
    with tf.Graph().as_default():
        model = helpers.image_model(generator, critic)
        if by_model:
            clipping = features.clip_discriminator_weights(adam, model, 0.01)
        else:
            clipping = features.clip_variables(adam, critic.weights, 0.01)
        ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), OPTIMIZERS[1](), clipping)
        with session() as opened:
            opened.run([ops.generator_train_op, ops.discriminator_train_op])
            gantrain.sync(opened)
    assert max(np.abs(w).max() for w in critic.get_weights()) == np.float32(0.01)
    assert np.abs(generator.get_weights()[0]).max() > 0.1
    assert adam.iterations.numpy() == 1


def test_both_of_a_cyclegans_critics_are_clamped(graph):
    def scaled(x, _=None):
        return x * v1.get_variable("w", initializer=2.0)

    model = gantrain.cyclegan_model(scaled, scaled, tf.ones([2, 1]), -tf.ones([2, 1]))
    clipping = features.clip_discriminator_weights(v1.train.AdamOptimizer(), model, 0.5)
    train_op = gantrain.discriminator_train_op(model, gantrain.cyclegan_loss(model), clipping)
    with session() as opened:
        opened.run(train_op)
        assert opened.run([side.discriminator_variables for side in model[:2]]) == [[0.5], [0.5]]


def test_sparse_gradients_and_slots(graph):
    table = v1.get_variable("table", initializer=START)
    momentum = v1.train.MomentumOptimizer(1.0, 0.9)
    clipping = features.clip_variables(momentum, [table], 1.0)
    train_op = clipping.minimize(tf.reduce_sum(tf.gather(table, [2])))
    assert clipping.get_slot_names() == ["momentum"]
    assert clipping.variables() == [clipping.get_slot(table, "momentum")] == momentum.variables()
    with session() as opened:
        opened.run(train_op)
        np.testing.assert_allclose(opened.run(table), [[1, 1], [1, 0.8], [0, 0]])


def test_bad_input():
    sgd, stranger = OPTIMIZERS[0](), helpers.image_discriminator()
    with pytest.raises(ValueError, match=r"`weight_clip`.*at least 0, not -1"):
        features.clip_variables(sgd, [], -1)
    with pytest.raises(TypeError, match="`optimizer` must be"):
        features.clip_variables("sgd", [], 1)
    clipping = features.clip_variables(sgd, stranger.weights, 1)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="no network in this graph"):
        clipping.minimize(v1.get_variable("w", []) * 2)
