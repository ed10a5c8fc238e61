import numpy as np
import pytest
import tensorflow as tf

from gantrain import features
from gantrain._base.graphs import upstream
from tests.features import helpers
from tests.features.helpers import session, v1, variable_shapes


def feed(values, shape=(), **options):
    """What a new pool returns for each value in turn."""
    with tf.Graph().as_default():
        given = v1.placeholder(tf.float32, shape)
        pooled = features.tensor_pool(given, **options)
        assert pooled.shape.as_list() == list(shape)
        with session() as opened:
            return [opened.run(pooled, {given: value}).tolist() for value in values]


def test_it_fills_and_then_returns_each_entry_once():
    results = feed(range(200), pool_size=5, pooling_probability=1.0)
    assert results[:5] == [0, 1, 2, 3, 4]
    ages = np.arange(5, 200) - results[5:]
    assert ages.min() == 1
    assert ages.max() > 10
    assert ages.mean() == pytest.approx(5, abs=0.7)
    assert len(set(results[5:])) == 195


@pytest.mark.parametrize("probability", [0.0, 0.3])
def test_old_entries_come_at_the_given_rate_and_repeat_between_runs(probability):
    results = feed(range(500), pool_size=3, pooling_probability=probability)
    assert np.mean(results != np.arange(500)) == pytest.approx(probability, rel=0.2)
    assert results == feed(range(500), pool_size=3, pooling_probability=probability)


def test_size_zero_is_no_pool():
    value = object()
    assert features.tensor_pool(value, pool_size=0) is value


def test_a_nest_of_any_dtypes_stays_together(graph):
    n = v1.placeholder(tf.int32, [])
    half = tf.cast(tf.fill([2, 3], n), tf.bfloat16)
    pooled = features.tensor_pool(({"n": n, "none": None}, [half, tf.as_string(n), n % 2 > 0]), 3)
    assert pooled[0].pop("none") is None
    with session() as opened:
        results = [opened.run(pooled, {n: i}) for i in range(30)]
    assert [named["n"] for named, _ in results] != list(range(30))
    for named, (half, text, odd) in results:
        assert (half == named["n"]).all()
        assert (int(text), odd) == (named["n"], named["n"] % 2)


@pytest.mark.parametrize("shape", [[1], [None]])
def test_what_is_not_finite_passes_through_and_is_not_stored(shape):
    values = [[1], [np.nan], [2], [np.inf], [3]]
    results = feed(values, shape, pool_size=1, pooling_probability=1.0)
    np.testing.assert_equal(results, [[1], [np.nan], [1], [np.inf], [2]])


def test_a_short_batch_passes_through_and_a_longer_one_restarts_the_pool():
    values = [[1], [2], [3, 3], [4, 4], [5], [6, 6]]
    results = feed(values, [None], pool_size=1, pooling_probability=1.0)
    assert results == [[1], [1], [3, 3], [3, 3], [5], [4, 4]]


def test_each_call_has_its_own_variables_outside_any_scope(graph):
    with v1.variable_scope("Discriminator"):
        features.tensor_pool(tf.zeros([2, 3]), 4)
        features.tensor_pool(tf.zeros([2]), 5)
    assert variable_shapes() == {
        "counters/random": [],
        "pools/tensor_pool/count": [],
        "pools/tensor_pool/values_0": [4, 2, 3],
        "pools/tensor_pool_1/count": [],
        "pools/tensor_pool_1/values_0": [5, 2],
    }
    assert not v1.trainable_variables()


def test_a_step_never_reads_the_whole_pool(graph):
    given = v1.placeholder(tf.float32, [None, 1000])
    pooled = features.tensor_pool(given, 50)
    trace, feeds = v1.RunMetadata(), {given: np.ones([2, 1000])}
    with session() as opened:
        opened.run(pooled, feeds)
        opened.run(pooled, feeds, v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), trace)
    sizes = [
        np.prod([dimension.size for dimension in output.tensor_description.shape.dim])
        for device in trace.step_stats.dev_stats
        for node in device.node_stats
        for output in node.output
    ]
    assert max(sizes) == 2000


def test_only_the_discriminator_step_uses_it(graph):
    model = helpers.image_model(helpers.image_generator(), helpers.image_discriminator())
    ops = helpers.train_ops(model, tensor_pool_fn=features.tensor_pool)
    count = graph.get_operation_by_name("pools/tensor_pool/count")
    assert count in upstream(ops.discriminator_train_op)
    assert count not in upstream(ops.generator_train_op)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([2, None], {}, r"`input_values`.*\(2, None\).*ensure_shape"),
        (None, {}, "`input_values`"),
        ([2], {"pool_size": -1}, "`pool_size`.*-1"),
        ([2], {"pooling_probability": 2}, "`pooling_probability`.*0 to 1, not 2"),
    ],
)
def test_bad_input(graph, shape, options, message):
    with pytest.raises(ValueError, match=message):
        features.tensor_pool(v1.placeholder(tf.float32, shape), **options)
