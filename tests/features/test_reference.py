import numpy as np
import pytest
import tensorflow as tf

from gantrain import features
from tests.features.helpers import evaluate
from tests.reference import cases


@pytest.mark.parametrize(("name", "args", "kwargs", "expected"), cases("features"))
def test_values_match_tfgan_eagerly_and_in_a_graph(name, args, kwargs, expected):
    feature = getattr(features, name)
    np.testing.assert_allclose(feature(*args, **kwargs), expected, rtol=1e-5, atol=1e-6)
    with tf.Graph().as_default():
        value = evaluate(feature(*args, **kwargs))
    np.testing.assert_allclose(value, expected, rtol=1e-5, atol=1e-6)


def test_virtual_batch_norm_matches_tfgan():
    norm = features.VBN([[[1.0], [2.0]], [[3.0], [7.0]], [[-1.0], [0.0]]])
    np.testing.assert_allclose(norm([[[5.0], [1.0]]]), [[[1.1054524], [-0.50247836]]], rtol=1e-6)


def test_the_normalized_reference_batch_matches_tfgan():
    norm = features.VBN([[1.0, 2.0], [3.0, -1.0], [0.0, 4.0]])
    expected = [[-0.26717544, 0.16220218], [1.3358771, -1.2976177], [-1.0687016, 1.1354154]]
    np.testing.assert_allclose(norm.reference_batch_normalization(), expected, rtol=1e-5)
