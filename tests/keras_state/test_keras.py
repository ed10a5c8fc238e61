"""Keras models and optimizers in the graph, against what Keras itself does eagerly."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from tests import zoo
from tests.zoo import v1

X = zoo.DATA[:8]


def in_graph(model, x=X, **options):
    with tf.Graph().as_default():
        outputs = gantrain.network(model, "Net", **options)(tf.constant(x))
        with zoo.session() as session:
            return session.run(outputs)


def fit(model, optimizer, steps=4):
    with tf.Graph().as_default():
        loss = tf.reduce_mean(gantrain.network(model, "Net")(tf.constant(X)) ** 2)
        op = gantrain.create_train_op(loss + v1.losses.get_regularization_loss(), optimizer)
        with v1.train.MonitoredTrainingSession() as session:
            losses = [session.run(op) for _ in range(steps)]
            gantrain.sync(session)
    return losses


def fit_eagerly(model, optimizer, steps=4):
    losses = []
    optimizer.build(model.trainable_variables)
    for _ in range(steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X, training=True) ** 2) + sum(model.losses)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, model.trainable_variables))
        losses.append(float(loss))
    return losses


def regularized():
    keras.utils.set_random_seed(0)
    first = layers.Dense(
        4,
        use_bias=False,
        kernel_regularizer="l2",
        activity_regularizer="l1",
        kernel_constraint=keras.constraints.MaxNorm(0.5),
    )
    return keras.Sequential(
        [keras.Input([3]), first, layers.BatchNormalization(), layers.Dense(1, "tanh")]
    )


def _decaying(model):
    optimizer = keras.optimizers.AdamW(0.05, weight_decay=0.5)
    optimizer.exclude_from_weight_decay([model.weights[0]], var_names=["gamma"])
    return optimizer


@pytest.mark.parametrize(
    "make",
    [
        lambda _: keras.optimizers.Adam(0.05),
        lambda _: keras.optimizers.Adam(0.05, beta_1=0.0, beta_2=0.99, clipvalue=0.01),
        lambda _: keras.optimizers.Adam(0.05, amsgrad=True, global_clipnorm=0.1),
        lambda _: keras.optimizers.RMSprop(keras.optimizers.schedules.CosineDecay(0.05, 5)),
        lambda _: keras.optimizers.SGD(lambda: 0.05, momentum=0.9, nesterov=True),
        lambda _: keras.optimizers.SGD(0.05, gradient_accumulation_steps=2),
        lambda _: keras.optimizers.SGD(0.05, use_ema=True, ema_overwrite_frequency=2),
        lambda _: keras.optimizers.SGD(0.05, loss_scale_factor=8.0),
        lambda _: keras.optimizers.Nadam(0.05),
        lambda _: keras.optimizers.LossScaleOptimizer(
            keras.optimizers.Adam(0.05), dynamic_growth_steps=2
        ),
        _decaying,
    ],
)
def test_training_matches_eager_keras(make):
    ours, theirs = regularized(), regularized()
    our_optimizer, their_optimizer = make(ours), make(theirs)
    np.testing.assert_allclose(
        fit(ours, our_optimizer), fit_eagerly(theirs, their_optimizer), rtol=1e-4
    )
    pairs = zip(
        ours.weights + our_optimizer.variables,
        theirs.weights + their_optimizer.variables,
        strict=True,
    )
    for our, their in pairs:
        np.testing.assert_allclose(our.numpy(), their.numpy(), atol=1e-5, err_msg=our.path)


def test_an_optimizer_carries_its_state_into_the_next_graph():
    once, twice, optimizer = regularized(), regularized(), keras.optimizers.Adam(0.05)
    assert fit(twice, optimizer, 2) + fit(twice, optimizer, 2) == fit(
        once, keras.optimizers.Adam(0.05)
    )


def test_loss_scaling_changes_neither_the_update_nor_the_loss():
    plain, scaled = zoo.linear(1, 2, 3), zoo.linear(1, 2, 3)
    loss = fit(plain, keras.optimizers.SGD(0.01), 1)
    assert fit(scaled, keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01)), 1) == loss
    gradient = 2 * X.T @ (X @ [1, 2, 3]) / len(X)
    for model in (plain, scaled):
        np.testing.assert_allclose(model.weights[0][:, 0], [1, 2, 3] - 0.01 * gradient, rtol=1e-5)


def test_a_loss_scale_optimizer_skips_an_overflow_and_recovers():
    model = zoo.linear(1, 2, 3)
    optimizer = keras.optimizers.LossScaleOptimizer(
        keras.optimizers.SGD(0.01), initial_scale=2.0**127
    )
    losses = fit(model, optimizer, 12)
    assert losses[0] == losses[1] > losses[-1]
    assert 0 < optimizer.inner_optimizer.iterations.numpy() < 12


@pytest.mark.parametrize("kind", zoo.KINDS[:4])
def test_models_and_optimizers_made_inside_the_graph_work_eagerly_afterwards(kind):
    with tf.Graph().as_default():
        generator, optimizer = kind(2, 3, dropout=0.1), keras.optimizers.Adam()
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, kind(3, 1), real, noise)
        loss = gantrain.gan_loss(model)
        final = zoo.train(gantrain.gan_train_ops(model, loss, optimizer, keras.optimizers.SGD()), 2)
    assert {name.partition("/")[0] for name in final} == {
        *("Generator", "Discriminator", "optimizers", "counters", "hooks", "global_step")
    }
    np.testing.assert_array_equal(generator.weights[0], final["Generator/0/0_kernel"])
    np.testing.assert_array_equal(generator.weights[4], final["Generator/0/4_moving_mean"])
    assert generator(X[:5, :2], training=True).shape == (5, 3)
    assert optimizer.iterations.numpy() == 2


def test_a_model_loaded_inside_the_graph_has_its_saved_weights(tmp_path):
    saved = zoo.sequential(3, 2)
    saved.save(tmp_path / "model.keras")
    expected = saved(X).numpy()
    with tf.Graph().as_default():
        loaded = keras.models.load_model(tmp_path / "model.keras")
        outputs = gantrain.network(loaded, "Net", training=False)(tf.constant(X))
        with zoo.session() as session:
            np.testing.assert_allclose(session.run(outputs), expected, atol=1e-6)


class Compares(layers.Layer):
    def __init__(self):
        super().__init__()
        self.offsets = [tf.constant(10.0)]

    def call(self, x):
        x = tf.round(x)
        return tf.where(x == 1.0, self.offsets[0], x) + tf.cast(x != tf.abs(x), x.dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Compares()],
        lambda: [layers.Normalization(mean=1.0, variance=4.0)],
        lambda: [layers.Reshape([3, 1]), layers.LSTM(2)],
        lambda: [layers.Lambda(lambda x: tf.cast(x > 0, tf.int32)), layers.Embedding(2, 3)],
        lambda: [
            layers.Dense(2, dtype="mixed_bfloat16"),
            layers.BatchNormalization(dtype="mixed_bfloat16"),
        ],
        lambda: [layers.Reshape([3, 1]), layers.GroupNormalization(1), layers.Conv1D(2, 2)],
    ],
)
def test_layers_compute_what_they_do_eagerly(make):
    model = keras.Sequential(make())
    ours = np.float32(in_graph(model))
    np.testing.assert_allclose(ours, tf.cast(model(X, training=True), tf.float32), atol=1e-5)


def test_an_embedding_trains_with_sparse_gradients():
    def make(*table):
        rounded = layers.Lambda(lambda x: tf.cast(x > 0, tf.int32), output_shape=(3,))
        model = keras.Sequential([keras.Input([3]), rounded, *table])
        model.set_weights([np.linspace(-0.05, 0.05, 6).reshape(3, 2)])
        return model

    sparse = make(layers.Embedding(3, 2))
    dense = make(
        layers.Lambda(lambda x: tf.one_hot(tf.cast(x, "int32"), 3), (3, 3)),
        layers.Dense(2, use_bias=False),
    )
    adam = keras.optimizers.Adam
    np.testing.assert_allclose(fit(sparse, adam(0.01)), fit_eagerly(dense, adam(0.01)), rtol=1e-4)


def test_training_is_the_default_for_each_model_that_a_function_calls():
    fixed, live = layers.BatchNormalization(epsilon=0.0), layers.BatchNormalization(epsilon=0.0)
    first, second = in_graph(lambda x: (fixed(x, training=False), live(x)))
    np.testing.assert_allclose(first, X, atol=1e-6)
    np.testing.assert_allclose(second, (X - X.mean(0)) / X.std(0), atol=1e-5)


def test_state_runs_on_from_the_generated_pass_to_the_real_one(graph):
    norm = layers.BatchNormalization(momentum=0.5)
    model = gantrain.gan_model(zoo.linear(1), norm, tf.fill([4, 1], 8.0), tf.fill([4, 1], 4.0))
    with pytest.warns(UserWarning, match=f"batch norm \\({norm.name}\\)"):
        loss = gantrain.gan_loss(model, gradient_penalty_weight=1.0)
    op = gantrain.discriminator_train_op(model, loss, keras.optimizers.SGD(0.0))
    with zoo.session() as session:
        session.run(op)
        (mean,) = zoo.values(session, "moving_mean").values()
    assert mean == (0 / 2 + 4 / 2) / 2 + 8 / 2  # The penalty's pass adds nothing.


def test_keras_is_left_as_it_was_when_a_network_fails(replaced_methods):
    def fail(x):
        during.extend(replaced_methods())
        raise ZeroDivisionError

    during = []
    with pytest.raises(ZeroDivisionError):
        in_graph(layers.Lambda(fail, output_shape=[1]))
    assert (len(during), replaced_methods()) == (6, [])


class RawVariable(layers.Layer):
    def __init__(self):
        super().__init__()
        self.scale = tf.Variable(2.0)

    def call(self, x):
        return x * self.scale


class Traced(layers.Layer):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.layer.build([None, 3])

    @tf.function
    def call(self, x):
        return self.layer(x, training=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (RawVariable, "self.add_weight"),
        (lambda: Traced(layers.BatchNormalization()), "moving_mean.*inside a tf.function"),
        (lambda: Traced(layers.Dropout(0.5)), "seed.*inside a tf.function"),
    ],
)
def test_state_that_cannot_enter_the_graph_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        in_graph(make())


@pytest.mark.parametrize("layer", [layers.BatchNormalization, lambda: layers.Dropout(0.5)])
def test_a_model_called_straight_in_the_graph_is_refused(graph, layer):
    model = keras.Sequential([keras.Input([3]), layers.Dense(2), layer()])
    loss = tf.reduce_sum(model(tf.constant(X), training=True))
    with pytest.raises(ValueError, match=r"gantrain\.network"):
        gantrain.create_train_op(loss, v1.train.AdamOptimizer())


def test_weights_and_data_stay_out_of_the_graph_definition():
    model = keras.Sequential([keras.Input([1000]), layers.Dense(1000)])
    with tf.Graph().as_default() as graph:
        gantrain.network(model, "Net")(
            gantrain.data.batches(np.ones([999, 1000], "float32"), 2, seed=0)
        )
    assert graph.as_graph_def().ByteSize() < 20_000
