import subprocess
import sys
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow

HANGS = """
import subprocess, threading

def test_hangs():
    subprocess.run("sleep 600 & echo $! > orphan", shell=True)
    threading.Event().wait()
"""


def test_every_test_has_a_time_limit(pytestconfig):
    assert float(pytestconfig.getini("timeout")) > 0
    assert pytestconfig.getini("timeout_method") == "thread"


def test_a_test_that_hangs_fails_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    (tmp_path / "test_hangs.py").write_text(HANGS)
    options = "-p", "tests.time_limit", "--timeout=4", "--timeout-method=thread"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Timeout" in done.stdout
    orphan = int((tmp_path / "orphan").read_text())
    assert not psutil.pid_exists(orphan) or psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE
