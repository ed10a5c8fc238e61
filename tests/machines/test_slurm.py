"""The manual's Slurm script, with stand-ins for the training and for `scontrol`."""

import os
import subprocess
import sys

import pytest

from tests import test_docs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It needs bash.")
# It ends by itself after a minute, so a script that loses the signal fails, and does not hang.
TRAINING = (
    "trap 'echo saved; exit 143' TERM; kill -USR1 $PPID; for i in {1..600}; do sleep .1; done"
)


def submit(folder, training, edit=str):
    (script,) = test_docs.blocks("machines.md", "bash")
    for name, text in {"gantrain": training, "scontrol": 'echo "$@"'}.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)
    env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    done = subprocess.run(["bash", "-c", edit(script)], env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("status", [0, 1])
def test_a_run_that_ends_by_itself_is_not_queued_again(status, tmp_path):
    assert submit(tmp_path, f"exit {status}") == (status, "")


def test_a_stopped_run_is_queued_again_once_it_has_saved(tmp_path):
    assert submit(tmp_path, TRAINING) == (143, "saved\nrequeue 7\n")


def test_a_cancelled_run_saves_and_stays_cancelled(tmp_path):
    assert submit(tmp_path, TRAINING.replace("USR1", "TERM")) == (143, "saved\n")


def test_a_run_that_is_cancelled_while_it_saves_for_the_time_limit_stays_cancelled(tmp_path):
    saving = "trap '' TERM; kill -TERM $PPID; sleep .5; echo saved"
    training = TRAINING.replace("'echo saved; exit 143'", f'"{saving}; exit 143"')
    assert submit(tmp_path, training) == (143, "saved\n")


def test_a_signal_just_after_the_start_reaches_the_run(tmp_path):
    def slow(script):
        return script.replace("&\n", "&\nsleep 1\n")

    assert submit(tmp_path, TRAINING, slow) == (143, "saved\nrequeue 7\n")


def test_a_signal_just_before_the_start_starts_nothing(tmp_path):
    def signalled(script):
        return script.replace("\ngantrain ", "\nkill -USR1 $$\ngantrain ")

    assert submit(tmp_path, "echo started", signalled) == (143, "requeue 7\n")
