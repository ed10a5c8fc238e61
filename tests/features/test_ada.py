import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf
from numpy.testing import assert_allclose

from gantrain import features
from gantrain.features import _ada

IMAGES = np.random.RandomState(0).uniform(-1, 1, [3, 9, 12, 3]).astype("float32")


def ada(images, probability=1.0):
    return features.augment(images, ["ada"], probability=probability, seed=1)


@pytest.mark.parametrize("channels", [1, 3])
def test_at_probability_zero_nothing_changes(channels):
    assert_allclose(ada(IMAGES[..., :channels], 0.0), IMAGES[..., :channels], atol=1e-6)


def test_a_warp_is_scipys():
    smooth = scipy.ndimage.gaussian_filter(IMAGES[:1], [0, 1.5, 1.5, 0], mode="mirror")
    matrix, centre = np.float32([[0.9, 0.4, 2.3], [-0.3, 1.1, -7.6], [0, 0, 1]]), np.array([4, 5.5])
    offset = centre + matrix[:2, 2] - matrix[:2, :2] @ centre
    expected = scipy.ndimage.affine_transform(
        smooth[0, ..., 1], matrix[:2, :2], offset, mode="mirror"
    )
    found = _ada.warp(tf.constant(smooth), tf.constant(matrix[None]))[0, ..., 1]
    assert_allclose(found, expected, atol=0.02 * np.ptp(smooth))


def test_whole_pixel_moves_are_exact():
    matrix = tf.constant([[[1.0, 0, 2], [0, -1, 0], [0, 0, 1]]] * 3)
    expected = np.pad(IMAGES, [(0, 0), (0, 2), (0, 0), (0, 0)], "reflect")[:, 2:, ::-1]
    assert_allclose(_ada.warp(tf.constant(IMAGES), matrix), expected, atol=1e-6)


def test_the_geometric_draws_have_the_papers_spreads():
    def matrices(probability):
        draws = _ada._Draws(tf.constant([1, 2]), 20_000, tf.constant(probability))
        return _ada._geometry(draws, 64, 64).numpy()

    linear = matrices(1.0)[:, :2, :2]
    determinants, singular = np.linalg.det(linear), np.linalg.svd(linear, compute_uv=False)
    assert np.mean(determinants < 0) == pytest.approx(0.5, abs=0.02)
    assert np.std(np.log2(np.abs(determinants)) / 2) == pytest.approx(0.2, rel=0.03)
    assert np.mean((np.log2(singular[:, 0] / singular[:, 1]) / 2) ** 2) == pytest.approx(
        0.04, rel=0.05
    )
    # A flip changes half of the images that it is drawn for, a turn three quarters, and a shift
    # all but one in 256. Scale, stretch, rotation and the fine shift change all.
    unchanged = np.isclose(matrices(0.2), np.eye(3), atol=1e-6).all((1, 2)).mean()
    assert unchanged == pytest.approx(0.9 * 0.85 * 0.8**5, abs=0.01)


def test_the_colour_draws_have_the_papers_spreads():
    black_white_red = np.tile(np.float32([[[[0, 0, 0], [1, 1, 1], [1, 0, -1]]]]), [20_000, 1, 1, 1])
    draws = _ada._Draws(tf.constant([1, 2]), 20_000, tf.constant(1.0))
    black, white, red = np.moveaxis(
        _ada._recoloured(tf.constant(black_white_red), draws)[:, 0], 1, 0
    )
    contrast, chroma = (white - black)[:, 0], red - black
    assert_allclose(np.ptp(white, axis=1), 0, atol=1e-4)  # Grey stays grey.
    assert np.mean(contrast < 0) == pytest.approx(0.5, abs=0.02)
    assert np.std(np.log2(np.abs(contrast))) == pytest.approx(0.5, rel=0.03)
    assert np.std(black[:, 0] / contrast) == pytest.approx(0.2, rel=0.03)
    lengths = np.linalg.norm(chroma, axis=1) / 2**0.5
    assert np.std(np.log2(lengths / np.abs(contrast))) == pytest.approx(1, rel=0.03)
    assert_allclose(np.mean(chroma / lengths[:, None], 0), 0, atol=0.03)  # Any hue.


def test_it_has_a_second_derivative():
    images, direction = tf.constant(IMAGES), IMAGES[::-1]

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            energy = tf.reduce_sum(ada(x) ** 2)
        return tape.gradient(energy, x)

    with tf.GradientTape() as tape:
        tape.watch(images)
        along = tf.reduce_sum(slope(images) * direction)
    # The energy is quadratic, so a finite difference is exact.
    assert_allclose(
        tape.gradient(along, images), slope(images + direction) - slope(images), atol=1e-3
    )


def test_each_kind_has_its_own_chance():
    ramp = np.tile(np.linspace(-1, 1, 8, dtype="float32")[:, None, None], [4000, 1, 8, 1])
    for chances, untouched in ([0, 0.5], 0.5**2 * 0.75), ([0, 0], 1):  # Grey has three of the five.
        found = features.augment(ramp, ["ada_geometry", "ada_color"], probability=chances, seed=0)
        same = np.abs(found - ramp).max((1, 2, 3)) < 1e-5
        assert same.mean() == pytest.approx(untouched, abs=0.02)
    flat = features.augment(np.ones_like(ramp[:9]), ["ada_geometry"], seed=0)
    assert_allclose(flat, 1, atol=1e-5)
