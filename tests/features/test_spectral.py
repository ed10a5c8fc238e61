import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import features
from gantrain._base.graphs import upstream
from tests.features import helpers
from tests.features.helpers import (
    assert_matches,
    evaluate,
    normal,
    session,
    top_singular_value,
    v1,
    variable_shapes,
)

KERNEL = normal(2, 3, 3)


def vector():
    (variable,) = (v for v in v1.global_variables() if v.op.name.endswith("spectral_norm_u"))
    return variable


def one_round(u):
    matrix = KERNEL.reshape(-1, 3)
    u = matrix @ matrix.T @ u
    return u / np.linalg.norm(u)


@pytest.mark.parametrize(
    ("fn", "formula"),
    [
        (lambda w: features.compute_spectral_norm(w, 60), top_singular_value),
        (features.spectral_norm_regularizer(0.5, 60), lambda w: top_singular_value(w) / 2),
        (lambda w: features.spectral_normalize(w, 60), lambda w: w / top_singular_value(w)),
        (lambda w: features.spectral_normalize(w, 60, False), lambda w: w / top_singular_value(w)),
        (lambda w: features.spectral_normalize(w / 10, 60, False), lambda w: w / 10),
    ],
)
def test_value_and_gradient(fn, formula):
    assert_matches(fn, formula, KERNEL)


def test_the_top_singular_value_tends_to_one_and_the_kernel_stays(graph):
    kernel = v1.get_variable("w", initializer=KERNEL)
    normalized = features.spectral_normalize(kernel)
    with session() as opened:
        norms = [top_singular_value(opened.run(normalized)) for _ in range(30)]
        np.testing.assert_array_equal(opened.run(kernel), KERNEL)
    assert norms[0] > 1.001
    assert norms[-1] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("training", [True, False])
def test_passes_in_one_run_agree_and_move_the_vector_once(graph, training):
    def norm():
        with v1.variable_scope("D", reuse=v1.AUTO_REUSE):
            return features.compute_spectral_norm(KERNEL, training=training)

    first = norm()
    with tf.control_dependencies([first]):
        later = tf.cond(v1.placeholder_with_default(True, []), norm, lambda: 0.0)
    with session() as opened:
        start = opened.run(vector())
        assert len(set(opened.run([first, later]))) == 1
        expected = one_round(start) if training else start
        np.testing.assert_allclose(opened.run(vector()), expected, atol=1e-6)


def test_a_further_pass_only_reads_the_vector(graph):
    def generator(z):
        return z @ features.spectral_normalize(v1.get_variable("w", [3, 3]))

    model = gantrain.gan_model(generator, lambda x, _: x, tf.ones([2, 3]), tf.ones([2, 3]))
    passes = model.generated_data, model.generator_fn(tf.ones([2, 3]))
    writes = [sum(op.type == "AssignVariableOp" for op in upstream(p)) for p in passes]
    assert writes == [1, 0]
    np.testing.assert_array_equal(*evaluate(passes))


@pytest.mark.parametrize("fill", [0.0, np.nan, np.inf, 3e38])
def test_a_degenerate_kernel_does_not_spoil_the_vector(graph, fill):
    kernel = v1.placeholder(tf.float32, [4, 3])
    normalized = features.spectral_normalize(kernel, 2)
    with session() as opened:
        start = opened.run(vector())
        opened.run(normalized, {kernel: np.full([4, 3], fill)})
        np.testing.assert_array_equal(opened.run(vector()), start)


def test_a_bfloat16_kernel_has_a_float32_vector(graph):
    normalized = features.spectral_normalize(tf.cast(KERNEL, tf.bfloat16), 30)
    assert (normalized.dtype, vector().dtype) == (tf.bfloat16, tf.float32)
    assert variable_shapes() == {"spectral_normalize/spectral_norm/spectral_norm_u": [6, 1]}
    assert top_singular_value(evaluate(normalized)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [True, True, True, False, False]),
        ({"name_filter": lambda name: name != "D/kernel"}, [False, True, True, True, True]),
    ],
)
def test_the_custom_getter_normalizes_what_its_filter_takes(graph, options, expected):
    names = ["kernel", "a/weights", "a/depthwise_kernel", "a/my_kernel", "bias"]
    getter = features.spectral_normalization_custom_getter(power_iteration_rounds=30, **options)
    for reuse in (False, True):
        with v1.variable_scope("D", custom_getter=getter, reuse=reuse):
            kernels = [v1.get_variable(name, initializer=KERNEL) for name in names]
    assert len(v1.global_variables()) == len(names) + sum(expected)
    norms = [top_singular_value(kernel) for kernel in evaluate(kernels)]
    np.testing.assert_allclose(norms, np.where(expected, 1, top_singular_value(KERNEL)), rtol=1e-5)


def test_the_regularizer_has_one_vector_and_joins_its_players_loss(graph):
    def critic(x, _):
        with v1.variable_scope("layer", regularizer=features.spectral_norm_regularizer(2, 30)):
            return 0 * tf.reduce_sum(x) * v1.get_variable("w", initializer=KERNEL)

    model = helpers.image_model(helpers.image_generator(), critic)
    loss = evaluate(gantrain.gan_loss(model))
    assert vector().op.name.startswith("Discriminator/layer/w/")
    assert loss == pytest.approx((0, 2 * top_singular_value(KERNEL)))
    assert features.spectral_norm_regularizer(0.0)(KERNEL) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: features.compute_spectral_norm(KERNEL, 0), "`power_iteration_rounds`"),
        (lambda: features.compute_spectral_norm(1.0), "`w_tensor`"),
        (lambda: features.spectral_norm_regularizer(-1.0), "`scale`"),
        (lambda: features.spectral_normalization_custom_getter("kernel"), "`name_filter`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
