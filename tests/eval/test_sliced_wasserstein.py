import numpy as np
import pytest
from numpy.testing import assert_allclose

import gantrain
from gantrain.eval import sliced_wasserstein_distance
from tests.eval.helpers import in_graph

_rng = np.random.RandomState(0)
NOISE = np.float32(_rng.rand(32, 32, 32, 3))
STREAKS = np.float32(np.cumsum(_rng.randn(32, 32, 32, 3), axis=1)) * np.float32([1, 2, 3])


# The mean and standard deviation of ten runs of TF-GAN 2.1.0, whose patches are random.
@pytest.mark.parametrize(
    ("options", "mean", "deviation"),
    [
        (
            {"random_sampling_count": 4},
            [[0.0391, 0.1268], [0.039, 0.1264]],
            [[0.0009, 0.0025], [0.0016, 0.0032]],
        ),
        (
            {"use_svd": True},
            [[0.0393, 0.6094], [0.0357, 0.4942]],
            [[0.0019, 0.0024], [0.001, 0.0034]],
        ),
        (
            {"resolution_min": 8, "patch_size": 3, "random_sampling_count": 8},
            [[0.0406, 0.1768], [0.0398, 0.1566], [0.0381, 0.1683]],
            [[0.0024, 0.0034], [0.0024, 0.0032], [0.0031, 0.005]],
        ),
    ],
)
def test_lies_within_tfgan_s_spread(options, mean, deviation):
    runs = [sliced_wasserstein_distance(NOISE, STREAKS, seed=seed, **options) for seed in range(3)]
    assert_allclose((np.mean(runs, axis=0) - mean) / deviation, 0, atol=3)


def test_a_graph_gives_the_eager_values():
    x, y = NOISE[:4], STREAKS[:4]
    expected = sliced_wasserstein_distance(x, y)
    assert_allclose(in_graph(sliced_wasserstein_distance, x, y), expected, rtol=1e-4)


def test_grey_images_of_odd_sizes_with_flat_patches_in_any_range():
    digits = gantrain.data.mnist()[0][:16, :27, :25]
    as_bytes, signed = (
        np.array(sliced_wasserstein_distance(x[:8], x[8:], resolution_min=8))
        for x in (digits, digits / 127.5 - 1)
    )
    assert as_bytes.shape == (2, 2)
    assert np.all(as_bytes > 0)
    assert_allclose(as_bytes, signed, rtol=1e-3)


@pytest.mark.parametrize(
    ("fake", "options", "message"),
    [
        (STREAKS[:5], {}, "must have one shape"),
        (STREAKS * np.nan, {}, "must be finite"),
        (STREAKS, {"resolution_min": 4}, "`patch_size` must fit the smallest level, of 4"),
    ],
)
def test_bad_input(fake, options, message):
    with pytest.raises(ValueError, match=message):
        sliced_wasserstein_distance(NOISE, fake, **options)
