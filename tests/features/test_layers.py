import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import gantrain
from gantrain import features, losses
from gantrain.features import ConditionalBatchNorm, MinibatchStdDev, ProjectionHead, SpectralNorm
from tests.features import helpers
from tests.features.helpers import assert_matches, normal, quick, session, top_singular_value

CONDITION = normal(4, 3, seed=1)


def randomized(layer, *shapes):
    layer.build(shapes)
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(normal(*weight.shape, seed=seed + 5))
    return layer, [weight.numpy() for weight in layer.trainable_weights]


def test_conditional_batch_norm_value_and_gradients():
    x = normal(4, 2, 2)
    layer, (gamma, beta) = randomized(ConditionalBatchNorm(epsilon=0.1), x.shape, (4, 3))

    def formula(x, c):
        normalized = (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 0.1)
        return (1 + c @ gamma)[:, None] * normalized + (c @ beta)[:, None]

    assert_matches(
        lambda x: layer([x, CONDITION], training=True), lambda x: formula(x, CONDITION), x
    )
    assert_matches(lambda c: layer([x, c], training=True), lambda c: formula(x, c), CONDITION)


def test_conditional_batch_norm_starts_as_batch_norm_and_keeps_statistics():
    x, labels = normal(4, 2) + 3, np.eye(4, dtype=np.int32)
    layer, plain = ConditionalBatchNorm(momentum=0.5), layers.BatchNormalization(momentum=0.5)
    for training in (True, False):
        expected = plain(x, training=training)
        np.testing.assert_allclose(layer([x, labels], training=training), expected, atol=1e-6)


@pytest.mark.parametrize("spectral_norm", [False, True])
def test_projection_head_value_and_gradients(spectral_norm):
    h = normal(4, 5)
    layer, (w, b, v) = randomized(ProjectionHead(spectral_norm=spectral_norm), h.shape, (4, 3))
    if spectral_norm:
        w, v = w / top_singular_value(w), v / top_singular_value(v)

    def formula(h, c):
        return h @ w + b + np.einsum("bk,kd,bd->b", c, v, h)[:, None]

    assert_matches(lambda h: layer([h, CONDITION]), lambda h: formula(h, CONDITION), h)
    assert_matches(lambda c: layer([h, c]), lambda c: formula(h, c), CONDITION)


@quick
@given(
    st.integers(1, 9),
    st.lists(st.integers(1, 2), min_size=1, max_size=3),
    st.sampled_from([2, 4, None]),
)
def test_minibatch_std_dev_value_and_gradient(batch, sides, group_size):
    groups = max(batch // (group_size or batch), 1)

    def formula(x):
        spreads = [np.sqrt(x[i % groups :: groups].var(0) + 1e-8).mean() for i in range(batch)]
        channel = np.stack([np.full([*sides[:-1], 1], spread) for spread in spreads])
        return np.concatenate([x, channel], axis=-1)

    assert_matches(MinibatchStdDev(group_size), formula, normal(batch, *sides))


def test_a_collapsed_batch_has_no_spread_and_a_finite_gradient():
    x = tf.ones([4, 3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        spread = MinibatchStdDev()(x)[:, -1]
    np.testing.assert_allclose(spread, 1e-4)
    np.testing.assert_array_equal(tape.gradient(spread, x), np.zeros([4, 3]))


# Each maps `[batch, 8, 8, 1]` images and their `[batch, 3]` conditions to something.
USES = {
    "SpectralNorm": lambda x, c: SpectralNorm(layers.Conv2D(2, 3))(x),
    "ConditionalBatchNorm": lambda x, c: ConditionalBatchNorm(momentum=0.5, epsilon=0.1)([x, c]),
    "ProjectionHead": lambda x, c: ProjectionHead(spectral_norm=True)([layers.Flatten()(x), c]),
    "MinibatchStdDev": lambda x, c: MinibatchStdDev(2)(x),
}


def critic(name):
    x, c = keras.Input([8, 8, 1]), keras.Input([3])
    hidden = layers.Activation("tanh")(USES[name](x, c))
    # Keras 3.13 refuses an input that leads nowhere.
    both = layers.Concatenate()([layers.Flatten()(hidden), c])
    return keras.Model([x, c], layers.Dense(1, use_bias=False)(both))


def test_every_layer_is_in_the_table():
    public = {name: getattr(features, name) for name in features.__all__}
    found = {k for k, v in public.items() if isinstance(v, type) and issubclass(v, keras.Layer)}
    assert found == {*USES, "AdaptiveAugment"}


@pytest.mark.parametrize("name", USES)
def test_it_survives_saving(name, policy, tmp_path):
    model, inputs = critic(name), [normal(4, 8, 8, 1), CONDITION]
    for weight in model.trainable_weights:
        weight.assign(normal(*weight.shape) / 8)
    model(inputs, training=True)
    model.save(tmp_path / "critic.keras")
    loaded = keras.saving.load_model(tmp_path / "critic.keras")
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    assert {weight.dtype for weight in loaded.weights} == {"float32"}
    assert loaded(inputs).dtype == policy.compute_dtype
    np.testing.assert_array_equal(loaded(inputs), model(inputs))


@pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
@pytest.mark.parametrize("name", USES)
def test_it_trains_under_the_penalties(name, policy):
    network = critic(name)
    before = network.get_weights()
    with tf.Graph().as_default():
        judge = features.augmented(lambda x, c: network([x, c]))
        model = helpers.image_model(helpers.image_generator(), judge)
        lazy = losses.lazy(losses.r1_penalty, every=2)  # This one is inside a branch.
        train_op = gantrain.create_train_op(
            lazy(model) + losses.wasserstein_gradient_penalty(model),
            helpers.v1.train.GradientDescentOptimizer(0.01),
            variables_to_train=model.discriminator_variables,
        )
        with session() as opened:
            assert opened.run(train_op) > 0
            gantrain.sync(opened)
    for weight, old in zip(network.weights, before, strict=True):
        assert np.isfinite(weight.numpy()).all()
        assert (weight.numpy() != old).any(), weight.path


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ConditionalBatchNorm()(normal(2, 3)), r"on a pair, `\[x, condition\]`"),
        (lambda: ConditionalBatchNorm()([normal(2, 3), np.arange(2)]), "one_hot"),
        (lambda: ProjectionHead()([normal(2, 3), np.ones([2, 1], int)]), "one_hot"),
        (lambda: ConditionalBatchNorm(momentum=2), "`momentum`"),
        (lambda: ProjectionHead()([normal(2, 3, 3), normal(2, 3)]), "Pool or flatten"),
        (lambda: MinibatchStdDev(1), "`group_size`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
