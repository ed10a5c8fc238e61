"""`gantrain check`, and what `gantrain train` does about the machine."""

import json
import re
import shlex

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

import gantrain
from gantrain._base import devices
from gantrain.cli import _trials, main
from gantrain.recipes import _machine
from tests import test_docs
from tests.cli.test_commands import weights

TINY = "--width 1 --batch-size 4 --no-augment --penalty 0"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(flags):
    return main(f"train {TINY} {flags}".split())


@pytest.mark.slow
def test_check_passes_here(capsys):
    assert main(["check"]) == 0
    out = capsys.readouterr().out
    assert f"tensorflow {tf.__version__}" in out
    assert "Devices: CPU\nNo GPU was found" in out
    assert out.endswith("All checks passed on CPU.\n")
    assert len(re.findall("^ok ", out, re.M)) == 10


def test_check_reports_each_failure_and_goes_on(monkeypatch, capsys):
    wrong = [np.array([1.0]), np.array([np.nan])], [np.array([1.0])] * 2
    trials = {"a": lambda: _trials._close(*wrong, "float32"), "b": lambda: int("x")}
    monkeypatch.setattr(_trials, "trials", lambda: trials | {"c": lambda: (True, "")})
    assert main(["check"]) == 1
    out, err = capsys.readouterr()
    assert re.findall(r"^(ok|FAILED) +(\w):", out, re.M) == [
        *zip(["FAILED"] * 2 + ["ok"], "abc", strict=True)
    ]
    assert err == "gantrain: error: these checks failed: a, b\n"


@pytest.mark.slow
def test_all_devices_are_used(monkeypatch, capsys):
    mirrored, replicas = tf.distribute.MirroredStrategy, []
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    monkeypatch.setattr(_machine, "device_names", lambda: ["GPU:0 (A)", "GPU:1 (A)"])

    class TwoCPUs(mirrored):
        def __init__(self):
            super().__init__(["CPU:0", "CPU:1"])
            replicas.append(self.num_replicas_in_sync)

    monkeypatch.setattr(tf.distribute, "MirroredStrategy", TwoCPUs)
    assert train("--logdir run --steps 2") == 0
    assert "using GPU:0 (A), GPU:1 (A), each with a batch of 4" in capsys.readouterr().err
    assert (replicas, weights("run")["global_step"]) == ([2], 2)
    assert _trials._replicas_agree()[0]


def test_determinism_is_stored_and_lasts_as_long_as_the_run(monkeypatch):
    seen, gan_train = [], gantrain.gan_train

    def spy(*args, **options):
        seen.append(config.is_op_determinism_enabled())
        return gan_train(*args, **options)

    monkeypatch.setattr(gantrain, "gan_train", spy)
    assert train("--logdir run --steps 1 --deterministic") == 0
    assert gantrain.recipes.stored("run").deterministic
    assert (seen, config.is_op_determinism_enabled()) == ([True], False)


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(
            None, None, "Graph execution error:\n\nOOM when allocating"
        ),
        tf.errors.InternalError(
            None, None, "Graph execution error:\n\nDst tensor is not initialized."
        ),
    ],
)
def test_a_full_device_suggests_a_batch_size(error, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(gantrain, "gan_model", fail)
    assert train("--logdir run") == 1
    assert "4 do not fit on the device; try --batch-size 2" in capsys.readouterr().err


@pytest.mark.slow
def test_the_notebook_runs(monkeypatch):
    cells = json.loads((test_docs.ROOT / "examples" / "colab.ipynb").read_bytes())["cells"]
    lines = [
        line for cell in cells if cell["cell_type"] == "code" for line in [*cell["source"], "\n"]
    ]
    code, commands = "", []
    for line in lines:
        if line.startswith("!gantrain "):
            line = f"commands.append(main(split(f{line.split(maxsplit=1)[1].strip()!r})))\n"
        code += "" if line.startswith("%") else re.sub(r"--steps \d+", f"--steps 2 {TINY}", line)
    monkeypatch.setattr(_trials, "trials", dict)  # They have a test of their own.
    exec(code, names := {"commands": commands, "main": main, "split": shlex.split})
    assert commands == [0, 0]
    assert names["digits"].shape == (16, 28, 28, 1)
