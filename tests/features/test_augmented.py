import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import losses
from gantrain.features import AdaptiveAugment, augment, augmented
from tests.features import helpers
from tests.features.helpers import evaluate, normal, session, v1


def probability():
    (variable,) = (v for v in v1.global_variables() if v.op.name.endswith("probability"))
    return variable


def fixed_logits(logits):
    """A discriminator that can train, although its outputs stay at `logits`."""

    def discriminator(data, _):
        score = v1.get_variable("w", []) * tf.reduce_mean(data)
        return tf.constant(logits) + (score - tf.stop_gradient(score))

    return discriminator


@pytest.mark.parametrize("make", [lambda: augment, lambda: AdaptiveAugment(initial_probability=1)])
def test_changes_differ_on_each_pass_and_step_and_watching_draws_none(graph, make):
    images, seen = tf.constant(normal(4, 8, 8, 1)), []

    def discriminator(data, _):
        seen.append(data)
        return v1.get_variable("w", []) * tf.reduce_mean(data, [1, 2])

    def generator(_):
        return images * v1.get_variable("one", initializer=1.0)

    model = gantrain.gan_model(generator, augmented(discriminator, make()), images, images)
    ops = helpers.train_ops(model, gradient_penalty_weight=1.0)
    with session() as opened:
        first = opened.run(seen)
        np.testing.assert_array_equal(opened.run(seen), first)
        opened.run(ops.discriminator_train_op)
        batches = [opened.run(images), *first, *opened.run(seen)]
    assert len({batch.tobytes() for batch in batches}) == 7


def test_a_penalty_goes_through_the_augmentation(graph):
    summing = augmented(lambda x, _: tf.reduce_sum(x, [1, 2]), lambda x: augment(x, ["cutout"]))
    ones = tf.ones([4, 8, 8, 1])
    outputs = []

    def discriminator(data, inputs):
        outputs.append(summing(data, inputs))
        return outputs[-1]

    penalty = losses.r1_penalty(gantrain.gan_model(tf.identity, discriminator, ones, ones))
    value, pixels_kept = evaluate([penalty, outputs[-1]])
    assert value == pixels_kept.mean() < 64


@pytest.mark.parametrize("make", [lambda: augment, lambda: AdaptiveAugment(initial_probability=1)])
def test_a_network_that_is_not_training_sees_plain_data(graph, make):
    images = normal(4, 8, 8, 1)
    judge = gantrain.network(augmented(keras.layers.Identity(), make()), "D", training=False)
    np.testing.assert_array_equal(evaluate(judge(tf.constant(images), None)), images)


@pytest.mark.parametrize(
    ("logits", "options", "expected"),
    [
        ([1.0, 2.0, 3.0, 4.0], {}, [0.9, 1.0]),
        ([9.0, 9.0, 9.0, -1.0], {}, [0.1, 0.0]),
        ([9.0, 9.0, 9.0, -1.0], {"target": 0.4}, [0.9, 1.0]),
        ([1.0, 2.0, 3.0, 4.0], {"trainable": False}, [0.5, 0.5]),
    ],
)
def test_the_probability_follows_the_sign_of_real_logits(graph, logits, options, expected):
    adaptive = AdaptiveAugment(["cutout"], ramp_examples=10, initial_probability=0.5, **options)
    discriminator = augmented(fixed_logits(logits), adaptive)
    model = helpers.image_model(helpers.image_generator(), discriminator)
    ops = helpers.train_ops(model, discriminator_loss_fn=gantrain.losses.minimax_discriminator_loss)
    with session() as opened:
        for value in expected:
            opened.run(ops.discriminator_train_op)
            opened.run(ops.generator_train_op)
            assert opened.run(probability()) == pytest.approx(value)


def test_it_reads_the_first_head_on_real_data(graph):
    def two_heads(data, _):
        return tf.reduce_mean(data, [1, 2]), -tf.ones([4, 2])

    adaptive, ones = AdaptiveAugment(ramp_examples=100), tf.ones([4, 8, 8, 1])
    gantrain.acgan_model(tf.negative, augmented(two_heads, adaptive), ones, ones, tf.eye(4, 2))
    with session() as opened:
        opened.run(v1.get_collection(v1.GraphKeys.UPDATE_OPS))
        assert opened.run(probability()) == pytest.approx(0.04)


def test_an_augmented_discriminator_can_be_restored_by_itself(tmp_path):
    generator, discriminator = helpers.image_generator(), helpers.image_discriminator()
    adaptive = AdaptiveAugment(["cutout"], target=-1, ramp_examples=100)
    judge = augmented(discriminator, adaptive)
    helpers.train(lambda: helpers.train_ops(helpers.image_model(generator, judge)), tmp_path, 3)
    assert adaptive.probability.numpy() > 0
    restored = helpers.image_discriminator()
    gantrain.restore(tmp_path, discriminator=restored)
    np.testing.assert_equal(restored.get_weights(), discriminator.get_weights())


def test_adaptive_augment_survives_saving(tmp_path):
    adaptive = AdaptiveAugment(["color"], target=0.5, ramp_examples=7)
    adaptive.probability.assign(0.25)
    keras.Sequential([keras.Input([4, 4, 1]), adaptive]).save(tmp_path / "a.keras")
    (loaded,) = keras.saving.load_model(tmp_path / "a.keras").layers
    assert loaded.get_config() == adaptive.get_config()
    assert loaded.probability.numpy() == 0.25


@pytest.mark.parametrize(
    "options",
    [{"target": 2}, {"ramp_examples": 0}, {"initial_probability": -1}, {"transforms": augment}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        AdaptiveAugment(**options)
