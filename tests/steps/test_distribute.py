"""Two logical CPU devices in this process, and real worker processes on loopback."""

import functools
import signal
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from tests import cluster, worker, zoo


def mirrored():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def assert_same_weights(ours, theirs, atol):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=atol, rtol=0, err_msg=name)


def one_replica(optimizer="keras_sgd"):
    return worker.train(
        functools.partial(worker.without_batch_norm, 8), None, 5, optimizer=optimizer
    )


@pytest.mark.parametrize("optimizer", ["keras_sgd", "v1_adam"])
def test_two_devices_equal_one_with_the_same_global_batch(optimizer):
    two = worker.train(worker.without_batch_norm, None, 5, strategy=mirrored, optimizer=optimizer)
    assert_same_weights(two, one_replica(optimizer), 1e-6)


@pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
@pytest.mark.parametrize(
    "recipe", [worker.modern, worker.critic_five_times, worker.cycle_with_pool]
)
@pytest.mark.slow
def test_two_devices_resume_exactly(recipe, tmp_path):
    train = functools.partial(worker.train, recipe, strategy=mirrored)
    train(tmp_path, 3)
    assert not zoo.changed(train(None, 6), train(tmp_path, 6, seed=1))


def test_each_replica_has_its_own_shard_and_randomness_and_their_state_is_averaged(graph):
    norm, seen = keras.layers.BatchNormalization(momentum=0.0), []
    critic = zoo.linear(1)

    def build():
        numbers = tf.data.Dataset.range(8, output_type=tf.float32)
        real = gantrain.data.from_dataset(numbers.batch(1, drop_remainder=True).batch(2))
        seen.append([gantrain.data.noise([2], seed=0), gantrain.data.seed(), tf.random.normal([2])])
        model = gantrain.gan_model(norm, critic, real, real)
        return model, gantrain.gan_loss(model)

    ops = gantrain.distributed_train_ops(
        mirrored(), build, keras.optimizers.SGD(), keras.optimizers.SGD()
    )
    with zoo.session() as session:
        first, second = session.run(seen)
    assert not any(map(np.array_equal, first, second))
    final = zoo.train(ops, 9, schedule=zoo.SCHEDULES["joint"])
    assert (final["global_step"], final["Generator/0/2_moving_mean"]) == (2, np.mean([4, 5, 6, 7]))


def test_mistakes(graph):
    def attempt(build, strategy=mirrored):
        gantrain.distributed_train_ops(
            strategy(), build, keras.optimizers.SGD(), keras.optimizers.SGD()
        )

    outside = zoo.inputs()[0]
    with pytest.raises(ValueError, match="made outside `build`"):
        attempt(worker.without_batch_norm(8, lambda: outside)[0])
    with pytest.raises(TypeError, match="must be a MirroredStrategy"):
        attempt(None, lambda: tf.distribute.OneDeviceStrategy("CPU:0"))
    with tf.Graph().as_default(), pytest.raises(ValueError, match="create those outside `build`"):
        attempt(lambda: zoo.plain(zoo.sequential)())


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Two workers' reports. They end with one worker killed, and are then started again."""
    folder = tmp_path_factory.mktemp("cluster")
    first = "sgd modern one_stops one_is_signalled one_runs_out one_meets_nan estimator one_dies"
    with cluster.started(folder, [("worker", first.split())] * 2) as (chief, other):
        assert other.wait(600) == -signal.SIGKILL
        died = time.monotonic()
        status, waited = chief.wait(120), time.monotonic() - died
    with cluster.started(folder, [("worker", ["eager_strategy", "restarted"])] * 2) as again:
        assert [process.wait(300) for process in again] == [0, 0]
    return folder, status, waited


on_workers = pytest.mark.slow


@on_workers
def test_two_workers_equal_one_with_the_same_global_batch(workers):
    expected = one_replica()
    for final in cluster.reports(workers[0], "sgd"):
        assert_same_weights(final, expected, 1e-6)


@on_workers
def test_workers_hold_identical_weights_and_only_the_chief_writes(workers):
    (chief, chief_rounds), (other, other_rounds) = cluster.reports(workers[0], "modern")
    assert not [name for name in zoo.changed(chief, other) if not name.startswith("hooks/")]
    assert chief_rounds == other_rounds == list(range(1, 51))
    assert len(list((workers[0] / "modern").glob("events.*"))) == 1


@on_workers
@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("one_stops", [(2, None)] * 2),
        ("one_is_signalled", [(4, None), (4, "SystemExit")]),
        ("one_runs_out", [(3, None)] * 2),
        ("one_meets_nan", [(2, "InvalidArgumentError")] * 2),
    ],
)
def test_all_workers_stop_at_the_same_step(workers, scenario, expected):
    assert cluster.reports(workers[0], scenario) == expected


@on_workers
def test_the_estimator_on_two_workers(workers):
    chief, other = cluster.reports(workers[0], "estimator")
    assert chief == other
    assert (chief["global_step"], chief["mean"]) == (3, pytest.approx(zoo.DATA.mean()))


@on_workers
def test_a_killed_worker_fails_the_other_and_a_restart_resumes_exactly(workers):
    folder, status, waited = workers
    assert status == 1
    assert waited < 20 + 15  # The timeout, and time to exit.
    straight = cluster.reports(folder, "modern")[0][0]
    assert not zoo.changed(straight, cluster.reports(folder, "restarted")[0])


@pytest.mark.slow
def test_a_parameter_server_with_synchronized_workers(tmp_path):
    tasks = [(job, ["parameter_server"]) for job in ("ps", "worker", "worker")]
    with cluster.started(tmp_path, tasks) as (_, *processes):
        assert [process.wait(300) for process in processes] == [0, 0]
    # The workers' gradients are 1 and 3, and each round applies their mean.
    assert cluster.reports(tmp_path, "parameter_server") == [(5, 10), (5, 10)]
    assert tf.train.load_variable(str(tmp_path / "served"), "dummy_global_step_generator") == 5
