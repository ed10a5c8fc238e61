"""What each family adds to the plain GAN. `test_promises` has what they all share."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special, stats

import gantrain
from tests import zoo

pytestmark = [
    pytest.mark.usefixtures("graph"),
    pytest.mark.filterwarnings("ignore:The discriminator has batch norm"),
]


def evaluate(*fetches):
    with zoo.session() as session:
        return session.run(fetches)


def tensors_of(model):
    return {name: value for name, value in model._asdict().items() if tf.is_tensor(value)}


def cross_entropy(labels, logits):
    return -(labels * special.log_softmax(logits, 1)).sum(1).mean()


def wasserstein(m):
    generated = m["discriminator_gen_outputs"].mean()
    return np.array([-generated, generated - m["discriminator_real_outputs"].mean()])


def test_acgan_adds_the_class_losses():
    model, loss = zoo.acgan(zoo.sequential)()
    m, loss = evaluate(tensors_of(model), loss)
    real, generated = (
        cross_entropy(m["one_hot_labels"], m[f"discriminator_{side}_classification_logits"])
        for side in ("real", "gen")
    )
    np.testing.assert_allclose(
        loss, wasserstein(m) + np.array([generated, real + generated]), rtol=1e-5
    )


def test_infogan_adds_the_information_term_to_both():
    model, loss = zoo.infogan(zoo.sequential)()
    assert model.generator_inputs[1:] == model.structured_generator_inputs
    assert model.discriminator_fn(model.real_data, model.generator_inputs).shape == (8, 1)
    m, loss, code, mean = evaluate(
        tensors_of(model), loss, model.generator_inputs[1], model.predicted_distributions[0].loc
    )
    np.testing.assert_allclose(
        loss, wasserstein(m) - stats.norm(mean).logpdf(code).mean(), rtol=1e-5
    )


@pytest.mark.parametrize("family", [zoo.plain, zoo.acgan, zoo.infogan])
def test_a_pool_affects_the_discriminator_only(family):
    model, _ = family(zoo.sequential)()
    lengths = []

    def pool(values):
        lengths.append(len(values))
        return values[0], model.real_data, *values[2:]

    plain, pooled = evaluate(
        gantrain.gan_loss(model), gantrain.gan_loss(model, tensor_pool_fn=pool)
    )
    assert pooled == (plain.generator_loss, pytest.approx(0, abs=1e-6))
    assert lengths == [3 if family is zoo.infogan else 2]


def test_cyclegan_in_closed_form():
    generators, critics = (zoo.linear(2), zoo.linear(3)), (zoo.linear(5), zoo.linear(7))
    model = gantrain.cyclegan_model(
        generators, critics, tf.constant([[1.0]]), tf.constant([[10.0]])
    )
    loss = gantrain.cyclegan_loss(model)
    ops = gantrain.gan_train_ops(model, loss, keras.optimizers.SGD(1.0), keras.optimizers.SGD(1.0))
    cycle = 10 * (5 + 50) / 2
    expected = [[9**2 / 2 + cycle, (49**2 + 10**2) / 2], [209**2 / 2 + cycle, (6**2 + 210**2) / 2]]
    assert evaluate(loss, model[2:]) == (tuple(map(tuple, expected)), ([[6]], [[60]]))
    assert len(ops.generator_train_op) == len(ops.discriminator_train_op) == 2
    final = zoo.train(ops, 1, schedule=zoo.SCHEDULES["joint"])
    # Both gradients come from the weights before either update.
    assert final["ModelX2Y/Generator/0/0_kernel"] == 2 - (9 * 5 + 10 * 3 * 11 / 2)
    assert final["ModelY2X/Generator/0/0_kernel"] == 3 - (209 * 70 + 10 * 2 * 11 / 2)
    assert final["optimizers/0/0_iteration"] == 1


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(x)])
def test_cyclegan_refuses_one_model_for_both_directions(wrap):
    x = tf.ones([1, 1])
    with pytest.raises(ValueError, match=r"share"):
        gantrain.cyclegan_model(wrap(zoo.linear(1)), (zoo.linear(1), zoo.linear(1)), x, x)


def test_stargan_with_bare_keras_models():
    data, targets = keras.Input([3]), keras.Input([2])
    dense = layers.Dense(3, kernel_regularizer=keras.regularizers.L2(1.0))
    generator = keras.Model([data, targets], dense(layers.concatenate([data, targets])))
    source = layers.Dense(1, kernel_initializer=keras.initializers.Constant(np.sqrt(3)))
    critic = keras.Model(data, [source(data), layers.Dense(2)(data)])
    model = gantrain.stargan_model(generator, critic, *zoo.inputs()[:2])
    m, loss, (kernel, _) = evaluate(
        tensors_of(model), gantrain.stargan_loss(model), model.generator_variables
    )

    data, labels, targets = (
        m["input_data"],
        m["input_data_domain_label"],
        m["generated_data_domain_target"],
    )
    generated = np.hstack([data, targets]) @ kernel
    error = np.abs(np.hstack([generated, labels]) @ kernel - data).mean()
    real_score, score = (np.sqrt(3) * x.sum(1).mean() for x in (data, generated))
    expected = [
        -score
        + 10 * error
        + cross_entropy(targets, m["discriminator_generated_data_domain_predication"])
        + (kernel**2).sum(),
        score
        - real_score
        + 10 * 4
        + cross_entropy(labels, m["discriminator_input_data_domain_predication"]),
    ]
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_stargan_targets_are_uniform_and_one_hot():
    (targets,) = evaluate(gantrain.generate_stargan_random_domain_target(3000, 3))
    assert set(targets.sum(1)) == {1}
    assert stats.chisquare(targets.sum(0)).pvalue > 0.01


def test_a_discriminator_without_its_second_head_is_refused():
    real, labels, noise = zoo.inputs()
    with pytest.raises(ValueError, match=r"must return \(logits, class logits\)"):
        gantrain.acgan_model(zoo.sequential(2, 3), zoo.sequential(3, 1), real, noise, labels)


POINTS = [[1.0, 2.0], [3.0, -1.0], [0.0, 4.0]]
DOMAINS = [[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]


def doubling(x, *_):
    return tf.nest.flatten(x)[0] * zoo.v1.get_variable("g", initializer=2.0)


def summing(x, _):
    total = tf.reduce_sum(tf.nest.flatten(x)[0], 1, keepdims=True)
    return total * zoo.v1.get_variable("d", initializer=0.5), tf.fill([3, 2], 0.5)


def split(rows):
    return [tf.constant(rows[:1]), tf.constant(rows[1:])]


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: (split(POINTS), split(DOMAINS)),
        lambda: (tuple(split(POINTS)), tf.constant(DOMAINS)),
        lambda: (tf.constant(POINTS), split(DOMAINS)),
        lambda: ([POINTS[:1], POINTS[1:]], [DOMAINS[:1], DOMAINS[1:]]),
    ],
)
def test_stargan_joins_lists_of_batches(inputs):
    model = gantrain.stargan_model(doubling, summing, *inputs())
    data, labels = evaluate(model.input_data, model.input_data_domain_label)
    assert (data.tolist(), labels.tolist()) == (POINTS, DOMAINS)


def test_stargan_keeps_a_nest_of_parts_of_one_batch():
    parts = tf.constant(POINTS), tf.ones([3, 2])
    assert gantrain.stargan_model(doubling, summing, parts, tf.constant(DOMAINS))[0] == parts


def test_stargan_calls_a_users_losses_as_tfgan_does():
    model = gantrain.stargan_model(doubling, summing, split(POINTS), split(DOMAINS))
    losses = gantrain.losses
    loss = gantrain.stargan_loss(
        model,
        losses.stargan_generator_loss_wrapper(lambda x, **_: tf.reduce_sum(x)),
        losses.stargan_discriminator_loss_wrapper(lambda x, y, **_: tf.reduce_sum(x - 3 * y)),
        classification_loss_fn=lambda logits, onehot_labels: tf.reduce_sum(
            logits + 10 * onehot_labels
        ),
    )
    np.testing.assert_allclose(evaluate(*loss), [97.0, 11.357864], rtol=1e-6)
    first = gantrain.stargan_loss(
        model,
        gradient_penalty_weight=None,
        reconstruction_loss_weight=None,
        generator_loss_fn=lambda _: 0.0,
        classification_loss_fn=lambda logits, onehot_labels: logits[0, 0],
    )
    assert evaluate(first.generator_loss) == (0.5,)
    given = losses.stargan_gradient_penalty_wrapper(lambda **fields: fields)(model)
    assert (len(given), given["generator_inputs"]) == (5, 2)
    assert losses.stargan_generator_loss_wrapper(lambda input_data: input_data)(model) is model[0]


def test_a_list_of_numbers_is_one_tensor_of_labels():
    points = tf.constant(POINTS)
    model = gantrain.acgan_model(doubling, summing, points, points, [[1, 0.0]] * 3)
    assert model.one_hot_labels.shape == [3, 2]
