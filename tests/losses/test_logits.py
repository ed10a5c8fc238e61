"""Which of a discriminator's outputs the losses, the penalties and ADA take as logits."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import features, losses
from tests import zoo

X = np.float32([[-30], [0.5], [2]])


def values(discriminator, *loss_fns, family=gantrain.gan_model):
    with tf.Graph().as_default():
        model = family(zoo.linear(-1), discriminator, tf.constant(X), tf.constant(X))
        tensors = [loss_fn(model) for loss_fn in loss_fns]
        with zoo.session() as session:
            return session.run(tensors)


def critic(*last):
    return keras.Sequential([zoo.linear(3), *last])


OF_LOGITS = [
    losses.modified_generator_loss,
    losses.minimax_discriminator_loss,
    losses.wasserstein_hinge_discriminator_loss,
    losses.relativistic_generator_loss,
    losses.r1_penalty,
]


@pytest.mark.parametrize("after", [[], [layers.Reshape([1, 1])]])
def test_a_final_sigmoid_is_looked_behind(after):
    found = values(critic(layers.Activation("sigmoid"), *after), *OF_LOGITS)
    assert found[0] == pytest.approx(np.logaddexp(0, 3 * X).mean())
    assert found == pytest.approx(values(critic(), *OF_LOGITS))


@pytest.mark.parametrize(
    "shaped",
    [
        lambda x: tf.sigmoid(x)[:, 0],
        lambda x: tf.reduce_mean(tf.concat([tf.sigmoid(x)] * 2, 1), 1),
        lambda x: tf.clip_by_value(tf.sigmoid(x), 1e-6, 1),
        tf.function(tf.sigmoid),
    ],
)
def test_so_is_one_that_is_sliced_pooled_clipped_or_traced(shaped):
    (found,) = values(lambda x, _: shaped(x / 10), losses.modified_generator_loss)
    assert found == pytest.approx(np.logaddexp(0, X / 10).mean())


def test_eagerly_too():
    model = gantrain.gan_model(zoo.linear(-1), critic(layers.Activation("sigmoid")), X, X)
    assert [float(fn(model)) for fn in OF_LOGITS] == pytest.approx(values(critic(), *OF_LOGITS))


def test_least_squares_takes_probabilities_as_they_are():
    (found,) = values(critic(layers.Activation("sigmoid")), losses.least_squares_generator_loss)
    assert found == pytest.approx(np.mean((1 / (1 + np.exp(3 * X)) - 1) ** 2) / 2)


def test_a_softmax_is_looked_behind_for_classes_and_refused_for_the_source():
    def acgan(*args):
        return gantrain.acgan_model(*args, tf.constant([[1.0, 0]] * 3))

    def heads(x, _):
        return x, tf.nn.softmax(tf.concat([x, -x], 1))

    (found,) = values(heads, losses.acgan_generator_loss, family=acgan)
    assert found == pytest.approx(np.logaddexp(0, 2 * X).mean())
    with pytest.raises(ValueError, match="ends in a softmax"):
        values(critic(layers.Dense(2, "softmax")), losses.modified_generator_loss)


def wide(x, columns):
    return tf.tile(x, [1, columns])


@pytest.mark.parametrize(
    ("outputs", "squared"),
    [
        (lambda x: [x, wide(x, 4)[..., None]], (1 + 16) / 2),  # Two critics, of other scales.
        (lambda x: [[x], [2 * x]], (1 + 4) / 2),
        (lambda x: [5 * x, -5 * x], 25),
        (lambda x: [2 * x, wide(x, 4)[:, None]], 4),  # Logits, and a feature map.
        (lambda x: (2 * x, wide(x, 4)), 4),  # Logits, and class logits.
    ],
)
def test_a_penalty_sees_every_critic_and_nothing_else(outputs, squared):
    assert values(lambda x, _: outputs(x), losses.r1_penalty) == [squared]


@pytest.mark.parametrize(
    "outputs",
    [lambda x: (x, 2 * x), lambda x: [wide(x, 4), wide(x, 2)], lambda x: [wide(x, 4), x]],
)
def test_outputs_that_may_or_may_not_be_logits_are_refused(outputs):
    with pytest.raises(TypeError, match="unclear which of those are logits"):
        values(lambda x, _: outputs(x), losses.r1_penalty)


def test_a_familys_class_logits_are_known():
    def acgan(*args):
        return gantrain.acgan_model(*args, tf.ones([3, 2]))

    assert values(lambda x, _: [wide(x, 2)] * 2, losses.r1_penalty, family=acgan) == [4]


@pytest.mark.parametrize(
    ("name", "real", "generated", "rises"),
    [
        ("modified", 0.2, 5.0, True),
        ("least_squares", 0.2, -5.0, False),
        ("least_squares", 0.7, 5.0, True),
        ("wasserstein", -3.0, -4.0, True),
        ("relativistic", 3.0, 4.0, False),
        ("paired_relativistic", -3.0, -4.0, True),
    ],
)
def test_ada_follows_the_boundary_of_the_loss(name, real, generated, rises, graph):
    adaptive = features.AdaptiveAugment(
        [lambda x, _: x], ramp_examples=8, initial_probability=0.5, target=0.0
    )
    judge = features.augmented(lambda x, _: tf.reduce_mean(x, [1, 2]), adaptive)
    model = gantrain.gan_model(
        tf.identity, judge, tf.fill([2, 8, 8, 1], real), tf.fill([2, 8, 8, 1], generated)
    )
    getattr(losses, f"{name}_discriminator_loss")(model)
    with zoo.session() as session:
        session.run(tf.compat.v1.get_collection("update_ops"))
        (probability,) = zoo.values(session, "probability").values()
    assert probability == (0.75 if rises else 0.25)
