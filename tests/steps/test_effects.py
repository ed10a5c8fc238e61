"""What would do nothing in a bare graph takes effect, or is reported."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import losses
from tests import zoo
from tests.zoo import v1

PLACES = ["network", "layer", "loss", "lazy penalty"]


def train(place, effect, steps=2, **options):
    def through(where, x):
        if where == place:
            effect(tf.reduce_mean(x))
        return x

    body = keras.Sequential([layers.Dense(3), layers.Lambda(lambda x: through("layer", x), (3,))])
    penalty = losses.lazy(lambda m: through("lazy penalty", tf.reduce_mean(m.generated_data)), 2)
    with tf.Graph().as_default():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(
            lambda z: through("network", body(z)), zoo.linear(1, 1, 1), real, noise
        )
        loss = gantrain.gan_loss(model, lambda m: through("loss", penalty(m)))
        sgd = v1.train.GradientDescentOptimizer(0.01)
        ops = gantrain.gan_train_ops(model, loss, sgd, sgd)
        return zoo.train(ops, steps, schedule=zoo.SCHEDULES["joint"], **options)


@pytest.mark.parametrize("place", PLACES)
def test_a_print_runs_once_a_step_watched_or_not(place, tmp_path):
    stream = f"file://{tmp_path}/printed"
    watched = {"logdir": tmp_path, "save_summaries_steps": 2}
    train(place, lambda x: tf.print("here", x, output_stream=stream), 4, **watched)
    assert (tmp_path / "printed").read_text().count("here") == (2 if "lazy" in place else 4)


@pytest.mark.parametrize("place", PLACES)
def test_a_false_assertion_stops_the_run(place):
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        train(place, lambda x: tf.debugging.assert_greater(x, 1e6, "too small"))


@pytest.mark.filterwarnings("error::UserWarning")
def test_effects_in_branches_loops_and_functions_run(graph, tmp_path):
    def say(word):
        return tf.print(word, output_stream=f"file://{tmp_path}/printed")

    def count(i):
        with tf.control_dependencies([say("loop")]):
            return i + 1

    def network(x):
        tf.cond(x > 0, lambda: say("taken"), lambda: say("skipped"))
        tf.while_loop(lambda i: i < 2, count, [0])
        tf.function(lambda: [say("function"), None][1], autograph=False)()
        tf.debugging.check_numerics(1 / x, "no reciprocal")
        return x

    x = v1.placeholder(tf.float32, [])
    result = gantrain.network(network, "Net")(x)
    with zoo.session() as session:
        session.run(result, {x: 1})
        printed = sorted((tmp_path / "printed").read_text().split())
        assert printed == ["function", "loop", "loop", "taken"]
        with pytest.raises(tf.errors.InvalidArgumentError, match="no reciprocal"):
            session.run(result, {x: 0})


def test_a_print_that_a_loop_skips_is_reported(graph):
    with pytest.warns(UserWarning, match="in a tf.cond or loop is skipped"):
        gantrain.network(lambda x: tf.map_fn(lambda row: [tf.print(row), row][1], x), "Net")(
            tf.ones([2])
        )


def test_an_assertion_runs_under_the_control_flow_of_tensorflow_1(graph, request):
    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    x = v1.placeholder(tf.float32, [])
    result = gantrain.network(lambda x: [tf.debugging.assert_positive(x, "low"), x][1], "Net")(x)
    with zoo.session() as session:
        assert session.run(result, {x: 1}) == 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="low"):
            session.run(result, {x: -1})


@pytest.mark.parametrize("place", ["network", "loss"])
def test_a_summary_of_tensorflow_2_is_reported(place):
    with pytest.warns(UserWarning, match=r"`tf.summary` writes nothing.*losses\.term"):
        train(place, lambda x: tf.summary.scalar("x", x, step=0), 0)


def test_equality_in_functions_is_elementwise_and_graph_idioms_keep_working(graph):
    def generator(x):
        assert x in [x * 2, x]
        assert x != "same"
        with pytest.raises(TypeError, match="cannot see a graph tensor's value"):
            assert not x == 0  # noqa: SIM201
        return tf.where(x == 1.0, 5.0, x) * v1.get_variable("gain", initializer=1.0)

    x = tf.constant([[1.0, 2.0]])
    model = gantrain.gan_model(generator, zoo.linear(1, 1), x, x)
    count = lambda m: tf.reduce_sum(tf.cast(m.generated_data != m.real_data, tf.float32))  # noqa: E731
    with zoo.session() as session:
        assert session.run(model.generated_data).tolist() == [[5, 2]]
        assert session.run(gantrain.gan_loss(model, count).generator_loss) == 1


def test_an_optimizer_lives_as_long_as_its_graph(graph):
    """Or a new one could take its address, and with it its variables."""
    for number in range(3):
        variable = v1.get_variable(f"v{number}", initializer=1.0)
        gantrain.create_train_op(variable**2, keras.optimizers.SGD(), variables_to_train=[variable])
        gc.collect()
    assert len([v for v in v1.global_variables() if "iteration" in v.name]) == 3


@pytest.mark.skipif(not hasattr(keras.optimizers, "OptimizerMap"), reason="Keras 3.13 has none")
def test_an_optimizer_without_one_learning_rate_can_be_watched(tmp_path, monkeypatch):
    def several():
        choice = keras.optimizers.OptimizerMap(
            keras.optimizers.SGD(), {".*bias": keras.optimizers.Adam()}
        )
        return keras.optimizers.MultiOptimizer(choice)

    monkeypatch.setitem(zoo.OPTIMIZERS, "several", several)
    build = zoo.plain(lambda _, outputs, __: layers.Dense(outputs))
    final = zoo.run(build, 1, tmp_path, optimizer="several", save_summaries_steps=1)
    assert final["Generator/0/1_bias"].any()


def penalized(z):
    gain = v1.get_variable("gain", initializer=0.0)
    v1.losses.add_loss(gain + 1, v1.GraphKeys.REGULARIZATION_LOSSES)
    return z * gain


def test_scopes_can_be_entered_again(graph):
    x = tf.ones([1, 1])
    first = gantrain.gan_model(penalized, zoo.linear(1), x, x)
    with v1.variable_scope(first.generator_scope, reuse=True):
        penalized(x)
    scopes = first.generator_scope, "Other"
    second = gantrain.gan_model(penalized, zoo.linear(1), x, x, *scopes)
    assert second.generator_variables[0] is first.generator_variables[0]
    with zoo.session() as session:
        assert session.run(gantrain.gan_loss(second, lambda _: 0.0).generator_loss) == 3


def test_a_functions_penalty_on_its_weights_counts_once_on_two_replicas(graph):
    critic = zoo.linear(1)

    def build():
        noise = gantrain.data.noise([2, 1], seed=0)
        model = gantrain.gan_model(penalized, critic, noise, noise)
        return model, gantrain.gan_loss(model, lambda _: 0.0)

    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    sgd = v1.train.GradientDescentOptimizer(1.0)
    final = zoo.train(gantrain.distributed_train_ops(strategy, build, sgd, sgd), 1)
    np.testing.assert_equal(final["Generator/gain"], -1)


def test_an_empty_logdir_is_refused(graph):
    x = tf.ones([1, 1])
    model = gantrain.gan_model(zoo.linear(1), zoo.linear(1), x, x)
    loss = gantrain.gan_loss(model)
    with pytest.raises(ValueError, match="`logdir` is '', so there is nowhere to save"):
        zoo.train(zoo.train_ops(model, loss, "v1_adam"), 0, "", save_checkpoint_secs=600)
