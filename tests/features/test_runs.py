"""Whole runs with the features that hold state or draw randomness."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import features, losses
from tests.features import helpers
from tests.features.helpers import v1


def generator(noise):
    getter = features.spectral_normalization_custom_getter()
    with v1.variable_scope("dense", custom_getter=getter):
        return tf.reshape(noise @ v1.get_variable("kernel", [3, 64]), [-1, 8, 8, 1])


def build(watched):
    """Watching adds summaries of the pool's output and of a further generator pass."""
    keras.utils.set_random_seed(0)
    adaptive = features.AdaptiveAugment(target=-0.9, ramp_examples=40)
    judge = features.augmented(helpers.image_discriminator(features.SpectralNorm), adaptive)
    model = helpers.image_model(generator, judge)
    pooled = gantrain.tensor_pool_adjusted_model(
        model, functools.partial(features.tensor_pool, pool_size=2)
    )
    if watched:
        v1.summary.histogram("pooled", pooled.generated_data)
        v1.summary.histogram("fixed", model.generator_fn(tf.ones([1, 3])))
    loss = gantrain.GANLoss(
        losses.modified_generator_loss(model), losses.modified_discriminator_loss(pooled)
    )
    return gantrain.gan_train_ops(model, loss, v1.train.AdamOptimizer(), v1.train.AdamOptimizer())


@pytest.mark.slow
def test_a_watched_and_resumed_run_is_the_same_run(tmp_path):
    plain = helpers.train(lambda: build(False), tmp_path / "a", 8, save_summaries_steps=None)
    for last_step in (5, 8):
        other = helpers.train(
            lambda: build(True), tmp_path / "b", last_step, save_summaries_steps=1
        )
    np.testing.assert_equal(other, plain)
    assert plain["pools/tensor_pool/count"] == 8
    assert 0.3 < plain["Discriminator/0/0_probability"] < 0.9


def test_each_replica_has_its_own_pool_and_the_probability_counts_both(graph):
    keras_generator, critic = helpers.image_generator(), helpers.image_discriminator()
    adaptive = features.AdaptiveAugment(["cutout"], target=0.5, ramp_examples=100)

    def replica():
        judge = features.augmented(lambda x, _: critic(x) + 100, adaptive)
        model = helpers.image_model(keras_generator, judge)
        return model, gantrain.gan_loss(model, tensor_pool_fn=features.tensor_pool)

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    optimizers = [v1.train.GradientDescentOptimizer(0.01) for _ in range(2)]
    ops = gantrain.distributed_train_ops(strategy, replica, *optimizers)
    state = {v.op.name: v for v in v1.global_variables() if v.shape == ()}
    with helpers.session(v1.ConfigProto(device_count={"CPU": 2})) as opened:
        opened.run(ops.discriminator_train_op)
        values = opened.run(state)
    assert values["pools/tensor_pool/count"] == values["pools/tensor_pool_1/count"] == 1
    assert values["Discriminator/0/0_probability"] == pytest.approx(0.08)
