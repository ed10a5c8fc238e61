"""Losses of tensors, against TF-GAN's values and against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

import gantrain
from gantrain import losses
from gantrain.losses import wargs
from tests.reference import cases
from tests.zoo import v1

REAL, GENERATED = np.random.RandomState(0).normal(0, 2, [2, 6, 1])


def softplus(x):
    return np.logaddexp(0, x).mean()


FORMULAS = {
    "wasserstein": (lambda r, g: -g.mean(), lambda r, g: g.mean() - r.mean()),
    "wasserstein_hinge": (
        lambda r, g: -g.mean(),
        lambda r, g: np.maximum(1 - r, 0).mean() + np.maximum(1 + g, 0).mean(),
    ),
    "minimax": (
        lambda r, g: np.log(special.expit(-g)).mean() + np.log(special.expit(1)),
        lambda r, g: 0.875 * softplus(-r) + 0.125 * softplus(r) + softplus(g),
    ),
    "modified": (
        lambda r, g: -np.log(special.expit(g)).mean(),
        lambda r, g: 0.875 * softplus(-r) + 0.125 * softplus(r) + softplus(g),
    ),
    "least_squares": (
        lambda r, g: ((g - 1) ** 2).mean() / 2,
        lambda r, g: ((r - 1) ** 2 + g**2).mean() / 2,
    ),
    "relativistic": (
        lambda r, g: softplus(r.mean() - g) + softplus(r - g.mean()),
        lambda r, g: softplus(g.mean() - r) + softplus(g - r.mean()),
    ),
    "paired_relativistic": (lambda r, g: softplus(r - g), lambda r, g: softplus(g - r)),
}
each_loss = pytest.mark.parametrize(
    ("name", "formula"),
    [
        (f"{family}_{player}_loss", formula)
        for family, pair in FORMULAS.items()
        for player, formula in zip(["generator", "discriminator"], pair, strict=True)
    ],
)


def value_and_gradient(name, logits):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        model = gantrain.GANModel(*[None] * 11)._replace(
            discriminator_real_outputs=logits[0], discriminator_gen_outputs=logits[1]
        )
        value = getattr(losses, name)(model)
    return value.numpy(), tf.cast(tape.gradient(value, logits), tf.float32).numpy()


@pytest.mark.parametrize(("name", "args", "kwargs", "expected"), cases("losses.wargs"))
def test_tfgan_values(name, args, kwargs, expected):
    np.testing.assert_allclose(
        getattr(wargs, name)(*args, **kwargs), expected, rtol=1e-5, atol=1e-6
    )


@each_loss
def test_value_and_gradient(name, formula):
    logits = np.stack([REAL, GENERATED])
    value, gradient = value_and_gradient(name, tf.constant(logits, tf.float32))
    nudges = 1e-6 * np.eye(logits.size).reshape(-1, *logits.shape)
    differences = [(formula(*(logits + d)) - formula(*(logits - d))) / 2e-6 for d in nudges]
    assert value == pytest.approx(formula(*logits), rel=1e-5)
    np.testing.assert_allclose(gradient.ravel(), differences, atol=1e-6)


@each_loss
@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16, tf.float16])
def test_extreme_logits_stay_finite(name, formula, dtype):
    value, gradient = value_and_gradient(name, tf.constant([[1e4, -1e4, 0], [-1e4, 1e4, 0]], dtype))
    assert value.dtype == np.float32
    assert np.isfinite([value, *gradient.ravel()]).all()


def test_mutual_information_is_the_weighted_mean_log_probability():
    import tensorflow_probability as tfp

    logits, labels = np.float32([[1, 2, 0], [0, 0, 3]]), np.int32([1, 0])
    means, codes = np.float32(REAL), np.float32(GENERATED)
    distributions = [tfp.distributions.Categorical(logits), tfp.distributions.Normal(means, 2.0)]
    parts = (
        special.log_softmax(logits, 1)[[0, 1], labels].mean(),
        stats.norm(means, 2).logpdf(codes).mean(),
    )
    value = wargs.mutual_information_penalty([labels, codes], distributions, weights=[1.0, 3.0])
    assert value.numpy() == pytest.approx(-(parts[0] + 3 * parts[1]) / 2, rel=1e-5)
    with pytest.raises(ValueError, match=r"shape \(6,\), but its distribution is over \(6, 1\)"):
        wargs.mutual_information_penalty([codes[:, 0]], distributions[1:])
    with pytest.raises(ValueError, match="one distribution for each"):
        wargs.mutual_information_penalty([codes], distributions)


def test_collections_scopes_and_summaries(graph):
    logits = tf.ones([2, 1])
    loss = wargs.modified_discriminator_loss(logits, logits, scope="mine", add_summaries=True)
    wargs.wasserstein_generator_loss(logits, 1.0, None, "elsewhere")
    assert loss.name.startswith("mine/")
    assert v1.get_collection(v1.GraphKeys.LOSSES) == [loss]
    assert (
        len(v1.get_collection("elsewhere")) == len(v1.get_collection(v1.GraphKeys.SUMMARIES)) == 1
    )


@pytest.mark.parametrize(
    ("options", "weight"), [({"weight_factor": 0.5}, 0.5), ({"gradient_ratio": 4.0}, 6 / 27 / 4)]
)
def test_combining_with_another_loss(graph, options, weight):
    w = v1.get_variable("w", initializer=3.0)
    model = gantrain.GANModel(*[None] * 11)._replace(generator_variables=[w])
    combined = losses.combine_adversarial_loss(
        gantrain.GANLoss(w**3, "kept"), model, w**2, **options
    )
    assert combined.discriminator_loss == "kept"
    with v1.Session() as session:
        session.run(w.initializer)
        value, (gradient,) = session.run([combined[0], tf.gradients(combined[0], w)])
    np.testing.assert_allclose([value, gradient], [9 + weight * 27, 6 + weight * 27], rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_factor": 1.0, "gradient_ratio": 1.0},
        {"weight_factor": -1.0},
        {"gradient_ratio": -1},
        {"gradient_ratio": float("nan")},
        {"weight_factor": 1.0, "gradient_ratio_epsilon": -1.0},
    ],
)
def test_combining_needs_one_sound_weight(options):
    with pytest.raises(ValueError, match=r"weight_factor|gradient_ratio"):
        wargs.combine_adversarial_loss(1.0, 1.0, **options)


def test_any_function_of_the_fields_becomes_a_loss():
    loss = losses.args_to_gan_model(
        lambda real_data, scale, generated_data=7: scale * real_data + generated_data
    )
    model = gantrain.GANModel(*[None] * 11)._replace(real_data=2)
    assert loss(model, scale=10) == 27
    assert loss(model._replace(generated_data=1), scale=10) == 21
    with pytest.raises(ValueError, match=r"needs \['scale'\]"):
        loss(model)
    with pytest.raises(ValueError, match="in the model already"):
        loss(model, scale=1, real_data=3)


def test_the_gradient_ratio_of_unlike_shapes_matches_tfgan(graph):
    w = v1.get_variable("w", initializer=2.0)
    main, adversarial = w * [[1.0, 2.0], [3.0, -1.0], [0.0, 4.0]], w * w * [[1.0], [2.0], [-1.0]]
    combined = [
        wargs.combine_adversarial_loss(main, adversarial, gradient_ratio=ratio, variables=variables)
        for ratio, variables in [(2.0, None), (2.0, w), (2.0, []), (tf.constant(0.0), None)]
    ]
    with v1.Session() as session:
        session.run(w.initializer)
        values = session.run(combined)
    np.testing.assert_allclose(values, [[4.125, 4.25, 2.875]] * 2 + [[3, 2, 4]] * 2, rtol=1e-6)


def test_a_term_that_is_off_cannot_spoil_the_main_loss():
    for option in "weight_factor", "gradient_ratio":
        assert wargs.combine_adversarial_loss(3.0, float("nan"), **{option: 0}) == 3


def test_the_weight_keeps_the_digits_of_float64():
    assert wargs.combine_adversarial_loss(np.float64(0), np.float32(1), 0.1).numpy() == 0.1


def test_each_direction_of_the_cycle_loss_joins_the_collection(graph):
    wargs.cycle_consistency_loss([1.0], [3.0], [0.0], [5.0])
    with v1.Session() as session:
        assert session.run(v1.losses.get_losses()) == [2, 5]


@pytest.mark.parametrize("smoothing", [-0.1, float("nan")])
def test_absurd_smoothing_is_refused(smoothing):
    with pytest.raises(ValueError, match="`label_smoothing`"):
        wargs.minimax_discriminator_loss(REAL, GENERATED, smoothing)
    with pytest.raises(ValueError, match="`label_smoothing`"):
        wargs.acgan_discriminator_loss(REAL, GENERATED, np.ones([6, 1]), smoothing)
