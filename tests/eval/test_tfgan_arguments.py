"""Unusual arguments that TF-GAN's evaluation functions take."""

import numpy as np
import pytest
import tensorflow as tf

from gantrain import eval as ev

X, Y = np.random.RandomState(0).randn(2, 6, 3).astype("float32")


@pytest.mark.parametrize("num_batches", [1, 4])
def test_a_classifier_may_take_a_dict(num_batches):
    outputs = ev.run_classifier_fn({"x": X, "y": Y}, lambda d: d["x"] - d["y"], num_batches)
    np.testing.assert_array_equal(outputs, X - Y)


def test_the_block_size_may_be_a_tensor():
    distance = ev.kernel_classifier_distance_from_activations
    assert distance(X, Y, tf.constant(3)) == distance(X, Y, 3) != distance(X, Y)


def test_principal_axes_need_no_random_directions():
    real, fake = np.random.RandomState(0).randn(2, 2, 8, 8, 1)
    unused = {"random_sampling_count": 0, "random_projection_dim": 0}
    np.testing.assert_array_equal(
        ev.sliced_wasserstein_distance(real, fake, use_svd=True, **unused),
        ev.sliced_wasserstein_distance(real, fake, use_svd=True),
    )


def test_a_grid_has_no_negative_sides():
    with pytest.raises(ValueError, match="`grid_shape`"):
        ev.python_image_grid(np.ones([6, 2, 2, 1]), (-2, -3))
