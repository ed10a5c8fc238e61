"""Precision and recall, nearest neighbours and the memorization check."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from prdc import compute_prdc
from scipy.spatial.distance import cdist

from gantrain import eval as ev
from gantrain.eval import _distances as _distances
from tests.eval.helpers import quick, two_sets


@pytest.fixture(autouse=True, scope="module")
def small_tiles():
    """So that small sets cross the edges of tiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_distances, "_TILE", 23)
        yield


def assert_matches_prdc(real, generated, k, offset=0):
    found = ev.precision_recall(real=real + offset, generated=generated + offset, k=k)
    assert found._asdict() == pytest.approx(compute_prdc(real, generated, k), abs=1e-9)


@quick
@given(st.integers(8, 70), st.integers(8, 70), st.integers(1, 90), st.integers(1, 6))
def test_matches_prdc_at_any_rank(n, m, width, k):
    assert_matches_prdc(*two_sets(n, m, width), k)


def test_matches_prdc_far_from_the_origin():
    assert_matches_prdc(*two_sets(), k=3, offset=1e8)


def test_matches_prdc_on_integers_with_ties():
    assert_matches_prdc(*(np.round(2 * z) for z in two_sets(width=3)), k=5)


def test_a_set_against_itself_is_perfect():
    x, _ = two_sets()
    assert ev.precision_recall(real=x, generated=x[::-1]) == (1, 1, 1, 1)


@pytest.mark.parametrize("spread", [0, 1e-3])
def test_fakes_bunched_on_one_real_point(spread):
    real, noise = two_sets(200, 100)
    found = ev.precision_recall(real=real, generated=real[0] + spread * noise)
    assert found.precision == 1
    assert found.recall <= 1 / 200


@pytest.mark.parametrize("k", [1, 4, 50])
def test_nearest_neighbors_match_scipy(k):
    queries, references = (z + 1e7 for z in two_sets())
    distances, indices = ev.nearest_neighbors(queries, references, k=k)
    assert_array_equal(indices, cdist(queries, references).argsort()[:, :k])
    assert_allclose(distances, np.sort(cdist(queries, references))[:, :k])


def test_a_copy_is_at_distance_zero():
    x = np.float32(two_sets()[0])
    assert not ev.nearest_neighbors(x, x)[0].any()


def test_memorization_matches_the_mann_whitney_test():
    real, generated = two_sets(160)
    train, held_out = real[:100], real[100:]
    found = ev.memorization(train=train, held_out=held_out, generated=generated)
    gaps = [cdist(z, train).min(1) for z in (held_out, generated)]
    test = scipy.stats.mannwhitneyu(*gaps, use_continuity=False, alternative="greater")
    assert_allclose(found.closer, test.statistic / (60 * 50))
    assert_allclose(found.z_score, scipy.stats.norm.isf(test.pvalue))


def test_memorization_tells_copies_from_new_samples():
    train, held_out, fresh = np.random.RandomState(0).randn(3, 300, 8)

    def check(generated):
        return ev.memorization(train=train, held_out=held_out, generated=generated)

    assert check(held_out).closer == pytest.approx(0.5)
    assert abs(check(fresh).z_score) < 3
    assert check(fresh).near_copies < 0.04
    assert check(train + 0.01 * fresh).closer == 1
    some_copies = check(np.vstack([train[:30], fresh[30:] + 5]))
    assert some_copies.z_score < 0
    assert some_copies.near_copies == 0.1


@pytest.mark.parametrize(
    "metric",
    [
        lambda x, y: ev.precision_recall(real=x, generated=y),
        lambda x, y: ev.memorization(train=x, held_out=x, generated=y),
    ],
)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full((9, 6), np.nan), "`generated` must be finite"),
        (np.ones((1, 6)), r"`generated` needs at least \d sample.*got 1"),
        (np.ones((9, 5)), "same width; got .*6 and 5"),
    ],
)
def test_bad_features(metric, bad, message):
    with pytest.raises(ValueError, match=message):
        metric(two_sets()[0], bad)


@pytest.mark.parametrize("k", [0, 2.5, 51])
def test_bad_k(k):
    with pytest.raises(ValueError, match="`k` must"):
        ev.nearest_neighbors(*two_sets(), k=k)
