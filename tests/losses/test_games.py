"""Gradients by weights, a model at other weights, several critics and a late start."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import losses

v1 = tf.compat.v1
REAL, NOISE = np.random.RandomState(0).randn(2, 4, 2).astype(np.float32)
MODES = pytest.mark.parametrize("in_graph", [False, True], ids=["eager", "graph"])


def value_of(compute, in_graph):
    with tf.Graph().as_default() if in_graph else contextlib.nullcontext():
        result = compute()
        if not in_graph:
            return tf.nest.map_structure(np.asarray, result)
        with v1.train.MonitoredSession() as session:
            return session.run(result)


def linear():
    """G(z) = 2z and D(x) = 3 * the sum of x."""
    generator, critic = (
        keras.Sequential([keras.Input([2]), keras.layers.Dense(n)]) for n in (2, 1)
    )
    generator.set_weights([2 * np.eye(2), np.zeros(2)])
    critic.set_weights([np.full([2, 1], 3), np.zeros(1)])
    return generator, critic


@pytest.mark.parametrize("own", [False, True], ids=["the tuple's", "the layer's"])
@pytest.mark.parametrize("how", ["eager", "tape", "tf.gradients"])
def test_a_loss_gets_the_gradient_by_weights(own, how):
    generator, critic = linear()

    def loss(model):
        kernel = critic.layers[0].kernel if own else model.discriminator_variables[0]
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(model.discriminator_fn(model.real_data, None))
        gradient = tf.gradients(total, kernel)[0] if "." in how else tape.gradient(total, kernel)
        return tf.reduce_sum(gradient**2)

    def compute():
        model = gantrain.gan_model(generator, critic, tf.constant(REAL), tf.constant(NOISE))
        return gantrain.gan_loss(model, discriminator_loss_fn=loss).discriminator_loss

    assert value_of(compute, how != "eager") == pytest.approx(np.sum(REAL.sum(0) ** 2))


@MODES
def test_model_at_computes_with_other_weights_and_assigns_nothing(in_graph):
    generator, critic = linear()

    def compute():
        model = gantrain.gan_model(generator, critic, tf.constant(REAL), tf.constant(NOISE))
        kernels = model.generator_variables[0], model.discriminator_variables[0]
        moved = gantrain.model_at(model, [(kernel, 5 * kernel) for kernel in kernels])
        with pytest.raises(ValueError, match="none of the model's"):
            gantrain.model_at(model, [(tf.Variable(1.0), 2.0)])
        again = model.discriminator_fn(model.generated_data, None)
        return moved.discriminator_gen_outputs, moved.discriminator_real_outputs, again

    expected = [150 * NOISE, 15 * REAL, 6 * NOISE]
    found = value_of(compute, in_graph)
    np.testing.assert_allclose(found, np.sum(expected, 2, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    "name", [x for x in losses.__all__ if x.endswith("ator_loss") and "acgan" not in x]
)
def test_a_loss_of_several_critics_is_the_mean_of_each_ones(name):
    critics = [lambda x, _: x[:, :1] ** 2, lambda x, _: tf.sin(x)[..., None]]

    def loss(critic):
        return getattr(losses, name)(gantrain.gan_model(tf.tanh, critic, REAL, NOISE))

    both = loss(lambda x, z: [critic(x, z) for critic in critics])
    assert both.numpy() == pytest.approx(np.mean([loss(critic) for critic in critics]), rel=1e-5)


@MODES
def test_layer_matching_is_the_mean_of_each_layers_l1(in_graph):
    def compute():
        model = gantrain.gan_model(*linear(), tf.constant(REAL), tf.constant(NOISE))
        return losses.layer_matching_loss(model, features_fn=lambda x, _: [x, x[:, :1] ** 2])

    layers = np.abs(REAL - 2 * NOISE), np.abs(REAL**2 - 4 * NOISE**2)[:, 0]
    assert value_of(compute, in_graph) == pytest.approx(np.mean([x.mean() for x in layers]))


def test_a_late_loss_moves_nothing_before_its_step_and_is_not_diagnosed_until_then(tmp_path):
    def train(logdir, late, steps):
        generator, critic = linear()
        with tf.Graph().as_default():
            model = gantrain.gan_model(generator, critic, tf.constant(REAL), tf.constant(NOISE))
            pair = losses.wasserstein_generator_loss, losses.wasserstein_discriminator_loss
            loss = gantrain.gan_loss(model, *(late(fn, 40) for fn in pair))
            decay = tf.reduce_sum(model.generator_variables[0] ** 2) / 10
            loss = loss._replace(generator_loss=loss.generator_loss + decay)
            ops = gantrain.gan_train_ops(model, loss, *map(keras.optimizers.SGD, [0.1, 0.1]))
            stop, joint = gantrain.hooks.StopAtStepHook(steps), gantrain.get_joint_train_hooks()
            gantrain.gan_train(ops, tmp_path / logdir, joint, hooks=[stop], save_summaries_steps=1)
        return generator.get_weights()[1], gantrain.debug.diagnose(tmp_path / logdir).findings

    bias, findings = train("a", losses.starting_at, 40)
    assert (bias.any(), findings) == (False, ())
    np.testing.assert_allclose(train("a", losses.starting_at, 1)[0], 0.1 * 3, rtol=1e-5)
    _, misled = train("b", lambda fn, _: lambda model: 0 * fn(model), 40)
    assert "discriminator" in {finding.player for finding in misled}


@pytest.mark.parametrize("adam", [keras.optimizers.Adam, tf.compat.v1.train.AdamOptimizer])
def test_adams_first_step_on_a_late_loss_is_as_long_as_its_rate(adam, tmp_path):
    generator, critic = linear()
    before = critic.get_weights()[0]
    with tf.Graph().as_default():
        model = gantrain.gan_model(generator, critic, tf.constant(REAL), tf.constant(NOISE))
        pair = losses.wasserstein_generator_loss, losses.wasserstein_discriminator_loss
        loss = gantrain.gan_loss(model, *(losses.starting_at(fn, 200) for fn in pair))
        ops = gantrain.gan_train_ops(model, loss, adam(0.0), adam(0.01))
        gantrain.gan_train(ops, tmp_path, hooks=[gantrain.hooks.StopAtStepHook(201)])
    np.testing.assert_allclose(np.abs(critic.get_weights()[0] - before), 0.01, rtol=1e-3)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((losses.relativistic_discriminator_loss, losses.relativistic_generator_loss), "first"),
        ((losses.modified_generator_loss, losses.least_squares_generator_loss), "first"),
        (
            (
                lambda model: losses.modified_discriminator_loss(model),
                lambda model: losses.modified_generator_loss(model),
            ),
            "first",
        ),
        ((losses.modified_generator_loss, lambda real, fake: fake - real), "only the model"),
    ],
)
def test_losses_in_the_wrong_place_are_refused(pair, message):
    with tf.Graph().as_default():
        model = gantrain.gan_model(*linear(), tf.constant(REAL), tf.constant(NOISE))
        with pytest.raises((ValueError, TypeError), match=message):
            gantrain.gan_loss(model, *pair)
