"""Unusual arguments that TF-GAN takes, and absurd ones."""

import numpy as np
import pytest
import tensorflow as tf

from gantrain import features
from tests.features.helpers import evaluate, session, v1, variable_shapes

pytestmark = pytest.mark.usefixtures("graph")
SGD = v1.train.GradientDescentOptimizer(0.0)


def test_one_value_for_each_example_can_be_conditioned():
    assert features.condition_tensor(tf.ones([2]), tf.ones([2, 3])).shape == [2]
    assert variable_shapes() == {"dense/kernel": [3, 1], "dense/bias": [1]}


def test_the_spectral_regularizer_takes_a_name():
    loss = features.spectral_norm_regularizer(2.0, 50)(tf.linalg.diag([3.0, 1.0]), name="mine")
    assert loss.op.name.endswith("/mine")
    assert evaluate(loss) == pytest.approx(6)


@pytest.mark.parametrize("kind", [list, np.array, tf.constant])
def test_the_axes_to_clip_over_may_be_a_tensor(kind):
    w = v1.get_variable("w", initializer=[[3.0, 4.0], [0.0, 0.5]])
    step = features.VariableClippingOptimizer(SGD, [(w, kind([-1]))], 1.0).minimize(w[0, 0])
    with session() as opened:
        opened.run(step)
        np.testing.assert_allclose(opened.run(w), [[0.6, 0.8], [0, 0.5]], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: features.VBN(x, epsilon=-1.0), "epsilon"),
        (lambda x: features.VBN(x, axis=1.0), "axis"),
        (lambda x: features.group_norm(x, 1, epsilon=float("nan")), "epsilon"),
        (lambda x: features.instance_norm(x, epsilon="1e-3"), "epsilon"),
        (lambda x: features.spectral_norm_regularizer(1.0, 0), "power_iteration_rounds"),
        (
            lambda x: features.spectral_normalization_custom_getter(bool, -1),
            "power_iteration_rounds",
        ),
        (lambda x: features.VariableClippingOptimizer(SGD, [(x, [4])], 1), "vars_to_clip_dims"),
    ],
)
def test_absurd_settings_are_refused_by_name(call, name):
    with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
        call(v1.get_variable("x", [2, 2, 2, 2]))
