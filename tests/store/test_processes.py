"""Real processes that are killed, signalled and run out of disk."""

import functools
import glob
import resource
import signal
import time

import numpy as np
import pytest
import tensorflow as tf

from tests import worker, zoo
from tests.processes import Process

pytestmark = pytest.mark.slow

start = functools.partial(Process, "tests.worker")


def saved(logdir):
    reader = tf.train.load_checkpoint(str(logdir))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
@pytest.mark.parametrize("recipe", ["modern", "critic_five_times", "cycle_with_pool"])
def test_sigkills_and_resumes_change_no_bit(recipe, tmp_path):
    straight, killed = tmp_path / "straight", tmp_path / "killed"
    worker.train(worker.RECIPES[recipe], straight, 200)

    # The first kill comes in mid-round, some steps past a checkpoint.
    first = start(recipe, killed, 200, "--every", 5, "--signal", "SIGKILL", 7)
    assert first.wait() == -signal.SIGKILL
    # The second comes from outside, while a checkpoint is being written.
    second = start(recipe, killed, 200, "--seed", 1)
    while second.is_alive() and not glob.glob(f"{killed}/.saving/model.ckpt-[2-9]?.*"):  # noqa: PTH207
        time.sleep(0.0005)
    second.kill()
    assert second.wait() == -signal.SIGKILL
    assert 5 < saved(killed)["global_step"] < 200

    worker.train(worker.RECIPES[recipe], killed, 200, seed=2)
    np.testing.assert_equal(saved(killed), saved(straight))
    assert not (killed / ".saving").exists()


def test_sigterm_finishes_the_round_and_saves(tmp_path):
    process = start("without_batch_norm", tmp_path, 50, "--every", 99, "--signal", "SIGTERM", 3)
    assert process.wait() == 128 + signal.SIGTERM
    assert not zoo.changed(worker.train(worker.without_batch_norm, None, 4), saved(tmp_path))


def test_ctrl_c_finishes_the_round_saves_and_then_interrupts(tmp_path):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            worker.train(
                worker.without_batch_norm, tmp_path, 50, more_hooks=[worker.Signal("SIGINT", 3)]
            )
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert saved(tmp_path)["global_step"] == saved(tmp_path)["optimizers/1/0_iteration"] == 4


@pytest.mark.parametrize(("second", "step"), [("SIGTERM", 4), ("SIGINT", 0)])
def test_after_sigterm_only_ctrl_c_stops_the_saving(second, step, tmp_path):
    both = [worker.Signal("SIGTERM", 3), worker.Signal(second, 3)]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit if second == "SIGTERM" else KeyboardInterrupt):
            worker.train(worker.without_batch_norm, tmp_path, 50, more_hooks=both)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert saved(tmp_path)["global_step"] == step


def test_a_write_that_the_disk_refuses_leaves_the_last_checkpoint(tmp_path):
    class NoRoom(zoo.v1.train.SessionRunHook):
        def after_run(self, context, values):
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))

    before = worker.train(worker.without_batch_norm, tmp_path, 2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError, match="Is the disk full"):
            worker.train(
                worker.without_batch_norm, tmp_path, 3, more_hooks=[NoRoom()], keep_checkpoints=1
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not zoo.changed(before, saved(tmp_path))
