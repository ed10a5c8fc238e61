"""A step that is not finite says where, and can be replayed."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo

POINTS = np.float32([[3.0], [2.0], [-1.0], [5.0]])


def fail(logdir, loss_fn, generator=None, points=POINTS):
    with tf.Graph().as_default():
        dataset = tf.data.Dataset.from_tensor_slices(points).batch(1, drop_remainder=True)
        inputs = {"noise": tf.random.uniform([1, 1]), "point": gantrain.data.from_dataset(dataset)}
        generator = generator or zoo.linear(1)
        model = gantrain.gan_model(
            lambda x: generator(x["noise"]), zoo.linear(1), inputs["point"], inputs
        )
        ops = zoo.train_ops(model, gantrain.gan_loss(model, discriminator_loss_fn=loss_fn))
        with pytest.raises(tf.errors.InvalidArgumentError) as raised:
            zoo.train(ops, 9, logdir, schedule=zoo.SCHEDULES["joint"])
    return raised.value.message


def with_a_logarithm(model):
    fine = losses.term("fine", tf.reduce_mean(model.discriminator_gen_outputs))
    root = losses.term("log µ", tf.reduce_mean(tf.math.log(model.discriminator_real_outputs)))
    return losses.term("total", fine + root)


@pytest.mark.parametrize("loss_fn", [with_a_logarithm, losses.lazy(with_a_logarithm, 2)])
def test_the_first_term_is_named_and_the_step_can_be_replayed(tmp_path, loss_fn):
    assert fail(tmp_path, loss_fn).startswith(
        "The discriminator loss is not finite at global step 2. The step was not applied. The "
        "first value that is not finite is the term 'log µ'."
    )
    kept, critic = np.load(tmp_path / "not_finite_2" / "inputs.npz"), zoo.linear(9)
    assert sorted(kept) == ["generator_inputs/noise", "generator_inputs/point", "real_data"]
    assert kept["real_data"] == -1
    assert gantrain.restore(tmp_path / "not_finite_2", discriminator=critic) == 2
    assert 0.9 < critic.get_weights()[0] < 1
    model = gantrain.gan_model(
        zoo.linear(1), critic, kept["real_data"], kept["generator_inputs/noise"]
    )
    assert np.isnan(loss_fn(model))


def test_a_gradient_is_named_by_its_variable_in_the_graph_and_in_keras():
    message = fail(None, lambda m: tf.reduce_mean(tf.sqrt(0 * m.discriminator_real_outputs)))
    assert message.startswith(
        "The discriminator gradient or layer state is not finite at global step 0."
    )
    assert "is the gradient of Discriminator/0/0_kernel (sequential" in message


def test_bad_data_and_bad_weights_are_named(tmp_path):
    message = fail(tmp_path, losses.wasserstein_discriminator_loss, points=POINTS * np.inf)
    assert "step's generator_inputs/point or real_data, so check the data" in message
    spoilt = keras.Sequential(
        [keras.Input([1]), layers.Dense(1, bias_initializer=keras.initializers.Constant(np.nan))]
    )
    assert "is the variable Generator/0/1_bias" in fail(None, with_a_logarithm, spoilt)


def test_a_folder_of_the_users_is_not_used_for_the_failed_step(graph, tmp_path):
    (own := tmp_path / "not_finite_0" / "inputs.npz").parent.mkdir()
    own.write_text("mine")
    noise = gantrain.data.noise([2, 1], seed=0)
    model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), noise, noise)
    loss = gantrain.gan_loss(model, lambda m: tf.reduce_mean(m.generated_data) / 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="files that are not gantrain's"):
        zoo.train(zoo.train_ops(model, loss), 1, tmp_path)
    assert own.read_text() == "mine"
