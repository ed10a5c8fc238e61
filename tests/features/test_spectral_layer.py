import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import gantrain
from gantrain.features import SpectralNorm
from tests.features import helpers
from tests.features.helpers import normal, quick, session, slopes, top_singular_value


def dense(kernel, **options):
    start = keras.initializers.Constant(kernel)
    layer = SpectralNorm(layers.Dense(kernel.shape[1], kernel_initializer=start, **options))
    layer.build((None, len(kernel)))
    return layer


def applied_kernel(layer, **options):
    return np.asarray(layer(np.eye(layer.layer.kernel.shape[0]), **options), np.float64)


def test_a_forward_pass_leaves_the_kernel_alone():
    layer = dense(normal(6, 4))
    layer(normal(2, 6), training=True)
    np.testing.assert_array_equal(layer.layer.kernel, normal(6, 4))


def test_scaling_the_kernel_leaves_the_output_alone():
    layer = dense(normal(6, 4))
    before = applied_kernel(layer)
    layer.layer.kernel.assign(10 * layer.layer.kernel)
    np.testing.assert_allclose(applied_kernel(layer), before, atol=1e-6)


def test_the_top_singular_value_tends_to_one_after_the_kernel_moves():
    layer = dense(normal(20, 10))
    layer(normal(1, 20), training=True)
    layer.layer.kernel.assign_add(normal(20, 10, seed=1) / 5)
    errors = [top_singular_value(applied_kernel(layer, training=True)) - 1 for _ in range(30)]
    assert 1e-4 < errors[0] < 0.05
    assert abs(errors[-1]) < 1e-5


def test_more_rounds_follow_the_kernel_in_one_call():
    layer = SpectralNorm(layers.Dense(10), power_iteration_rounds=30)
    layer.build((None, 20))
    layer.layer.kernel.assign(normal(20, 10))
    layer(normal(1, 20), training=True)
    layer.layer.kernel.assign_add(normal(20, 10, seed=1) / 5)
    assert top_singular_value(applied_kernel(layer)) == pytest.approx(1, abs=1e-5)
    assert SpectralNorm.from_config(layer.get_config()).power_iteration_rounds == 30


def test_an_unrelated_kernel_is_fitted_at_once():
    layer = dense(normal(20, 10))
    layer(normal(1, 20), training=True)
    layer.layer.kernel.assign(normal(20, 10, seed=1))
    assert top_singular_value(applied_kernel(layer)) == pytest.approx(1, abs=1e-5)


@quick
@given(st.integers(1, 40), st.integers(1, 40), st.integers(-8, 8))
def test_inference_is_exact_without_any_training(rows, columns, exponent):
    layer = dense(normal(rows, columns, seed=rows) * 10.0**exponent)
    assert top_singular_value(applied_kernel(layer)) == pytest.approx(1, abs=1e-5)


def test_the_gradient_flows_through_the_norm_twice():
    kernel, x = normal(4, 3), tf.constant(normal(2, 4, seed=1))
    layer = dense(kernel, activation="tanh")
    layer(x, training=True)
    with tf.GradientTape(persistent=True) as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            total = tf.reduce_sum(layer(x))
        penalty = tf.reduce_sum(inner.gradient(total, x) ** 2)

    def outputs(w):
        return np.tanh(x.numpy() @ w / top_singular_value(w))

    def expected_penalty(w):
        return np.sum(((1 - outputs(w) ** 2) @ w.T / top_singular_value(w)) ** 2)

    for value, formula in (total, lambda w: outputs(w).sum()), (penalty, expected_penalty):
        np.testing.assert_allclose(value, formula(kernel), rtol=1e-5)
        gradient = outer.gradient(value, layer.layer.kernel)
        np.testing.assert_allclose(gradient, slopes(formula, kernel), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: layers.Conv2D(3, 2, bias_initializer="ones"), normal(2, 4, 4, 2)),
        (lambda: layers.Conv2DTranspose(3, 2), normal(2, 4, 4, 2)),
        (lambda: layers.EinsumDense("ab,bcd->acd", (2, 3)), normal(2, 4)),
        (lambda: layers.Embedding(5, 3), np.array([[0, 4], [2, 2]])),
    ],
)
def test_it_equals_the_plain_layer_with_a_divided_kernel(make, inputs):
    layer = SpectralNorm(make())
    outputs = layer(inputs)
    kernel = layer.layer.weights[0]
    kernel.assign(kernel / top_singular_value(kernel))
    np.testing.assert_allclose(outputs, layer.layer(inputs), atol=1e-5)


@pytest.mark.parametrize(
    ("training", "trainable"), [(True, True), (True, False), (False, True), (None, True)]
)
def test_the_vector_moves_only_when_training_and_trainable(training, trainable):
    layer = dense(normal(6, 4))
    layer.trainable, before = trainable, layer.vector.numpy()
    layer(normal(2, 6), training=training)
    assert (layer.vector.numpy() != before).any() == bool(training and trainable)


@pytest.mark.parametrize("fill", [0.0, np.nan, np.inf])
def test_a_degenerate_kernel_does_not_spoil_the_vector(fill):
    layer = dense(np.full([3, 2], fill, np.float32))
    before = layer.vector.numpy()
    outputs = applied_kernel(layer, training=True)
    np.testing.assert_array_equal(layer.vector, before)
    assert np.isfinite(outputs).all() == (fill == 0)


def test_the_wrapped_layer_keeps_its_losses_state_and_mask():
    class Counting(layers.Dense):
        def build(self, shape):
            self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)
            super().build(shape)

        def call(self, inputs, training=None):
            self.calls.assign_add(float(bool(training)))
            return super().call(inputs)

    layer = SpectralNorm(Counting(2, activity_regularizer=keras.regularizers.L2(1.0)))
    outputs = layer(normal(1, 3), training=True)
    assert layer.layer.calls.numpy() == 1
    np.testing.assert_allclose(layer.losses, [np.sum(outputs**2)], rtol=1e-6)
    masked = SpectralNorm(layers.Embedding(3, 2, mask_zero=True))
    np.testing.assert_array_equal(masked.compute_mask(np.array([0, 1]), None), [False, True])


def test_it_computes_in_the_wrapped_layers_dtype(policy):
    assert dense(normal(3, 2))(normal(1, 3)).dtype == policy.compute_dtype
    exact = applied_kernel(dense(normal(3, 1), dtype="float32"))
    np.testing.assert_allclose(exact, normal(3, 1) / np.linalg.norm(normal(3, 1)), rtol=1e-6)


def test_the_vector_belongs_to_its_player(graph):
    discriminator = helpers.image_discriminator(SpectralNorm)
    ops = helpers.train_ops(helpers.image_model(helpers.image_generator(), discriminator))
    vectors = [v for v in tf.compat.v1.global_variables() if v.op.name.endswith("vector")]
    with session() as opened:
        start = opened.run(vectors[0])
        opened.run(ops.generator_train_op)
        np.testing.assert_array_equal(opened.run(vectors[0]), start)
        opened.run(ops.discriminator_train_op)
        moved = opened.run(vectors[0])
        gantrain.sync(opened)
    assert (moved != start).any()
    with tf.__internal__.eager_context.eager_mode():
        np.testing.assert_array_equal(discriminator.layers[1].vector.numpy(), moved)


def test_bad_input():
    with pytest.raises(ValueError, match="`kernel` or `embeddings`, but LayerNormalization has"):
        SpectralNorm(layers.LayerNormalization())(normal(2, 3))
