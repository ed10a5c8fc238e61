"""The average of a generator whose inputs are training data, as in image-to-image translation."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import data, hooks
from gantrain._graph.examples import may_hold_examples
from tests import zoo

pytestmark = pytest.mark.unoptimized

SOURCES = np.random.RandomState(0).normal(3, 1, [4096, 2]).astype(np.float32)


def from_arrays():
    return data.batches(SOURCES, 256, seed=1)


def from_iterator():
    return data.from_dataset(tf.data.Dataset.from_tensor_slices(SOURCES).batch(256).repeat())


def decay(step):
    """The average stands still from step 10, while the generator moves on."""
    return tf.where(step < 10, 0.5, 1.0)


def trained(steps, logdir=None, more_hooks=(), source=from_arrays, average=True, frozen=False):
    """Returns the generator and its average."""
    keras.utils.set_random_seed(0)
    generator, critic, averaged = zoo.sequential(2, 3), zoo.sequential(3, 1), zoo.unbuilt(2, 3)
    generator.layers[0].trainable = not frozen
    with tf.Graph().as_default():
        model = gantrain.gan_model(generator, critic, zoo.inputs(256)[0], source())
        optimizers = keras.optimizers.Adam(0.1), keras.optimizers.Adam()
        ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), *optimizers)
        averaging = [hooks.AverageWeights(generator, averaged, decay)] * average
        zoo.train(ops, steps, logdir, [*averaging, *more_hooks])
    return generator, averaged


def test_a_checkpoint_holds_no_input(tmp_path):
    trained(3, tmp_path)
    names = [name for name, _ in tf.train.list_variables(tmp_path)]
    stored = b"".join(np.asarray(tf.train.load_variable(tmp_path, n)).tobytes() for n in names)
    assert any("moving_mean" in name for name in names if name.startswith("hooks/average"))
    assert not any(row.tobytes() in stored for row in SOURCES)


@pytest.mark.parametrize("source", [from_arrays, from_iterator])
def test_batch_statistics_fit_the_averaged_weights_and_training_is_unchanged(source):
    generator, averaged = trained(50, source=source)
    kernel, bias, _, _, mean, variance = averaged.get_weights()[:6]
    hidden = SOURCES @ kernel + bias
    np.testing.assert_allclose(variance, hidden.var(0), rtol=0.07)
    np.testing.assert_allclose((mean - hidden.mean(0)) / hidden.std(0), 0, atol=0.05)
    assert not np.allclose(variance, generator.get_weights()[5], rtol=0.2)
    alone, _ = trained(50, source=source, average=False)
    np.testing.assert_equal(generator.get_weights(), alone.get_weights())


def test_neither_a_resume_nor_a_watcher_changes_the_average(tmp_path):
    _, unbroken = trained(7)
    trained(3, tmp_path)
    _, resumed = trained(7, tmp_path, [hooks.every(2, lambda step: None)])
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())


def test_state_that_the_average_does_not_measure_follows_the_generator():
    generator, averaged = trained(2, frozen=True)
    np.testing.assert_array_equal(averaged.get_weights()[0], generator.get_weights()[0])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: data.noise([4, 2], seed=0), False),
        (lambda: data.noise([4, 2], seed=0, distribution="uniform"), False),
        (lambda: 3 + tf.random.normal([4, 2], stddev=2.0), False),
        (lambda: data.batches(np.arange(8), 4, seed=0), False),
        (from_arrays, True),
        (from_iterator, True),
        (lambda: from_arrays() + data.noise([256, 2], seed=0), True),
        (lambda: SOURCES[:4] * data.noise([4, 1], seed=0), True),
        (lambda: data.batches(np.int32(SOURCES), 4, seed=0), True),
    ],
)
def test_only_noise_and_labels_count_as_safe_to_store(make, expected, graph):
    assert may_hold_examples(make()) == expected
