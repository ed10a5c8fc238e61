"""Runs that go through a seeded, finite `tf.data` set more than once."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

import gantrain
from tests import zoo

pytestmark = pytest.mark.unoptimized


def train(logdir, last_step, make, in_graph):
    """Returns the first column of each batch that the generator was trained on."""
    seen = []

    def note(batch):
        seen.append(batch[:, 0].tolist())
        return batch

    graph = tf.Graph()
    graph.seed = 1
    tf.random.set_seed(1)
    with graph.as_default() if in_graph else contextlib.nullcontext():
        dataset = make(tf.data.Dataset.from_tensor_slices(np.arange(12, dtype="f")[:, None]))
    with graph.as_default():
        batch = tf.numpy_function(note, [gantrain.data.from_dataset(dataset)], tf.float32)
        batch.set_shape([4, 1])
        model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), batch, batch)
        ops = zoo.train_ops(model, gantrain.gan_loss(model))
        zoo.train(ops, last_step, logdir, schedule=zoo.SCHEDULES["joint"])
    return seen


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("last_steps", [(99, 99, 99), (3, 6, 9)])
def test_each_call_gets_all_examples_in_a_new_order(tmp_path, in_graph, last_steps):
    def shuffled(rows):
        return rows.shuffle(12).batch(4, True)

    passes = [np.ravel(train(tmp_path, n, shuffled, in_graph)).tolist() for n in last_steps]
    assert all(sorted(order) == list(range(12)) for order in passes)
    assert len(set(map(tuple, passes))) == 3


def test_a_pipeline_with_random_augmentation_resumes_exactly(tmp_path):
    def augmented(rows):
        return rows.shuffle(12).map(lambda x: x + tf.random.uniform([])).batch(4, True).repeat(2)

    whole = train(tmp_path / "whole", 99, augmented, in_graph=True)
    parts = [train(tmp_path / "parts", n, augmented, in_graph=True) for n in (4, 99)]
    assert len(whole) == 6
    assert parts[0] + parts[1] == whole
