import numpy as np
import pytest
import tensorflow as tf

from gantrain.features import condition_tensor, condition_tensor_from_onehot
from tests.features.helpers import evaluate, normal, v1, variable_shapes


def test_it_adds_a_linear_map_of_the_conditioning(graph):
    tensor, condition = normal(2, 3, 2), normal(2, 2, 2, seed=1)
    given = v1.placeholder_with_default(condition, [None, 2, 2])
    result = condition_tensor(v1.placeholder_with_default(tensor, [None, 3, 2]), given)
    assert result.shape.as_list() == [None, 3, 2]
    assert variable_shapes() == {"dense/kernel": [4, 6], "dense/bias": [6]}
    kernel, bias = v1.trainable_variables()
    value, kernel, slopes = evaluate([result, kernel, tf.gradients(result, [given, kernel, bias])])
    rows = condition.reshape(2, 4)
    np.testing.assert_allclose(value, tensor + (rows @ kernel).reshape(2, 3, 2), atol=1e-6)
    np.testing.assert_allclose(slopes[0].reshape(2, 4), np.ones([2, 6]) @ kernel.T, atol=1e-6)
    np.testing.assert_allclose(slopes[1], rows.T @ np.ones([2, 6]), atol=1e-6)
    np.testing.assert_array_equal(slopes[2], np.full(6, 2))


def test_one_hot_labels_are_embedded_first_and_passes_share_variables(graph):
    results = []
    for reuse in (False, True):
        with v1.variable_scope("D", reuse=reuse):
            results += [condition_tensor_from_onehot(tf.ones([3, 2]), np.eye(4)[[3, 0, 3]], 5)]
    shapes = {"D/embedding": [4, 5], "D/dense/kernel": [5, 2], "D/dense/bias": [2]}
    assert variable_shapes() == shapes
    values, (embedding, kernel, _) = evaluate([results, v1.trainable_variables()])
    np.testing.assert_allclose(values, [1 + embedding[[3, 0, 3]] @ kernel] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("condition", "shapes", "message"),
    [
        (condition_tensor, ([2, 3], [2]), "`conditioning`.*rank 2"),
        (condition_tensor, ([2, None], [2, 3]), "Axis 1 of `tensor`"),
        (condition_tensor, ([2, 3], [4, 3]), "one batch size"),
        (condition_tensor_from_onehot, ([2, 3], [2]), "`one_hot_labels`.*tf.one_hot"),
    ],
)
def test_bad_input(graph, condition, shapes, message):
    with pytest.raises(ValueError, match=message):
        condition(*(v1.placeholder(tf.float32, shape) for shape in shapes))
