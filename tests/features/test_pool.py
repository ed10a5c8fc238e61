import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import features
from gantrain._base.graphs import upstream
from tests import zoo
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


def test_an_entry_returns_only_for_a_batch_of_its_size():
    values = [[1], [2], [3, 3], [4, 4], [5], [6]]
    results = feed(values, [None], pool_size=1, pooling_probability=1.0)
    assert results == [[1], [1], [3, 3], [3, 3], [5], [5]]


@pytest.mark.parametrize("shape", [[None, None, 1], [2, None, None], None])
def test_any_dimension_may_be_unknown_in_a_session_that_initialized_nothing(shape, graph):
    given = v1.placeholder(tf.int32, shape)
    pooled = features.tensor_pool(given, 1, 1.0)
    values = [np.full([2, width, 1], width) for width in (3, 1, 5, 2)]
    with v1.Session() as opened:
        results = [opened.run(pooled, {given: value}) for value in values]
    np.testing.assert_equal(results, values[:1] + values[:-1])


def test_each_call_has_its_own_variables_outside_any_scope(graph):
    with v1.variable_scope("Discriminator"):
        features.tensor_pool(tf.random.normal([2, 3]), 4)
        features.tensor_pool(tf.random.normal([2]), 5)
    assert variable_shapes() == {
        "pools/tensor_pool/count": [],
        "pools/tensor_pool/entries_0": [4],
        "pools/tensor_pool/seed": [],
        "pools/tensor_pool_1/seed": [],
        "pools/tensor_pool_1/count": [],
        "pools/tensor_pool_1/entries_0": [5],
    }
    assert not v1.trainable_variables()


def translation(source_of, pool=lambda values: features.tensor_pool(values, 3, 0.9)):
    """The pool holds the generator's inputs, which are training examples."""
    keras.utils.set_random_seed(0)
    generator, critic = keras.layers.Dense(3), keras.layers.Dense(1)

    def build():
        model = gantrain.gan_model(
            generator, lambda *pair: critic(tf.concat(pair, 1)), zoo.inputs()[0], source_of()
        )
        return model, gantrain.gan_loss(model, tensor_pool_fn=pool)

    return build


def batches():
    return gantrain.data.batches(zoo.DATA, 8, seed=3)


def from_dataset():
    dataset = tf.data.Dataset.from_tensor_slices(zoo.DATA).repeat().batch(8, drop_remainder=True)
    return gantrain.data.from_dataset(dataset)


def joined(values):
    return tf.split(features.tensor_pool(tf.concat(values, 1), 3), 2, 1)


def masked(values):
    source, generated = values
    return source, features.tensor_pool(tf.where([True, True, True], source, generated), 3)


@pytest.mark.parametrize(
    "parts", [(batches,), (from_dataset,), (batches, joined), (batches, masked)]
)
def test_a_checkpoint_holds_no_pooled_training_example(parts, tmp_path):
    live = zoo.run(translation(*parts), 5, tmp_path)
    assert any(
        row[:1].tobytes() in b"".join(live["pools/tensor_pool/entries_0"]) for row in zoo.DATA
    )
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("model.ckpt-*"))
    assert not any(row.tobytes() in stored for row in zoo.DATA)
    assert zoo.run(translation(*parts), 9, tmp_path)["global_step"] == 9


def test_a_resume_reads_the_pooled_examples_again(tmp_path):
    zoo.run(translation(batches), 5, tmp_path)
    resumed, whole = zoo.run(translation(batches), 9, tmp_path), zoo.run(translation(batches), 9)
    assert not zoo.changed(whole, resumed)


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
        ([2], {"pool_size": -1}, "`pool_size`.*-1"),
        ([2], {"pooling_probability": 2}, "`pooling_probability`.*0 to 1, not 2"),
    ],
)
def test_bad_input(graph, shape, options, message):
    with pytest.raises(ValueError, match=message):
        features.tensor_pool(v1.placeholder(tf.float32, shape), **options)
