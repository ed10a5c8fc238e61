import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from gantrain.features import augment
from tests.features.helpers import assert_matches, normal, quick


def shifted(image, down, right):
    height, width, _ = image.shape
    padded = np.pad(image, [(height, height), (width, width), (0, 0)])
    return padded[height - down :, width - right :][:height, :width]


def color_settings(count, seed):
    """Each image's brightness, saturation and contrast, read from what they do to a probe."""
    probe = np.tile(np.float32([[2, 0], [-1, -1]]), [count, 1, 1, 1])
    changed = augment(probe, ["color"], seed=seed).numpy()[:, 0]
    brightness = changed.mean((1, 2))
    contrast = changed[:, 0].mean(1) - brightness
    return brightness, (changed[:, 0, 0] - changed[:, 0, 1]) / 2 / contrast, contrast


def test_color_settings_fill_their_ranges_independently():
    settings = color_settings(2000, seed=0)
    ranges = [(values.min(), values.max()) for values in settings]
    np.testing.assert_allclose(ranges, [(-0.5, 0.5), (0, 2), (0.5, 1.5)], atol=0.01)
    np.testing.assert_allclose(np.corrcoef(settings), np.eye(3), atol=0.07)


@pytest.mark.parametrize("channels", [1, 3])
def test_color_value_and_gradient(channels):
    brightness, saturation, contrast = np.reshape(color_settings(2, seed=1), [3, 2, 1, 1, 1])

    def formula(x):
        x = x + brightness
        grey = x.mean(3, keepdims=True)
        x = grey + saturation * (x - grey)
        mean = x.mean((1, 2, 3), keepdims=True)
        return mean + contrast * (x - mean)

    assert_matches(lambda x: augment(x, ["color"], seed=1), formula, normal(2, 2, 3, channels))


def shifts_of(count, height, width, seed):
    probe = np.zeros([count, height, width, 1], np.float32)
    probe[:, height // 2, width // 2] = 1
    _, rows, columns, _ = np.nonzero(augment(probe, ["translation"], seed=seed))
    return list(zip(rows - height // 2, columns - width // 2, strict=True))


def test_translation_reaches_an_eighth_of_each_side():
    assert set(shifts_of(300, 8, 16, seed=0)) == set(itertools.product(range(-1, 2), range(-2, 3)))


def test_translation_value_and_gradient():
    shifts = shifts_of(3, 5, 12, seed=0)
    assert len(set(shifts)) == 3

    def formula(x):
        return np.stack([shifted(image, *shift) for image, shift in zip(x, shifts, strict=True)])

    assert_matches(lambda x: augment(x, ["translation"], seed=0), formula, normal(3, 5, 12, 2))


def test_cutout_is_a_half_size_box_about_any_pixel():
    boxes = set()
    for row, column in itertools.product(range(4), range(6)):
        box = np.ones([4, 6], np.float32)
        box[max(row - 1, 0) : row + 1, max(column - 1, 0) : column + 2] = 0
        boxes.add(box.tobytes())
    masks = augment(tf.ones([300, 4, 6, 1]), ["cutout"], seed=0).numpy()
    assert {mask.tobytes() for mask in masks} == boxes


def test_cutout_value_and_gradient():
    masks = augment(tf.ones([2, 4, 6, 1]), ["cutout"], seed=0).numpy()
    assert_matches(
        lambda x: augment(x, ["cutout"], seed=0), lambda x: x * masks, normal(2, 4, 6, 2)
    )


def test_each_transform_applies_to_each_image_with_the_probability():
    marks = [lambda x, seed: x + 1, lambda x, seed: x + 2]
    outcomes = augment(tf.zeros([4000, 1, 1, 1]), marks, probability=0.25, seed=0)
    shares = np.bincount(np.ravel(outcomes).astype(int)) / 4000
    np.testing.assert_allclose(shares, np.array([9, 3, 3, 1]) / 16, atol=0.02)


@quick
@given(st.tuples(*[st.integers(1, 9)] * 4), st.sampled_from([tf.float32, tf.bfloat16, tf.float64]))
def test_shape_and_dtype_stay_and_probability_zero_changes_nothing(shape, dtype):
    images = tf.cast(normal(*shape), dtype)
    changed = augment(images, seed=0)
    assert (changed.shape, changed.dtype) == (shape, dtype)
    np.testing.assert_array_equal(augment(images, probability=0, seed=0), images)


def test_a_seed_fixes_the_changes_and_none_gives_new_ones():
    images = tf.constant(normal(4, 8, 8, 3))
    traced = tf.function(augment, autograph=False).get_concrete_function(tf.TensorSpec([None] * 4))
    np.testing.assert_array_equal(augment(images, seed=3), augment(images, seed=3))
    assert np.any(augment(images, seed=3) != augment(images, seed=4))
    assert np.any(augment(images) != augment(images))
    assert np.any(traced(images) != traced(images))


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (np.zeros([1, 4, 4, 1], np.uint8), {}, TypeError, "`images`.*not uint8"),
        (normal(2, 4), {}, ValueError, r"`images`.*not \(2, 4\)"),
        ((normal(1, 4, 4, 1), normal(1)), {}, ValueError, "`images`.*not tuple"),
        (normal(1, 4, 4, 1), {"transforms": ["flip"]}, ValueError, "`transforms`.*flip"),
        (normal(1, 4, 4, 1), {"transforms": "color"}, ValueError, "`transforms` must be a list"),
        (normal(1, 4, 4, 1), {"probability": 50}, ValueError, "`probability`.*not 50"),
    ],
)
def test_bad_input(images, options, error, message):
    with pytest.raises(error, match=message):
        augment(images, **options)
