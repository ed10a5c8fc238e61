"""Batches from `tf.data` and noise from `tf.random`: across resumes, under hooks and in loops."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import data
from gantrain._base.devices import session_config
from gantrain._graph import repeatability
from tests import zoo
from tests.zoo import v1


def numbers(count, repeat=1):
    rows = tf.data.Dataset.range(count, output_type=tf.float32).repeat(repeat)
    return rows.map(lambda x: tf.reshape(x, [1, 1]))


def one_shot(dataset):
    return v1.data.make_one_shot_iterator(dataset).get_next()


def seen(make_input, steps, logdir=None, make_hooks=lambda real, loss: (), schedule="joint"):
    """The inputs that training took, up to a step or to their end."""
    taken = []

    def note(value):
        taken.append(value.item())
        return value

    with tf.Graph().as_default() as graph:
        graph.seed = 0
        real = make_input()
        # The gradient passes here in training, and in no fetch of a loss.
        noted = tf.custom_gradient(
            lambda x, real: (x, lambda dx: (dx * tf.numpy_function(note, [real], "float32"), None))
        )
        critic = zoo.linear(1)
        model = gantrain.gan_model(zoo.linear(0), critic, real, real)
        loss = gantrain.gan_loss(model)
        loss = loss._replace(generator_loss=noted(loss.generator_loss, real[0, 0]))
        still = keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0)
        ops = gantrain.gan_train_ops(model, loss, *still)
        zoo.train(ops, steps, logdir, make_hooks(real, loss), zoo.SCHEDULES[schedule])
    return taken


def made_eagerly():
    with tf.__internal__.eager_context.eager_mode():
        dataset = numbers(99)
    return data.from_dataset(dataset)


@pytest.mark.parametrize(
    ("make_input", "schedule", "expected"),
    [
        (made_eagerly, "joint", [0, 1, 2, 3, 4, 5]),
        (lambda: data.from_dataset(numbers(5, -1)), "sequential", [0, 2, 4, 1, 3, 0]),
        (lambda: one_shot(numbers(99)), "joint_1_3", [0, 3, 6, 9, 12, 15]),
        (
            lambda: tf.function(v1.data.make_one_shot_iterator(numbers(9)).get_next)(),
            "joint",
            range(6),
        ),
    ],
)
def test_a_resume_goes_on_with_the_next_batch(make_input, schedule, expected, tmp_path):
    legs = [seen(make_input, steps, tmp_path, schedule=schedule) for steps in (2, 4, 6)]
    assert np.ravel(legs).tolist() == list(expected)


@pytest.mark.parametrize("source", [data.from_dataset, one_shot])
def test_data_that_has_ended_starts_a_new_pass(source, tmp_path):
    legs = [seen(lambda: source(numbers(3)), steps, tmp_path) for steps in (1, 99, 99)]
    assert legs == [[0], [1, 2], [0, 1, 2]]


def test_other_data_gets_a_whole_pass(tmp_path):
    assert seen(lambda: data.from_dataset(numbers(9)), 2, tmp_path) == [0, 1]
    for _ in "ab":
        other = seen(lambda: data.from_dataset(numbers(5).map(lambda x: x + 10)), 99, tmp_path)
        assert sorted(other) == [10, 11, 12, 13, 14]


def test_so_does_data_that_a_run_used_up_exactly(tmp_path):
    legs = [seen(lambda: data.from_dataset(numbers(2)), steps, tmp_path) for steps in (2, 4)]
    assert legs == [[0, 1], [0, 1]]
    with pytest.raises(ValueError, match="resumes at the end of its data"):
        seen(lambda: one_shot(numbers(2)), 6, tmp_path)


def normal():
    return tf.random.normal([1, 1])


@pytest.mark.parametrize(
    "noise", [normal, lambda: tf.function(lambda: tf.cond(normal() < 99, normal, normal))()]
)
def test_seeded_noise_is_new_after_each_resume_and_repeats_with_the_run(noise, tmp_path):
    first, second = ([seen(noise, n, tmp_path / run) for n in (2, 4, 6)] for run in "ab")
    assert len(set(np.ravel(first))) == 6
    assert first == second


class Fetching(v1.train.SessionRunHook):
    def __init__(self, fetches):
        self.fetches, self.results, self.unrelated = fetches, [], v1.placeholder(tf.int32)

    def before_run(self, run_context):
        return v1.train.SessionRunArgs(self.fetches, {self.unrelated: 1})

    def after_run(self, run_context, run_values):
        self.results.append(run_values.results)


@pytest.mark.parametrize("make_input", [lambda: one_shot(numbers(4)), normal])
def test_a_hook_gets_the_rounds_draw_and_takes_none(make_input):
    def watching(real, loss):
        fetches = {real: [real.name, (loss.discriminator_loss, tf.constant(7))]}
        made.append(Fetching(fetches))
        return [made[0], v1.train.LoggingTensorHook([loss.generator_loss], every_n_iter=1)]

    made = []
    taken = seen(make_input, 4, None, watching)
    assert taken == seen(make_input, 4)
    results = [next(iter(result.values())) for result in made[0].results]
    assert results == [[x, (-x, 7)] for x in taken]


def test_a_hook_that_would_take_a_batch_by_itself_is_refused():
    class Peeking(v1.train.SessionRunHook):
        def __init__(self, tensor):
            self.tensor = tensor

        def after_run(self, run_context, run_values):
            run_context.session.run(self.tensor)

    def batches():
        return data.from_dataset(numbers(9))

    assert seen(batches, 2, None, lambda *_: [Peeking(batches())]) == [0, 1]  # Its own iterator.
    with pytest.raises(ValueError, match=r"hook Peeking fetches .*before_run"):
        seen(batches, 2, None, lambda _, loss: [Peeking(loss.generator_loss)])


@pytest.mark.parametrize(
    "looped",
    [
        lambda drop, x: tf.map_fn(drop, x),
        lambda drop, x: tf.map_fn(lambda pair: tf.map_fn(drop, pair), tf.reshape(x, [2, 2, 64])),
        lambda drop, x: keras.ops.scan(lambda carry, row: (carry, drop(row)), x[0], x)[1],
    ],
)
def test_dropout_has_a_new_mask_in_each_iteration_and_its_gradient_has_the_same(looped, graph):
    dropout, x = keras.layers.Dropout(0.5), tf.ones([4, 64])
    dropout.build([64])
    outputs = gantrain.network(lambda x: looped(lambda y: dropout(y), x), "Net")(x)
    fetches = tf.reshape(outputs, [4, 64]), *tf.gradients(outputs, x)
    with zoo.session() as session:
        masks, gradient = session.run(fetches)
    assert len(np.unique(masks, axis=0)) == 4
    np.testing.assert_equal(gradient, masks)


def test_a_hook_sees_both_losses_with_a_pool_dropout_and_the_control_flow_of_tensorflow_1(
    graph, request
):
    def critic(x, _):
        with v1.variable_scope(v1.get_variable_scope(), reuse=v1.AUTO_REUSE):
            gain = v1.get_variable("gain", initializer=1.0)
            mean = v1.get_variable("mean", initializer=0.0, trainable=False)
        is_training = v1.placeholder_with_default(True, [])
        return gain * tf.nn.dropout(x, 0.1) - tf.cond(is_training, lambda: 0.0, mean.read_value)

    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    model = gantrain.gan_model(zoo.linear(1), critic, one_shot(numbers(8)), normal())
    g, d = gantrain.gan_loss(model, tensor_pool_fn=gantrain.features.tensor_pool)
    d += gantrain.losses.lazy(lambda _: tf.constant(1.0), 2)(model)
    ops = zoo.train_ops(model, gantrain.GANLoss(g, d), "v1_adam")
    final = zoo.train(ops, 4, hooks=[hook := Fetching([g + d, d])])
    assert (len(hook.results), final["pools/tensor_pool/count"]) == (4, 4)


def test_stargans_targets_need_no_initialization(graph):
    targets = gantrain.generate_stargan_random_domain_target(50, 3)
    with v1.Session() as session:
        first, second = session.run(targets), session.run(targets)
    assert (first.sum(1) == 1).all()
    assert first.any(0).all()
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function])
def test_a_sum_keeps_its_order_whichever_terms_memory_is_free(wrap, graph):
    """In float32, (1e8 - 1e8) + 1 is 1, and (1 - 1e8) + 1e8 is 0."""
    large, small = v1.placeholder(tf.float32, [64]), v1.placeholder(tf.float32, [64])
    negative = -large
    total = wrap(lambda: tf.add_n([large, negative, tf.abs(small)]))()
    repeatability.fix_order_of_sums(graph)
    with v1.Session(config=session_config()) as session:
        feeds = {large: np.full(64, 1e8), small: np.ones(64)}
        assert (session.run([total, negative], feeds)[0] == 1).all()


def test_a_loss_of_gradients_repeats_bit_for_bit():
    def final():
        keras.utils.set_random_seed(0)
        with tf.Graph().as_default():
            model, (g, d) = zoo.plain(zoo.closure)()
            field = tf.gradients(g, model.generator_variables)
            field += tf.gradients(d, model.discriminator_variables)
            norm = tf.add_n([tf.reduce_sum(x**2) for x in field])
            ops = zoo.train_ops(model, gantrain.GANLoss(g + norm, d + norm))
            return zoo.train(ops, 300, schedule=zoo.SCHEDULES["joint"])

    assert not zoo.changed(final(), final())


@pytest.mark.parametrize(
    "make",
    [keras.optimizers.Adam, keras.optimizers.RMSprop, lambda: v1.train.MomentumOptimizer(1, 0.5)],
)
def test_a_sparse_gradient_takes_the_step_of_the_equal_dense_one(make):
    def table_after_two_steps(look_up):
        with tf.Graph().as_default():
            table = v1.get_variable("table", initializer=np.zeros([3, 1], np.float32))
            labels = v1.placeholder(tf.int32, [4])
            op = gantrain.create_train_op(tf.reduce_sum((look_up(table, labels) - 1) ** 2), make())
            with zoo.session() as session:
                for batch in [0, 0, 0, 1], [2, 2, 0, 0]:
                    session.run(op, {labels: batch})
                return session.run(table)

    dense = table_after_two_steps(lambda table, labels: tf.one_hot(labels, 3) @ table)
    np.testing.assert_allclose(table_after_two_steps(tf.gather), dense, rtol=1e-6)
