"""Losses with weights and state, and other Keras models in a loss."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo
from tests.zoo import v1

REAL = np.float32([[1.0], [3.0]])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def nothing(model):
    return 0 * tf.reduce_mean(model.discriminator_gen_outputs)


def train(generator_loss=nothing, discriminator_loss=nothing, steps=1, logdir=None):
    """Each player has the one weight 1, and plain SGD at the rate 0.1."""
    with tf.Graph().as_default():
        real = tf.constant(REAL)
        model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), real, real)
        loss = gantrain.gan_loss(model, generator_loss, discriminator_loss)
        sgd = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.1)
        return zoo.train(gantrain.gan_train_ops(model, loss, *sgd), steps, logdir)


def test_the_player_trains_the_weights_and_stores_the_state():
    scale, norm = keras.Variable(2.0), layers.BatchNormalization(momentum=0.5, epsilon=0.0)
    count = keras.Variable(0, dtype="int32", trainable=False)

    def loss(model):
        count.assign_add(1)
        return nothing(model) + scale**2 + tf.reduce_mean(norm(model.real_data))

    train(discriminator_loss=losses.owning(loss, scale, norm, count), steps=2)
    assert (scale.numpy(), count.numpy()) == (pytest.approx(2 * 0.8**2), 2)
    np.testing.assert_allclose([norm.beta[0], norm.moving_mean[0]], [-0.2, 1.5], rtol=1e-6)


def test_the_regularizers_of_owned_layers_count():
    head = layers.Dense(
        1,
        None,
        False,
        "ones",
        kernel_regularizer=keras.regularizers.L2(0.5),
        activity_regularizer=keras.regularizers.L1(0.25),
    )
    train(
        losses.owning(lambda model: nothing(model) + 0 * tf.reduce_sum(head(model.real_data)), head)
    )
    # The gradients are 2 * 0.5 * 1, and 0.25 times the mean of the data. Keras 3.13 takes its sum.
    probe = layers.Identity(activity_regularizer=keras.regularizers.L1(1.0))
    probe(np.ones([2, 1]))
    assert head.kernel.numpy() == pytest.approx(1 - 0.1 * (1 + 0.5 * float(probe.losses[0])))


@pytest.mark.parametrize("order", ["lazy outside", "lazy inside"])
def test_a_lazy_penalty_moves_its_state_only_when_it_is_computed(order):
    mean, weight = keras.Variable(0.0, trainable=False), keras.Variable(1.0)

    def penalty(model):
        mean.assign(mean + (tf.reduce_mean(model.real_data) - mean) / 2)
        return nothing(model) + weight * 1.0

    if order == "lazy outside":
        loss = losses.lazy(losses.owning(penalty, mean, weight), 3)
    else:
        loss = losses.owning(losses.lazy(penalty, 3), mean, weight)
    train(loss, steps=5)
    np.testing.assert_allclose([mean.numpy(), weight.numpy()], [1.5, 1 - 2 * 0.3], rtol=1e-6)


def test_variables_of_the_graph_can_be_owned(graph):
    gain, total = v1.get_variable("gain", initializer=2.0), v1.Variable(0.0, False, name="total")

    def loss(model):
        total.assign_add(tf.reduce_sum(model.real_data))
        return nothing(model) + gain**2

    model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), *[tf.constant(REAL)] * 2)
    both = gantrain.gan_loss(model, nothing, losses.lazy(losses.owning(loss, gain, total), 2))
    sgd = v1.train.GradientDescentOptimizer(0.1)
    final = zoo.train(gantrain.gan_train_ops(model, both, sgd, sgd), 3)
    assert (final["gain"], final["total"]) == (pytest.approx(2 * 0.6**2), 8)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_frozen_model_runs_fixed_and_passes_gradients():
    norm = layers.BatchNormalization(epsilon=0.0)
    parts = [keras.Input([1]), norm, layers.Dropout(0.9)]
    perceptual = keras.Sequential(parts)
    perceptual.trainable = False
    norm.set_weights([np.float32([x]) for x in (3, 0, 1, 4)])  # It gives 3 (x - 1) / 2.
    before = perceptual.get_weights()

    def loss(model):
        return tf.reduce_mean(perceptual(model.generated_data) - perceptual(model.real_data))

    final = train(loss)
    assert final["Generator/0/0_kernel"] == pytest.approx(1 - 0.1 * 1.5 * REAL.mean())
    np.testing.assert_equal(perceptual.get_weights(), before)


def test_one_player_owns_what_both_use():
    scale = keras.Variable(2.0)

    def loss(model):
        return scale * tf.reduce_mean(model.discriminator_gen_outputs)

    final = train(loss, losses.owning(loss, scale))
    moved = 1 - 0.1 * 2 * REAL.mean()  # The generator goes first.
    assert final["Generator/0/0_kernel"] == pytest.approx(moved)
    assert scale.numpy() == pytest.approx(2 - 0.1 * moved * REAL.mean())
    with pytest.raises(ValueError, match="Both players would change"):
        train(losses.owning(loss, scale), losses.owning(loss, scale))


def test_both_directions_of_a_cyclegan_add_their_gradients():
    scale, calls = keras.Variable(2.0), keras.Variable(0.0, trainable=False)

    def loss(model):
        calls.assign_add(1.0)
        return losses.least_squares_generator_loss(model) + scale**2

    build = zoo.cyclegan(
        lambda *_: layers.Dense(3), generator_loss_fn=losses.owning(loss, scale, calls)
    )
    zoo.run(build, 1, optimizer="keras_sgd")
    assert (scale.numpy(), calls.numpy()) == (pytest.approx(2 - 0.05 * 8), 1)


def test_replicas_average_the_new_state():
    mean = keras.Variable(0.0, trainable=False)
    generator, critic = zoo.linear(1), zoo.linear(1)

    def loss(model):
        mean.assign(tf.reduce_mean(model.real_data))
        return nothing(model)

    def build():
        real = gantrain.data.batches(np.float32([[1], [2], [4], [9]]), 2, seed=0)
        model = gantrain.gan_model(generator, critic, real, real)
        return model, gantrain.gan_loss(model, nothing, losses.owning(loss, mean))

    with tf.Graph().as_default():
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        sgd = v1.train.GradientDescentOptimizer(0.1)
        zoo.train(gantrain.distributed_train_ops(strategy, build, sgd, sgd), 1)
    assert mean.numpy() == 4


def test_a_loss_with_weights_may_join_a_run(tmp_path):
    train(steps=1, logdir=tmp_path)
    scale = keras.Variable(2.0)
    train(losses.owning(lambda model: nothing(model) + scale**2, scale), steps=2, logdir=tmp_path)
    assert scale.numpy() == pytest.approx(1.6)


def test_options_still_reach_an_owned_loss():
    summed = functools.partial(losses.wasserstein_generator_loss, reduction="weighted_sum")
    model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), REAL, REAL)
    for loss_fn, options in [(summed, {}), (summed.func, summed.keywords)]:
        assert gantrain.gan_loss(model, losses.owning(loss_fn), **options).generator_loss == -4


def test_all_that_a_loss_assigns_is_kept():
    total, metric = keras.Variable(0.0, trainable=False), keras.metrics.Sum()

    def counting(model):
        total.assign_add(2.0)
        metric.update_state(3.0)
        v1.get_variable("calls", initializer=0.0, trainable=False).assign_add(1.0)
        return nothing(model)

    assert train(counting, steps=3)["calls"] == 3
    assert (total.numpy(), metric.result().numpy()) == (6, 9)


def test_an_assignment_that_runs_anyway_is_not_made_twice():
    def counting(model):
        waited, listed = (v1.get_variable(n, initializer=0.0, trainable=False) for n in "ab")
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, listed.assign_add(1.0))
        return nothing(model) + waited.assign_add(1.0)

    with tf.Graph().as_default():
        model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), tf.ones([1, 1]), tf.ones([1, 1]))
        op = gantrain.create_train_op(
            gantrain.gan_loss(model, counting).generator_loss, v1.train.AdamOptimizer()
        )
        with zoo.session() as session:
            session.run(op)
            assert (zoo.values(session)["a"], zoo.values(session)["b"]) == (1, 1)


def test_assignments_that_cannot_be_kept_are_refused(graph):
    generator, mean = zoo.linear(1), keras.Variable(0.0, trainable=False)
    model = gantrain.gan_model(generator, zoo.linear(1), tf.ones([1, 1]), tf.ones([1, 1]))
    with pytest.raises(ValueError, match="belongs to the network in 'Generator'"):
        gantrain.gan_loss(model, lambda m: [generator.weights[0].assign([[2.0]]), nothing(m)][1])
    table = v1.get_variable("table", initializer=[0.0], trainable=False)
    with pytest.raises(ValueError, match="ResourceScatterUpdate, which nothing would run"):
        gantrain.gan_loss(model, lambda m: [v1.scatter_update(table, [0], [1.0]), nothing(m)][1])
    both = [lambda m: nothing(m) + mean.assign(1.0)] * 2
    with pytest.raises(ValueError, match="Both players would change"):
        zoo.train_ops(model, gantrain.gan_loss(model, *both))


def test_a_trainable_variable_that_nobody_trains_is_refused():
    head = zoo.linear(1)
    with pytest.raises(ValueError, match=r"'heat', which no train op trains.*losses\.owning"):
        train(lambda model: nothing(model) + v1.get_variable("heat", initializer=1.0))
    with pytest.raises(ValueError, match=r"kernel', which no train op.*trainable = False"):
        train(lambda model: tf.reduce_mean(head(model.generated_data)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.owning(layers.Dense(1), nothing), "loss function first"),
        (lambda: losses.owning(nothing, [layers.Dense(1)]), "one by one"),
        (lambda: losses.owning(nothing, tf.Variable(1.0)), "Use a keras.Variable"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(TypeError, match=message):
        train(make())


def test_the_anchors_of_a_lazy_lecam_regularizer_move_only_when_it_is_computed():
    still = functools.partial(losses.lecam_regularizer, decay=0.5)
    final = train(nothing, losses.lazy(lambda model: 0 * still(model), 3), steps=5)
    # Twice half way from 0 to the mean logit, 2.
    np.testing.assert_allclose(final["Discriminator/lecam_anchors"], [1.5, 1.5])
