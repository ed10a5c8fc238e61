import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import GANTrainOps, GANTrainSteps
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.usefixtures("graph")


def logging_ops(log):
    """Ops that log their letter, with a number that is new for each `session.run`."""
    runs = iter(range(1000))
    run = tf.numpy_function(lambda: np.int64(next(runs)), [], tf.int64)

    def op(letter, loss):
        return tf.numpy_function(
            lambda n: log.append((n, letter)) or np.float32(loss), [run], tf.float32
        )

    with tf.control_dependencies([op("+", 0)]):
        count = v1.train.get_or_create_global_step().assign_add(1)
    return GANTrainOps(op("G", 1), op("D", 10), count)


def runs_of(log):
    return " ".join(
        "".join(sorted(x for n, x in log if n == run)) for run in sorted({n for n, _ in log})
    )


@pytest.mark.parametrize(
    ("scheduler", "steps", "order"),
    [
        (gantrain.get_sequential_train_hooks, (1, 1), "G D +"),
        (gantrain.get_sequential_train_hooks, (2, 3), "G G D D D +"),
        (gantrain.get_sequential_train_hooks, (0, 2), "D D +"),
        (gantrain.get_joint_train_hooks, (1, 1), "DG +"),
        (gantrain.get_joint_train_hooks, (1, 3), "DG D D +"),
        (gantrain.get_joint_train_hooks, (3, 2), "DG DG G +"),
    ],
)
def test_order_within_a_round(scheduler, steps, order):
    v1.train.create_global_step()
    log = []
    zoo.train(logging_ops(log), 2, schedule=scheduler(GANTrainSteps(*steps)))
    assert runs_of(log) == f"{order} {order}"


def test_train_hooks_come_last():
    ops = GANTrainOps(None, None, None, ["mine"])
    assert gantrain.get_sequential_train_hooks()(ops)[2:] == ["mine"]
    assert gantrain.get_joint_train_hooks()(ops)[3:] == ["mine"]


def test_a_round_in_a_loop_of_ones_own():
    step, log = v1.train.create_global_step(), []
    ops, run_round = logging_ops(log), gantrain.get_sequential_train_steps(GANTrainSteps(2, 3))
    with zoo.session() as session:
        assert run_round(session, ops, step, {}) == (32, False)
        assert run_round(session, ops, step, {"should_stop": step >= 2}) == (32, True)
    assert runs_of(log) == "G G D D D + G G D D D +"


@pytest.mark.parametrize("steps", [(1, 5), (0, 2)])
def test_each_optimizer_counts_its_own_sub_steps(steps):
    model, loss = zoo.plain(zoo.sequential)()
    optimizers = keras.optimizers.Adam(), keras.optimizers.Adam()
    ops = gantrain.gan_train_ops(model, loss, *optimizers)
    with zoo.session() as session:
        start = zoo.values(session, "Generator/")
    final = zoo.train(ops, 3, schedule=gantrain.get_sequential_train_hooks(GANTrainSteps(*steps)))
    assert [final[f"optimizers/{i}/0_iteration"] for i in (0, 1)] == [3 * n for n in steps]
    assert final["global_step"] == 3
    assert bool(zoo.changed(start, final)) == bool(steps[0])


def test_data_that_ends_in_mid_round_stops_with_a_checkpoint(tmp_path):
    real = gantrain.data.from_dataset(tf.data.Dataset.from_tensor_slices(zoo.DATA[:28]).batch(4))
    model = gantrain.gan_model(
        zoo.sequential(2, 3), zoo.sequential(3, 1), real, gantrain.data.noise([4, 2], seed=0)
    )
    ops = zoo.train_ops(model, gantrain.gan_loss(model))
    assert gantrain.gan_train(ops, tmp_path, gantrain.get_sequential_train_hooks((1, 5))) == 1
    assert tf.train.load_variable(str(tmp_path), "optimizers/1/0_iteration") == 7


def test_ops_made_by_hand_still_get_fresh_batches():
    total = v1.get_variable("total", initializer=np.int64(0))
    add = total.assign_add(tf.reduce_sum(gantrain.data.batches(10 ** np.arange(6), 2, seed=0)))
    ops = GANTrainOps(add, tf.no_op(), v1.train.create_global_step().assign_add(1))
    assert zoo.train(ops, 3)["total"] == 111111


def test_mistakes():
    ops = GANTrainOps(tf.no_op(), tf.no_op(), v1.train.create_global_step().assign_add(1))
    with pytest.raises(ValueError, match="`discriminator_train_steps` must be a whole number"):
        gantrain.get_joint_train_hooks(GANTrainSteps(1, -1))
    with pytest.raises(TypeError, match="call it"):
        zoo.train(ops, 1, schedule=gantrain.get_joint_train_hooks)
    with pytest.raises(ValueError, match="`logdir` is None"):
        gantrain.gan_train(ops, None)
