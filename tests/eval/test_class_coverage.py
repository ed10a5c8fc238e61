import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from gantrain import eval as ev


def test_99_of_1000_modes():
    covered, reverse_kl, shares = ev.class_coverage(np.arange(990) % 99, 1000)
    assert covered == 99
    assert_allclose(reverse_kl, np.log(1000 / 99))
    assert_allclose(shares, [1 / 99] * 99 + [0] * 901)


def test_against_real_labels_matches_scipy():
    found = ev.class_coverage([0, 0, 0, 2], 4, real_labels=[0, 1, 1, 2, 2, 2])
    assert found.covered == 2
    assert_allclose(found.reverse_kl, scipy.stats.entropy([3, 0, 1, 0], [1, 2, 3, 0]))


def test_a_class_without_real_labels_counts_as_having_one():
    found = ev.class_coverage([0, 1], 2, real_labels=[0] * 9)
    assert found.covered == 1
    assert_allclose(found.reverse_kl, scipy.stats.entropy([1, 1], [9, 1]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 3], "0 to 2; got 0 to 3"), ([-1], "got -1"), ([0.5], "argmax"), ([[0, 1]], "argmax")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        ev.class_coverage(labels, 3)
