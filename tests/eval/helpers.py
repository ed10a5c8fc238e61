import numpy as np
import tensorflow as tf
from hypothesis import settings

quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)


def two_sets(n=60, m=50, width=6, seed=0):
    """Correlated float64 features, the second set shifted and stretched."""
    rng = np.random.RandomState(seed)
    mix = rng.randn(width, width) / np.sqrt(width)
    return rng.randn(n, width) @ mix, 1.2 * rng.randn(m, width) @ mix + 0.2


def eagerly(fn, *arrays):
    return tf.nest.map_structure(np.asarray, fn(*arrays))


def in_graph(fn, *arrays):
    """Runs `fn` in a session, on placeholders whose number of rows is unknown."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(a.dtype, [None, *a.shape[1:]]) for a in arrays]
        outputs = fn(*inputs)
        session.run(tf.compat.v1.global_variables_initializer())
        return session.run(outputs, dict(zip(inputs, arrays, strict=True)))


def in_function(fn, *arrays):
    return eagerly(tf.function(fn, autograph=False), *arrays)


modes = [eagerly, in_graph, in_function]
