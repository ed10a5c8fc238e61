"""Whatever trains without a penalty trains with each one, lazy or not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo
from tests.zoo import v1

# Each penalty's value for a linear critic whose weights have the norm 3.
SLOPES = {
    losses.wasserstein_gradient_penalty: 4,
    losses.r1_penalty: 9,
    losses.r2_penalty: 9,
    losses.dragan_penalty: 4,
}


def dense(dtype, *weights):
    layer = layers.Dense(1, use_bias=False, dtype=dtype)
    layer.build([None, len(weights)])
    layer.set_weights([np.array(weights)[:, None]])
    return layer


def penalized_step(model, wanted=SLOPES):
    """Checks each penalty's value, and takes a step with them all."""
    penalties = [*SLOPES, losses.lecam_regularizer]
    values = [penalty(model) for penalty in SLOPES]
    values += [losses.lazy(penalty, 2)(model) / 2 for penalty in penalties]
    loss = gantrain.gan_loss(model, gradient_penalty_weight=1.0)
    op = gantrain.discriminator_train_op(
        model,
        loss._replace(discriminator_loss=sum(values, loss.discriminator_loss)),
        v1.train.GradientDescentOptimizer(0.01),
    )
    with zoo.session() as session:
        np.testing.assert_allclose(session.run(values[:-1]), [*wanted.values()] * 2, rtol=0.02)
        before = zoo.values(session, "Discriminator")
        session.run(op)
        assert zoo.changed(before, zoo.values(session)) == before.keys()


@pytest.mark.parametrize(
    ("data", "networks"),
    [
        ("float32", "float64"),
        ("float64", "float32"),
        ("float16", "mixed_float16"),
        ("bfloat16", "mixed_bfloat16"),
    ],
)
def test_every_float_type(graph, data, networks):
    real = tf.cast(gantrain.data.noise([4, 3], seed=0), data)
    generator, critic = layers.Dense(3, dtype=networks), dense(networks, 1, 2, 2)
    penalized_step(gantrain.gan_model(generator, critic, real, real))


@pytest.mark.parametrize(("real_nest", "made_nest"), [(tuple, list), (dict, dict)])
def test_nests_of_unlike_kinds_and_types(graph, real_nest, made_nest):
    def nest(kind, *parts):
        return dict(zip("abc", parts, strict=True)) if kind is dict else kind(parts)

    head, linear, labels = layers.Dense(2), dense("float32", 1, 2, 2), tf.range(4)

    def critic(data, _):
        first, second, _ = tf.nest.flatten(data)
        return linear(tf.concat([first, tf.cast(second, tf.float32)], 1))

    noise = gantrain.data.noise([4, 2], seed=0)
    real = nest(real_nest, noise, tf.ones([4, 1], tf.float64), labels)
    generator = lambda z: nest(made_nest, head(z), z[:, :1], labels)  # noqa: E731
    penalized_step(gantrain.gan_model(generator, critic, real, noise))


def test_a_list_of_like_outputs_all_count_as_logits(graph):
    first, second = dense("float32", 1, 2, 2), dense("float32", -2, -1, -2)  # Each has slope 3.
    real = gantrain.data.noise([4, 3], seed=0)
    penalized_step(
        gantrain.gan_model(layers.Dense(3), lambda x, _: [first(x), second(x)], real, real)
    )


def test_unlike_outputs_get_the_fix():
    linear, real = dense("float32", 1, 2, 2), zoo.DATA[:4]
    for outputs in (lambda x: [linear(x), x], lambda x: {"logits": linear(x), "features": x}):
        model = gantrain.gan_model(layers.Dense(3), lambda x, _, f=outputs: f(x), real, real)
        with pytest.raises(TypeError, match="returns several outputs"):
            gantrain.gan_loss(model)
    with pytest.raises(TypeError, match=r"pick them, as in `model._replace\(discriminator_fn="):
        losses.r1_penalty(model)
    picked = model._replace(discriminator_fn=lambda *x: model.discriminator_fn(*x)["logits"])
    assert losses.r1_penalty(picked) == 9


def test_a_short_last_batch_is_paired_as_far_as_it_goes(graph):
    real = gantrain.data.from_dataset(tf.data.Dataset.from_tensor_slices(zoo.DATA[:11]).batch(8))
    model = gantrain.gan_model(layers.Dense(3), layers.Dense(1), real, zoo.inputs()[2])
    pair = losses.paired_relativistic_generator_loss, losses.paired_relativistic_discriminator_loss
    ops = zoo.train_ops(model, gantrain.gan_loss(model, *pair, gradient_penalty_weight=1.0))
    assert zoo.train(ops, 9, schedule=zoo.SCHEDULES["joint"])["global_step"] == 2


def test_a_short_last_batch_that_a_network_cannot_take_gets_the_fix(graph):
    real = gantrain.data.from_dataset(tf.data.Dataset.from_tensor_slices(zoo.DATA[:11]).batch(8))
    critic = layers.Dense(1)
    model = gantrain.gan_model(
        layers.Dense(3), lambda *x: critic(tf.concat(x, 1)), real, zoo.inputs()[2]
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="drop_remainder=True"):
        zoo.train(zoo.train_ops(model, gantrain.gan_loss(model)), 9)


def test_a_layer_without_a_second_derivative_gets_the_fix(graph):
    parts = [
        layers.Reshape([3, 1, 1]),
        layers.UpSampling2D(interpolation="bicubic"),
        layers.Flatten(),
    ]
    critic = keras.Sequential([layers.Dense(3), *parts, layers.Dense(1)])
    real, _, noise = zoo.inputs()
    model = gantrain.gan_model(layers.Dense(3), critic, real, noise)
    with pytest.raises(
        ValueError, match=r"ResizeBicubicGrad.*second derivative.*Replace that layer"
    ):
        zoo.train_ops(model, gantrain.gan_loss(model, gradient_penalty_weight=1.0))


def test_lazy_leaves_nothing_of_its_branch_in_the_collections(graph):
    def penalty(model):
        value = losses.r1_penalty(model, add_summaries=True) + losses.lecam_regularizer(model)
        v1.add_to_collection("mine", value)
        return value

    real, _, noise = zoo.inputs()
    losses.lazy(penalty, 2)(gantrain.gan_model(layers.Dense(3), layers.Dense(1), real, noise))
    items = [item for key in graph.get_all_collection_keys() for item in graph.get_collection(key)]
    assert {getattr(item, "graph", graph) for item in items} == {graph}
    assert len(v1.get_collection(v1.GraphKeys.SUMMARIES)) == 1


def test_lecam_as_its_authors_ran_it():
    real, generated = np.float32([2, -1]), np.float32([-3, 4])
    assert losses.wargs.lecam_regularizer(real, generated, "D") == (4 + 1) / 2 + (9 + 16) / 2
    assert losses.wargs.lecam_regularizer(real, generated, "D", one_sided=True) == 4 / 2 + 9 / 2


def test_dragan_as_its_authors_ran_it():
    real, seen = np.random.RandomState(0).normal(0, 2, [2000, 50]).astype("float32"), []
    losses.wargs.dragan_penalty(real, None, lambda x, _: seen.append(x) or x, "D", uniform=True)
    steps = (seen[0].numpy() - real) / (0.5 * real.std())
    # A product of two uniform numbers has the mean 1/4. One of them is the same along each row.
    assert (steps.min(), steps.max(), steps.mean()) == pytest.approx((0, 1, 1 / 4), abs=0.01)
    assert steps.max(1).std() == pytest.approx(12**-0.5, abs=0.02)
