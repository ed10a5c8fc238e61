"""The Fréchet, kernel and classifier metrics that TF-GAN has."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gantrain import eval as ev
from tests.eval.helpers import eagerly, in_graph, modes, quick, two_sets
from tests.reference import cases

frechet = ev.frechet_classifier_distance_from_activations
mean_only = ev.mean_only_frechet_classifier_distance_from_activations
diagonal = ev.diagonal_only_frechet_classifier_distance_from_activations
kernel = ev.kernel_classifier_distance_from_activations
kernel_and_std = ev.kernel_classifier_distance_and_std_from_activations
DISTANCES = [frechet, mean_only, diagonal, kernel]
few_samples_are_meant = pytest.mark.filterwarnings("ignore:.*covariance is singular")


def scipy_frechet(x, y):
    a, b, shift = np.cov(x.T), np.cov(y.T), x.mean(0) - y.mean(0)
    return shift @ shift + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)


def frechet_from_rows(x, y):
    """Exact at any rank, since it takes no square root of a covariance."""
    a, b = ((z - z.mean(0)) / np.sqrt(len(z) - 1) for z in (x, y))
    shift = x.mean(0) - y.mean(0)
    return shift @ shift + (a**2).sum() + (b**2).sum() - 2 * scipy.linalg.svdvals(a @ b.T).sum()


def numpy_mmd(x, y):
    def k(a, b):
        return (a @ b.T / a.shape[1] + 1) ** 3

    within = [k(z, z)[~np.eye(len(z), dtype=bool)].mean() for z in (x, y)]
    return sum(within) - 2 * k(x, y).mean()


@pytest.mark.parametrize("run", modes)
@pytest.mark.parametrize(("name", "args", "kwargs", "expected"), cases("eval"))
def test_matches_tfgan(run, name, args, kwargs, expected):
    value = np.array(run(lambda *inputs: getattr(ev, name)(*inputs, **kwargs), *args))
    assert value.dtype == np.float32
    assert_allclose(value, expected, rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("rows", [60, 9000])
def test_frechet_matches_scipy(rows, offset):
    x, y = two_sets(rows)
    assert_allclose(frechet(x + offset, y + offset), scipy_frechet(x, y), rtol=1e-8)


def test_rank_deficient_frechet_matches_scipy_in_the_subspace():
    x, y = two_sets()
    rotation = scipy.linalg.orth(np.random.RandomState(0).randn(40, 6)).T
    assert_allclose(frechet(x @ rotation + 1e4, y @ rotation + 1e4), scipy_frechet(x, y), 1e-8)


@few_samples_are_meant
@quick
@given(st.integers(2, 30), st.integers(2, 30), st.integers(1, 30), st.integers(0, 6))
def test_frechet_is_exact_and_symmetric_at_any_rank_and_scale(n, m, width, decades):
    x, y = (z * np.logspace(0, -decades, width) for z in two_sets(n, m, width))
    assert_allclose([frechet(x, y), frechet(y, x)], frechet_from_rows(x, y), rtol=1e-6)


def test_50_samples_of_256_features():
    x, y = two_sets(50, 50, 256)
    shift = np.linspace(-1, 1, 256)
    with pytest.warns(UserWarning, match="50 samples of 256 features"):
        different, identical_fakes, itself, shifted = (
            float(frechet(x, other)) for other in (y, y[[0] * 50], x, x + shift)
        )
    assert_allclose(different, frechet_from_rows(x, y), rtol=1e-9)
    assert_allclose(identical_fakes, np.sum((x.mean(0) - y[0]) ** 2) + x.var(0, ddof=1).sum())
    assert 0 <= itself < 1e-9
    assert_allclose(shifted, shift @ shift)


def test_frechet_with_features_that_are_dead_in_one_set():
    x, y = two_sets()
    x[:, 0] = y[:, 1] = 0
    assert_allclose(frechet(x, y), frechet_from_rows(x, y), rtol=1e-9)


def test_frechet_of_two_constant_sets():
    assert frechet(np.zeros((5, 3)), np.ones((4, 3))) == 3


def test_partial_frechet_distances_far_from_the_origin():
    x, y = two_sets(9000)
    means = np.sum((x.mean(0) - y.mean(0)) ** 2)
    assert_allclose(mean_only(x + 1e6, y + 1e6), means, rtol=1e-7)
    assert_allclose(diagonal(x + 1e6, y + 1e6), means + np.sum((x.std(0) - y.std(0)) ** 2), 1e-7)


@pytest.mark.parametrize("distance", DISTANCES)
def test_gradients_match_finite_differences(distance):
    x, y = two_sets(8, 7, 3)
    dx, dy = two_sets(8, 7, 3, seed=1)
    gx, gy = in_graph(lambda x, y: tf.gradients(distance(x, y), [x, y]), x, y)
    h = 1e-6
    slope = (distance(x + h * dx, y + h * dy) - distance(x - h * dx, y - h * dy)) / (2 * h)
    assert_allclose(np.sum(gx * dx) + np.sum(gy * dy), slope, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1000])
def test_kernel_distance_on_100_samples_with_the_defaults(offset):
    x, y = (np.float32(z + offset) for z in two_sets(100, 100, 128))
    distance, error = kernel_and_std(x, y)
    assert_allclose(distance, numpy_mmd(np.float64(x), np.float64(y)), rtol=1e-5)
    assert np.isnan(error)


def test_uneven_kernel_blocks_match_tfgan():
    rng = np.random.RandomState(0)
    x, y = np.float32(rng.randn(25, 3)), np.float32(rng.randn(14, 3)) + 1
    distance, error = kernel_and_std(x, y, 7, tf.float64)
    assert distance.dtype == error.dtype == tf.float64
    assert_allclose([distance, error], [34.664894, 17.89004], rtol=1e-5)


def test_kernel_blocks_of_one_sample_are_refused():
    with pytest.raises(ValueError, match="`max_block_size` must leave two"):
        kernel(*two_sets(60, 5), max_block_size=10)


def test_classifier_score_matches_scipy():
    logits = 3 * two_sets(9000)[0]
    p = scipy.special.softmax(logits, axis=1)
    expected = np.exp(scipy.stats.entropy(p, p.mean(0, keepdims=True), axis=1).mean())
    assert_allclose(ev.classifier_score_from_logits(logits + 1e6), expected, rtol=1e-8)


def test_classifier_score_counts_the_confidently_predicted_classes():
    assert_allclose(ev.classifier_score_from_logits(1e4 * np.eye(10)[:7]), 7)


@pytest.mark.parametrize("run", [eagerly, in_graph])
@pytest.mark.parametrize("num_batches", [1, 7])
def test_forms_that_take_a_classifier(run, num_batches):
    def metrics(x, y):
        return [
            ev.frechet_classifier_distance(x, y, tf.tanh, num_batches),
            ev.kernel_classifier_distance(x, y, tf.tanh, num_batches),
            ev.kernel_classifier_distance_and_std(x, y, tf.tanh, num_batches, 30)[1],
            ev.classifier_score(x, tf.tanh, num_batches),
        ]

    x, y = map(np.tanh, two_sets())
    halves = [numpy_mmd(x[:30], y[:25]), numpy_mmd(x[30:], y[25:])]
    expected = [
        scipy_frechet(x, y),
        numpy_mmd(x, y),
        scipy.stats.sem(halves),
        ev.classifier_score_from_logits(x),
    ]
    assert_allclose(run(metrics, *two_sets()), expected)


def test_batches_share_a_classifier_s_variables_and_may_return_a_dict():
    def classifier(x):
        weight = tf.compat.v1.get_variable("weight", dtype=x.dtype, initializer=np.float64(2))
        return {"scaled": weight * x, "size": tf.shape(x)[:1]}

    x, _ = two_sets(10)
    outputs = in_graph(lambda x: ev.run_classifier_fn(x, classifier, 3), x)
    assert_allclose(outputs["scaled"], 2 * x)
    assert list(outputs["size"]) == [3, 3, 4]


def test_sample_and_run_classifier_fn():
    outputs = ev.sample_and_run_classifier_fn(lambda x: tf.fill([2], x), [1.0, 3.0], tf.square)
    assert_allclose(outputs, [1, 1, 9, 9])
    with pytest.raises(ValueError, match="`sample_inputs` needs one entry"):
        ev.sample_and_run_classifier_fn(tf.identity, [], tf.square)


@pytest.mark.parametrize("distance", [frechet, diagonal, kernel])
@pytest.mark.parametrize(
    ("bad", "message", "error_in_graph"),
    [
        (np.full((9, 6), np.nan), "`activations2` must be finite", tf.errors.InvalidArgumentError),
        (np.ones((1, 6)), "`activations2` needs at least 2", tf.errors.InvalidArgumentError),
        (np.ones((9, 5)), "same width; got 6 and 5", ValueError),
        (np.ones((9, 3, 2)), r"`activations2` must have shape \[samples, width\]", ValueError),
    ],
)
def test_bad_features(distance, bad, message, error_in_graph):
    with pytest.raises(ValueError, match=message):
        distance(two_sets()[0], bad)
    with pytest.raises(error_in_graph, match=message):
        in_graph(distance, two_sets()[0], bad)


def test_widths_that_a_graph_does_not_know_are_checked_when_it_runs():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, y = (tf.compat.v1.placeholder(tf.float32) for _ in range(2))
        with pytest.raises(tf.errors.InvalidArgumentError, match="same width"):
            session.run(mean_only(x, y), {x: np.ones((4, 3)), y: np.ones((4, 1))})
