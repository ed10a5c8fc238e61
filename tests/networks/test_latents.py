import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from gantrain import networks

RANDOM = np.random.RandomState(0)
MATRIX = RANDOM.randn(3, 8).astype("float32")


def linear():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(8, use_bias=False)])
    model.set_weights([MATRIX])
    return model


def test_a_projection_on_a_linear_generator_is_least_squares():
    wanted = RANDOM.randn(2, 8)
    latents, images, distances = networks.project(linear(), wanted)
    assert_allclose(latents, wanted @ np.linalg.pinv(MATRIX), atol=1e-3)
    assert_allclose(images, latents @ MATRIX, atol=1e-5)
    assert_allclose(distances, np.mean((images - wanted) ** 2, 1), rtol=1e-4)


def test_a_function_with_labels_candidates_and_a_distance_of_ones_own():
    def generator(inputs):
        return tf.sin(inputs[0]) + inputs[1]

    def distance(a, b):
        return tf.reduce_sum(tf.abs(a - b), 1)

    options = {"labels": np.float32([[1], [2]]), "candidates": [[0.0], [4.0]], "distance": distance}
    found = networks.project(generator, [[1.1], [1.2]], **options)
    assert_allclose(found.latents[:, 0], [np.arcsin(0.1), np.pi + np.arcsin(0.8)], atol=1e-2)


def test_any_generator_is_truncated_by_its_noise():
    noise = RANDOM.randn(2, 3)
    assert_allclose(networks.truncated(linear(), 0.5)(noise), 0.5 * noise @ MATRIX, atol=1e-5)


def test_a_stylegan2_inside_another_model_is_not_left_untruncated():
    inner = networks.stylegan2_generator((16, 16, 1), latent_size=2, style_size=2, width=1)
    outer = keras.Sequential([keras.Input([2]), inner, keras.layers.Rescaling(0.5, 0.5)])
    with pytest.raises(ValueError, match="Truncate the StyleGAN2 itself"):
        networks.truncated(outer, 0.5)


def test_mistakes():
    with pytest.raises(TypeError, match="are uint8"):
        networks.project(linear(), np.zeros([1, 8], np.uint8))
    inputs = [keras.Input([3]), keras.Input([3])]
    conditional = keras.Model(inputs, keras.layers.Add()(inputs))
    with pytest.raises(TypeError, match="Give `labels`"):
        networks.project(conditional, np.zeros([1, 3]))
    with pytest.raises(ValueError, match="one for each of 2 images"):
        networks.project(conditional, np.zeros([2, 3]), labels=1)
    with pytest.raises(TypeError, match="takes no `labels`"):
        networks.project(linear(), np.zeros([1, 8]), labels=[0])
    with pytest.raises(ValueError, match="must be a batch"):
        networks.project(linear(), np.zeros([8]))
    with pytest.raises(TypeError, match="Give `candidates`"):
        networks.project(tf.sin, np.zeros([1, 8]))
    with pytest.raises(ValueError, match=r"`images` are \(1, 7\), but the generator draws"):
        networks.project(linear(), np.zeros([1, 7]))
