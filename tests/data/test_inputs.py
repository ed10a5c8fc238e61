import decimal

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import gantrain
from gantrain import data
from tests import zoo
from tests.zoo import v1


def draws(make, steps):
    """What `make()` gives on each of some training steps."""
    with tf.Graph().as_default():
        tensors = make()
        used = sum(tf.reduce_sum(tf.cast(t, tf.float32)) for t in tf.nest.flatten(tensors))
        loss = v1.get_variable("w", initializer=0.0) * used
        op = gantrain.create_train_op(loss, v1.train.GradientDescentOptimizer(0.0))
        with zoo.session() as session:
            return [session.run([op, tensors])[1] for _ in range(steps)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(length=st.integers(1, 12), batch=st.integers(1, 9), seed=st.integers(0, 2**40))
def test_each_epoch_has_every_example_once(length, batch, seed):
    stream = np.concatenate(
        draws(lambda: data.batches(np.arange(length), batch, seed=seed), length)
    )
    np.testing.assert_array_equal(np.sort(stream.reshape(batch, length)), [range(length)] * batch)


def test_the_order_is_fixed_for_good_and_differs_by_epoch_and_seed():
    def order(seed):
        return np.concatenate(draws(lambda: data.batches(np.arange(6), 4, seed=seed), 3)).tolist()

    epochs = [np.random.RandomState([0, 7, epoch]).permutation(6) for epoch in (0, 1)]
    assert order(7) == np.concatenate(epochs).tolist() != order(8)


def test_parts_stay_together_with_their_structure_and_dtype():
    arrays = {
        "x": np.arange(10, dtype=np.uint8),
        "rest": (np.arange(10.0)[:, None], list(range(10))),
    }
    for batch in draws(lambda: data.batches(arrays, 4, seed=0), 4):
        assert (batch["x"].dtype, batch["rest"][0].dtype) == (np.uint8, np.float64)
        assert batch["x"].tolist() == batch["rest"][0][:, 0].tolist() == batch["rest"][1].tolist()


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, stats.norm()),
        ({"distribution": "uniform"}, stats.uniform(-1, 2)),
    ],
)
def test_noise_has_its_distribution_and_is_fresh(options, reference):
    values = np.array(draws(lambda: [data.noise([500], seed=3, **options) for _ in "ab"], 3))
    assert stats.kstest(values.ravel(), reference.cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(values.reshape(6, -1)) - np.eye(6)).max() < 0.15


def test_categorical_noise_is_even_and_repeats_for_a_seed():
    def labels(seed):
        return draws(
            lambda: data.noise([999], seed=seed, distribution="categorical", categories=3), 2
        )

    assert stats.chisquare(np.bincount(np.ravel(labels(0)), minlength=3)).pvalue > 0.01
    assert np.array_equal(labels(0), labels(0))
    assert not np.array_equal(labels(0), labels(1))


def test_seeds_differ_by_call_and_step():
    seeds = np.array(draws(lambda: [data.seed(), data.seed()], 3))
    assert (seeds.dtype, len(np.unique(seeds.reshape(6, 2), axis=0))) == (np.int32, 6)


def test_an_eager_shuffled_dataset_enters_the_graph():
    dataset = tf.data.Dataset.range(12).shuffle(12, seed=0).map(lambda x: {"x": 2 * x}).batch(4)
    values = np.concatenate([batch["x"] for batch in draws(lambda: data.from_dataset(dataset), 3)])
    assert sorted(values) == list(range(0, 24, 2)) != values.tolist()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.batches(np.zeros([0, 3]), 4, seed=0), "at least one example"),
        (lambda: data.batches((np.zeros(3), np.zeros(4)), 2, seed=0), r"\[\(3,\), \(4,\)\]"),
        (lambda: data.batches([np.zeros(3), np.zeros(3)], 2, seed=0), "a tuple of parts"),
        (lambda: data.batches(np.zeros(3), 0, seed=0), "`batch_size`"),
        (lambda: data.noise([2], seed=None), "`seed`"),
        (lambda: data.noise([2], seed=0, distribution="gauss"), "must be one of"),
        (lambda: data.noise([2], seed=0, distribution="categorical"), "`categories`"),
    ],
)
def test_mistakes(graph, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_the_shipped_digits():
    images, labels = data.mnist()
    assert (images.shape, images.dtype) == ((10000, 28, 28, 1), np.uint8)
    assert labels[:10].tolist() == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert images[0].sum() == 27525


@pytest.mark.parametrize("by_example", [False, True])
@pytest.mark.parametrize(
    ("array", "dtype", "values"),
    [
        (np.array([[20, 0.5, True]], object), tf.float64, [20, 0.5, 1]),
        (np.array([[2**70, decimal.Decimal("0.5")]], object), tf.float64, [2**70, 0.5]),
        (np.array([[1, 258]], ">u2"), tf.uint16, [1, 258]),
        (np.ma.masked_array([[1.5]], [[False]], "float32"), tf.float32, [1.5]),
        (np.array([["a", "bc"]], object), tf.string, [b"a", b"bc"]),
        (np.array([["a", "bc"]], np.dtypes.StringDType()), tf.string, [b"a", b"bc"]),
        (np.array([["a", "bc"]]), tf.string, [b"a", b"bc"]),
    ],
)
def test_an_array_of_any_kind_gives_its_values(array, dtype, values, by_example, graph):
    batch = data.batches(array, 1, seed=0, fn=(lambda x, _: x) if by_example else None)
    assert batch.dtype == dtype
    with zoo.session() as session:
        assert session.run(batch)[0].tolist() == values


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([[1, "a"]], object), "a int, a str"),
        (np.array([[1, None]], object), "a NoneType"),
        (np.ma.masked_array([[1.0]], [[True]]), "masked values"),
        (np.zeros(2, [("age", "i4")]), "structured"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
    ],
)
def test_an_array_that_no_tensor_can_hold_is_refused_by_its_cause(array, cause, graph):
    with pytest.raises((TypeError, ValueError), match=cause):
        data.batches(array, 1, seed=0)


def test_keras_seed_picks_the_sequence_unless_the_graph_has_its_own():
    def drawn(keras_seed, graph_seed=None):
        keras.utils.set_random_seed(keras_seed)
        with tf.Graph().as_default() as graph:
            graph.seed = graph_seed
            seed = data.seed()
            with zoo.session() as session:
                return session.run(seed).tolist()

    assert drawn(1) == drawn(1) != drawn(2)
    assert drawn(1, graph_seed=5) == drawn(2, graph_seed=5) != drawn(1)
