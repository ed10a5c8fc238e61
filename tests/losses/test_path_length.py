import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import losses


@pytest.mark.parametrize("layers", [(), (4,)])
def test_it_is_the_spread_of_a_normal_vectors_length(layers):
    # Each style value is 2 times one pixel, so a length is 2 / √64 times that of 64 normal values.
    def synthesis(styles):
        return 2 * tf.reshape(styles, [-1, 8, 8, 1])

    def mapping(noise):
        return tf.reshape(noise, [-1, *layers, 64 // np.prod(layers, dtype=int)])

    noise = tf.zeros([8000, 64])
    critic = keras.layers.Flatten()
    model = gantrain.gan_model(lambda z: synthesis(mapping(z)), critic, synthesis(noise), noise)
    squared = 4 / np.prod(layers)
    found = [losses.path_length(mapping, synthesis, rate=rate)(model) for rate in (0, 1)]
    # At rate 1 the target is the batch's mean. The variance of that length is about a half.
    np.testing.assert_allclose(found, [squared, squared / 128], rtol=0.08)
