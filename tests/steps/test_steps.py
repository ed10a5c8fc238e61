"""The four steps on a plain GAN: what each returns, and the mistakes that each names."""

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

SGD = keras.optimizers.SGD
pytestmark = pytest.mark.usefixtures("graph")


def model_of(generator=None, discriminator=None, **options):
    real, _, noise = zoo.inputs()
    return gantrain.gan_model(
        generator or zoo.sequential(2, 3),
        discriminator or zoo.sequential(3, 1),
        real,
        noise,
        **options,
    )


def evaluate(fetches, feeds=None):
    with zoo.session() as session:
        return session.run(fetches, feeds)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_both_passes_share_weights_but_not_batch_statistics(kind):
    model = model_of(kind(2, 3), kind(3, 1))
    again = model.discriminator_fn(model.real_data, model.generator_inputs)
    logits = model.discriminator_real_outputs, model.discriminator_gen_outputs, again
    with zoo.session() as session:
        real, (first, *_) = session.run([model.real_data, logits])
        for value in session.run(logits, {model.generated_data: real}):
            np.testing.assert_allclose(value, first, atol=1e-6)
        one, other = (session.run(logits[0], {model.generated_data: real * k}) for k in (1, 9))
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("scopes", [("G", "G2"), ("G2", "G"), ("G", "G_1"), ("a.c", "abc")])
@pytest.mark.parametrize("kind", [zoo.sequential, zoo.get_variable])
def test_alike_scopes_do_not_mix(scopes, kind):
    model = model_of(
        kind(2, 3), kind(3, 1), generator_scope=scopes[0], discriminator_scope=scopes[1]
    )
    op = gantrain.generator_train_op(model, gantrain.gan_loss(model), SGD())
    with zoo.session() as session:
        before = zoo.values(session)
        session.run(op)
        moved = zoo.changed(before, zoo.values(session))
    assert {name.split("/")[0] for name in moved} == {scopes[0], "counters", "optimizers"}
    assert any(name.endswith("mean") for name in moved)


def test_inputs_and_data_may_be_nests():
    generator, critic = zoo.sequential(4, 3), zoo.sequential(5, 1)
    real, labels, noise = zoo.inputs()
    model = gantrain.gan_model(
        lambda z: {"x": generator(tf.concat([z["noise"], z["labels"]], 1)), "y": z["labels"]},
        lambda data, _: critic(tf.concat([data["x"], data["y"]], 1)),
        {"x": real, "y": labels},
        {"noise": noise, "labels": labels},
    )
    with pytest.warns(UserWarning, match="batch norm"):
        loss = gantrain.gan_loss(model, gradient_penalty_weight=1.0)
    assert zoo.train(zoo.train_ops(model, loss), 2)["global_step"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"discriminator": lambda x, _: layers.Dense(1)(x)}, "made a new Keras layer"),
        (lambda: {"discriminator": lambda x, _: zoo.sequential(3, 1)(x)}, "made a new Keras layer"),
        (
            lambda: {"generator": zoo.sequential(2, 4)},
            r"shape \(8, 4\), but `real_data` has \(8, 3\)",
        ),
        (lambda: {"generator_scope": "N", "discriminator_scope": "N"}, "scope of its own"),
    ],
)
def test_model_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model_of(**options())


def test_a_layer_cannot_belong_to_both_players():
    shared, generator, critic = layers.Dense(3), zoo.sequential(2, 3), zoo.sequential(3, 1)
    with pytest.raises(ValueError, match="two owners"):
        model_of(lambda z: shared(generator(z)), lambda x, _: critic(shared(x)))


def test_unscaled_pixels_are_refused():
    real = gantrain.data.batches(np.zeros([4, 3], np.uint8), 8, seed=0)
    with pytest.raises(ValueError, match="`real_data` is uint8"):
        gantrain.gan_model(zoo.sequential(2, 3), zoo.sequential(3, 1), real, zoo.inputs()[2])


@pytest.mark.parametrize("eager", [False, True])
def test_fixed_noise_gives_a_loss_but_is_not_trained_on(eager):
    with tf.__internal__.eager_context.eager_mode():
        noise = tf.ones([8, 1]) if eager else np.ones([8, 1], np.float32)
    model = gantrain.gan_model(zoo.linear(2), zoo.linear(3), tf.ones([8, 1]), noise)
    loss = gantrain.gan_loss(model)
    with zoo.session() as session:
        assert session.run(loss.generator_loss) == -6
    with pytest.raises(ValueError, match=r"`generator_inputs` .* same values.*tf\.constant"):
        zoo.train(zoo.train_ops(model, loss), 1)


def test_a_second_model_in_the_same_scopes_shares_the_weights():
    networks = zoo.get_variable(2, 3), zoo.get_variable(3, 1)
    real, _, noise = zoo.inputs()
    first, second = (gantrain.gan_model(*networks, real, noise) for _ in range(2))
    other = gantrain.gan_model(*networks, real, noise, "G2", "D2")
    for field in "generator_variables", "discriminator_variables":
        ours, again, others = ([v.name for v in getattr(m, field)] for m in (first, second, other))
        assert len(ours) == 2
        assert ours == again
        assert set(ours).isdisjoint(others)


def test_a_keras_model_that_is_called_straight_in_the_graph_gets_the_way_on():
    generator = zoo.sequential(2, 3)
    model = model_of(generator)
    with pytest.raises(RuntimeError, match=r"model\.generator_fn.*gantrain\.network"):
        generator(model.generator_inputs)


def test_each_player_gets_its_own_regularizers():
    def network(weight, scale):
        initializer = keras.initializers.Constant(weight)
        return layers.Dense(
            1, None, False, initializer, kernel_regularizer=keras.regularizers.L2(scale)
        )

    def critic(x, _):
        return x * v1.get_variable("w", initializer=3.0, regularizer=lambda w: 10 * w)

    model = gantrain.gan_model(network(2, 0.5), critic, tf.ones([1, 1]), tf.ones([1, 1]))
    loss = gantrain.gan_loss(model, gradient_penalty_weight=2.0)
    np.testing.assert_allclose(evaluate(loss), [-6 + 2, 6 - 3 + 30 + 2 * 4])


def test_options_reach_only_the_losses_that_take_them():
    model, seen = model_of(), []

    def takes_one(model, reduction=None):
        seen.append(reduction)
        return losses.relativistic_generator_loss(model)

    fixed = functools.partial(takes_one, reduction="mine")
    gantrain.gan_loss(
        model, takes_one, losses.relativistic_discriminator_loss, reduction="weighted_sum"
    )
    gantrain.gan_loss(model, fixed, lambda m: takes_one(m))
    assert seen == ["weighted_sum", "mine", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient_penalty_weight": -1.0}, "`gradient_penalty_weight` must not be negative"),
        ({"aux_cond_generator_weight": 1.0}, "`aux_cond_generator_weight` needs a model with"),
        ({"mutual_information_penalty_weight": 1.0}, "not a GANModel"),
        ({"generator_loss_fn": losses.wargs.modified_generator_loss}, "must take the model"),
        ({"generator_loss_fn": lambda model: None}, "returned None"),
        ({"generator_loss_fn": losses.acgan_generator_loss}, "does not hold"),
    ],
)
def test_loss_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gantrain.gan_loss(model_of(), **options)


def test_a_weight_may_be_a_tensor_or_a_schedule():
    model = gantrain.gan_model(zoo.linear(1), zoo.linear(3), tf.ones([2, 1]), tf.ones([2, 1]))
    weight = v1.placeholder(tf.float32, [])
    fed = gantrain.gan_loss(model, gradient_penalty_weight=weight).discriminator_loss
    assert evaluate(fed, {weight: 0.5}) == pytest.approx(2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must not be negative"):
        evaluate(fed, {weight: -0.5})
    schedule = keras.optimizers.schedules.CosineDecayRestarts(1.0, 2, t_mul=1.0)
    scheduled = gantrain.gan_loss(model, gradient_penalty_weight=schedule).discriminator_loss
    count = v1.train.get_global_step().assign_add(1)
    with zoo.session() as session:
        values = [(session.run(scheduled), session.run(count))[0] for _ in range(4)]
    np.testing.assert_allclose(values, [4, 2, 4, 2], rtol=1e-5)


def test_train_op_mistakes():
    model = model_of()
    loss, one = gantrain.gan_loss(model), SGD()
    with pytest.raises(ValueError, match="optimizer object of its own"):
        gantrain.gan_train_ops(model, loss, one, one)
    with pytest.raises(ValueError, match="generator loss must be a scalar"):
        zoo.train_ops(model, gantrain.gan_loss(model, reduction="none"))
    with pytest.raises(ValueError, match="generator loss depends on none"):
        zoo.train_ops(
            model, loss._replace(generator_loss=tf.reduce_sum(model.discriminator_real_outputs))
        )
    with pytest.raises(TypeError, match=r"Unknown options \['check_numeric'\]"):
        zoo.train_ops(model, loss, check_numeric=False)
    with pytest.raises(TypeError, match="must be a GANLoss"):
        zoo.train_ops(model, loss.generator_loss)


def test_a_wholly_frozen_player_is_refused():
    model = model_of(discriminator=zoo.linear(1, 2, 3, trainable=False))
    with pytest.raises(ValueError, match="discriminator loss has no variables"):
        zoo.train_ops(model, gantrain.gan_loss(model))


def test_update_ops_go_by_the_scope_that_they_were_made_in():
    model = model_of()
    counts = [v1.get_variable(name, initializer=0, trainable=False) for name in "gdx"]
    for count, scope in zip(
        counts, [model.generator_scope, model.discriminator_scope, "Other"], strict=True
    ):
        with v1.variable_scope(scope):
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, count.assign_add(1))
    loss = gantrain.gan_loss(model)
    with pytest.raises(ValueError, match=r"neither player: \['Other/"):
        zoo.train_ops(model, loss)
    ops = zoo.train_ops(model, loss, check_for_unused_update_ops=False)
    final = zoo.train(ops, 2, schedule=gantrain.get_sequential_train_hooks((1, 3)))
    assert [final[name] for name in "gdx"] == [2, 6, 0]


def test_a_third_player_has_its_own_op():
    model, encoder = model_of(), gantrain.network(zoo.sequential(3, 2), "Encoder")
    error = tf.reduce_mean((encoder(model.generated_data) - model.generator_inputs) ** 2)
    ops = zoo.train_ops(model, gantrain.gan_loss(model))
    third = gantrain.create_train_op(error, SGD(), None, encoder.update_ops, encoder.variables)
    with zoo.session() as session:
        start = zoo.values(session, "Encoder/")
        session.run(ops[:2])
        assert not zoo.changed(start, zoo.values(session))
        session.run(third)
        assert {"Encoder/0/0_kernel", "Encoder/0/4_moving_mean"} <= zoo.changed(
            start, zoo.values(session)
        )


def test_a_network_that_joins_a_player_brings_its_state():
    model, encoder = model_of(), gantrain.network(zoo.sequential(3, 2), "Encoder")
    error = tf.reduce_mean(encoder(model.generated_data) ** 2)
    model = model._replace(generator_variables=model.generator_variables + encoder.variables)
    loss = gantrain.gan_loss(model, lambda _: error)
    assert np.any(zoo.train(zoo.train_ops(model, loss), 1)["Encoder/0/4_moving_mean"])


def test_tuples_built_by_hand():
    g, d = v1.get_variable("g", initializer=1.0), v1.get_variable("d", initializer=2.0)
    model = gantrain.GANModel(*[None] * 11)._replace(
        generator_variables=[g],
        discriminator_variables=[d],
        discriminator_gen_outputs=g * d,
        discriminator_real_outputs=3 * d,
    )
    ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), SGD(1.0), SGD(1.0))
    final = zoo.train(ops, 1)
    assert (final["g"], final["d"]) == (1 + 2, 2 - (3 - 3))


@pytest.mark.parametrize("sgd", [SGD, v1.train.GradientDescentOptimizer])
def test_a_learning_rate_can_follow_the_global_step(sgd):
    model = gantrain.gan_model(zoo.linear(0), zoo.linear(0), tf.ones([1, 1]), tf.ones([1, 1]))
    rate = gantrain.follow_global_step(keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5))
    ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), SGD(), sgd(rate))
    final = zoo.train(ops, 3, schedule=gantrain.get_sequential_train_hooks((0, 5)))
    assert final["Discriminator/0/0_kernel"] == 5 * (1 + 0.5 + 0.25)


def test_a_network_that_its_players_loss_never_reaches_is_refused():
    model, encoder = model_of(), gantrain.network(zoo.sequential(3, 2), "Encoder")
    encoder(model.real_data)
    model = model._replace(generator_variables=model.generator_variables + encoder.variables)
    with pytest.raises(ValueError, match="reaches no variable of 'Encoder'"):
        zoo.train_ops(model, gantrain.gan_loss(model))
