"""Keras numbers its layers by how many the process has made, which must not change a run."""

import keras
import tensorflow as tf

import gantrain
from tests import zoo


def trained(first):
    keras.utils.set_random_seed(0)
    noise = keras.Input([4])
    shared = keras.layers.Dense(16, name="shared")(noise)
    branches = [keras.layers.Dense(3, name=f"dense_{first + i}")(shared) for i in range(4)]
    generator, critic = keras.Model(noise, keras.layers.Add()(branches)), keras.layers.Dense(1)

    def build():
        real, noise = gantrain.data.noise([8, 3], seed=0), gantrain.data.noise([8, 4], seed=1)
        model = gantrain.gan_model(generator, critic, real, noise)
        return model, gantrain.gan_loss(model)

    return zoo.run(build, 3, optimizer="keras_adam")


def test_the_rounding_is_the_same_where_the_numbers_gain_a_digit():
    expected = trained(1)
    assert not zoo.changed(expected, trained(8))
    assert not zoo.changed(expected, trained(98))


def test_ops_keep_a_name_that_the_user_gave(graph):
    gantrain.network(keras.layers.Dense(1, name="block_12"), "Mine")(tf.ones([2, 2]))
    assert any("/block_12" in op.name for op in graph.get_operations())
