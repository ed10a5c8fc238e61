"""Penalties on critics whose gradients have a closed form."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.usefixtures("graph")
REAL, NOISE = zoo.DATA[:8], zoo.DATA[8:16]


def quadratic_model(real=REAL):
    """G(z) = z and D(x) = w ‖x‖² / 2 with w = 2, so that ∇D(x) = w x."""
    return gantrain.gan_model(
        lambda z: z * v1.get_variable("g", initializer=1.0),
        lambda x, _: v1.get_variable("w", initializer=2.0) * tf.reduce_sum(x**2, 1) / 2,
        tf.constant(real),
        tf.constant(real if real is not REAL else NOISE),
    )


def with_gradient(penalty, variables):
    with zoo.session() as session:
        return session.run([penalty, *tf.gradients(penalty, variables[0])])


def linear_model(shape, norm, dtype=None):
    initializer = keras.initializers.Constant(norm / np.sqrt(np.prod(shape)))
    critic = keras.Sequential(
        [layers.Flatten(), layers.Dense(1, kernel_initializer=initializer, dtype=dtype)]
    )
    real, noise = (gantrain.data.noise([4, *shape], seed=seed) for seed in (0, 1))
    return gantrain.gan_model(layers.Dense(shape[-1], dtype=dtype), critic, real, noise)


@pytest.mark.parametrize("shape", [[4], [2, 2], [2, 2, 1], [1, 2, 2, 1]])
@pytest.mark.parametrize("penalty", [losses.wasserstein_gradient_penalty, losses.dragan_penalty])
def test_a_linear_critic_of_norm_3(shape, penalty):
    model = linear_model(shape, 3)
    value, gradient = with_gradient(penalty(model), model.discriminator_variables)
    assert value == pytest.approx(4)
    np.testing.assert_allclose(gradient, 2 * (3 - 1) * 0.5, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target": 2.0}, 0.25),
        ({"target": 6.0}, 0.25),
        ({"target": 6.0, "one_sided": True}, 0),
        ({"epsilon": 7.0}, 9),
    ],
)
def test_gradient_penalty_options(options, expected):
    model = linear_model([4], 3)
    value, _ = with_gradient(
        losses.wasserstein_gradient_penalty(model, **options), model.discriminator_variables
    )
    assert value == pytest.approx(expected)


def test_a_flat_critic_has_penalty_1_and_finite_gradients():
    model = linear_model([4], 0)
    value, gradient = with_gradient(
        losses.wasserstein_gradient_penalty(model), model.discriminator_variables
    )
    assert value == pytest.approx(1, abs=1e-4)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize(
    ("penalty", "expected"), [(losses.wasserstein_gradient_penalty, 4), (losses.r2_penalty, 9)]
)
def test_penalties_in_mixed_precision(dtype, penalty, expected):
    model = linear_model([4], 3, dtype)
    value, gradient = with_gradient(penalty(model), model.discriminator_variables)
    assert (value.dtype, value) == (np.float32, pytest.approx(expected, rel=0.01))
    np.testing.assert_allclose(gradient, np.sqrt(expected), rtol=0.01)


@pytest.mark.parametrize(
    ("penalty", "data"), [(losses.r1_penalty, REAL), (losses.r2_penalty, NOISE)]
)
def test_r1_and_r2(penalty, data):
    model, squares = quadratic_model(), (data**2).sum(1).mean()
    np.testing.assert_allclose(
        with_gradient(penalty(model), model.discriminator_variables), [4 * squares] * 2, rtol=1e-5
    )


def test_r1_ignores_conditioning_that_was_made_from_the_data():
    real, critic = tf.ones([2, 1]), zoo.linear(3, 5)
    model = gantrain.gan_model(zoo.linear(1), lambda x, z: critic(tf.concat([x, z], 1)), real, real)
    assert with_gradient(losses.r1_penalty(model), model.discriminator_variables)[0] == 9


def test_dragan_looks_half_a_deviation_away():
    model = quadratic_model(np.tile(np.float32([[100], [-100]]), [5000, 1]))
    value, _ = with_gradient(losses.dragan_penalty(model), model.discriminator_variables)
    near = np.random.RandomState(0).normal(100, 50, 1_000_000)
    assert value == pytest.approx(((2 * np.abs(near) - 1) ** 2).mean(), rel=0.03)


def test_lecam_pulls_each_side_to_the_others_average():
    model = quadratic_model()
    loss = gantrain.GANLoss(None, losses.lecam_regularizer(model, decay=0.75))
    op = gantrain.discriminator_train_op(model, loss, keras.optimizers.SGD(0.0))
    real, generated = (REAL**2).sum(1), (NOISE**2).sum(1)
    with zoo.session() as session:
        for step in range(3):
            share = 1 - 0.75**step
            gaps = real - share * generated.mean(), generated - share * real.mean()
            (gradient,) = session.run(tf.gradients(loss[1], model.discriminator_variables))
            assert gradient == pytest.approx(
                (gaps[0] * real + gaps[1] * generated).mean(), rel=1e-5
            )
            assert session.run(op) == pytest.approx((gaps[0] ** 2 + gaps[1] ** 2).mean(), rel=1e-5)


def test_feature_matching():
    model = quadratic_model()
    loss = losses.feature_matching_loss(
        model, features_fn=lambda x, _: x * v1.get_variable("w", [])
    )
    gap = 2 * (NOISE.mean(0) - REAL.mean(0))
    expected = [gap @ gap, 2 * gap @ (2 * NOISE.mean(0))]
    np.testing.assert_allclose(with_gradient(loss, model.generator_variables), expected, rtol=1e-4)


@pytest.mark.parametrize("steps", [(1, 1), (2, 3)])
def test_lazy_counts_discriminator_updates_and_skips_the_work(steps):
    model, calls = linear_model([4], 3), []

    def penalty(model):
        one = tf.numpy_function(lambda: calls.append(1) or np.float32(1), [], tf.float32)
        return tf.reshape(one, []) * losses.r1_penalty(model)

    loss = gantrain.gan_loss(model, discriminator_loss_fn=losses.lazy(penalty, every=4))
    ops = gantrain.gan_train_ops(
        model, loss, keras.optimizers.SGD(0.0), keras.optimizers.SGD(1 / 16)
    )
    values = []
    with zoo.session() as session:
        for _ in range(6 // steps[1]):
            session.run([ops.generator_train_op] * steps[0])
            values += [session.run(ops.discriminator_train_op) for _ in range(steps[1])]
    # The gradient of 4 ‖w‖² is 8 w, so each penalized step halves w.
    np.testing.assert_allclose(values, [36, 0, 0, 0, 9, 0], rtol=1e-5)
    assert len(calls) == 2


def test_a_lazy_penalty_may_only_assign():
    def penalty(model):
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, tf.no_op())
        return losses.r1_penalty(model)

    with pytest.raises(ValueError, match="must be plain assignments"):
        losses.lazy(penalty, 2)(quadratic_model())
