"""Batches from anything with a length and examples by number."""

import threading

import h5py
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain import data
from tests import zoo


class Source:
    def __init__(self, read, length=40):
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        assert type(index) is int
        return self.read(index)


def drawn(make, count):
    """The first batches, as a train op would get them."""
    with tf.Graph().as_default():
        batch, seen = make(), []
        last = tf.nest.flatten(batch)[0]
        weight = tf.Variable(0.0)
        loss = weight * tf.cast(tf.size(last, out_type=tf.int64), tf.float32)
        with tf.control_dependencies([last]):
            op = gantrain.create_train_op(tf.identity(loss), zoo.v1.train.AdamOptimizer())
        with zoo.session() as session:
            seen.extend(session.run([op, batch])[1] for _ in range(count))
    return seen


def test_sources_give_the_batches_that_arrays_do(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        stored = file.create_dataset("x", data=zoo.DATA)
        pairs = Source(lambda i: (zoo.DATA[i], {"row": i}))
        expected = drawn(lambda: data.batches((zoo.DATA, {"row": np.arange(40)}), 12, seed=3), 8)
        for source in (pairs, (stored, {"row": range(40)})):
            np.testing.assert_equal(
                drawn(lambda s=source: data.batches(s, 12, seed=3), 8), expected
            )


def test_a_function_reads_files_and_gets_a_new_seed_on_each_visit(tmp_path):
    for shade in range(3):
        Image.new("L", (2, 1), shade).save(tmp_path / f"{shade}.png")

    def make(seed, threads):
        def read(path, seed):
            return Image.open(path), path.stem, seed

        return lambda: data.batches(
            sorted(tmp_path.iterdir()), 5, seed=seed, fn=read, threads=threads
        )

    pictures, names, seeds = map(np.concatenate, zip(*drawn(make(0, 4), 6), strict=True))
    assert (pictures.shape, pictures.dtype) == ((30, 1, 2), np.uint8)
    assert list(pictures[:, 0, 0]) == list(map(int, names))
    assert len(set(seeds)) == 30
    assert list(drawn(make(0, 1), 6)[-1][2]) == list(seeds[-5:])
    assert set(drawn(make(1, 4), 1)[0][2]).isdisjoint(seeds)


def test_later_batches_are_read_while_the_first_is_waited_for():
    barrier, calls = threading.Barrier(3, timeout=30), iter(range(10**6))

    def read(index):
        if 1 <= next(calls) <= 3:  # The first call only finds the shapes.
            barrier.wait()
        return index

    assert len(drawn(lambda: data.batches(Source(read), 2, seed=0, threads=3), 1)) == 1
    assert not barrier.broken


@pytest.mark.parametrize("error", [KeyError("gone"), StopIteration(), FileNotFoundError(2, "gone")])
def test_an_error_reaches_the_caller_at_the_step_that_needs_the_example(error):
    bad = np.random.RandomState([0, 0, 0]).permutation(40)[17]  # In the third batch.

    def read(index):
        if index == bad:
            raise error
        return zoo.DATA[index, :1]

    steps = []
    with tf.Graph().as_default():
        real = data.batches(Source(read), 8, seed=0)
        model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), real, tf.ones([8, 1]))
        ops = zoo.train_ops(model, gantrain.gan_loss(model), "v1_adam")
        with pytest.raises(type(error)) as raised:
            zoo.train(ops, 9, hooks=[gantrain.hooks.every(1, steps.append)])
    assert (raised.value, steps) == (error, [1, 2])
    assert f"example {bad} of" in error.__notes__[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source(lambda i: np.ones(i + 1)), "`fn` that makes them alike"),
        (Source(lambda i: object()), "holds a object"),
        (Source(int, 0), "at least one example"),
        ((Source(int, 3), np.ones(4)), "as many in each"),
        (tf.data.Dataset.range(3), "Use `data.from_dataset`"),
    ],
)
def test_mistakes(source, message):
    with pytest.raises((TypeError, ValueError, tf.errors.OpError), match=message):
        drawn(lambda: data.batches(source, 4, seed=0), 1)
