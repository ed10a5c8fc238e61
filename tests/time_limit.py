"""Ends the processes that a test has started, when the test reaches its time limit.

pytest-timeout then ends the test's own process, which works for a call that hangs inside
TensorFlow too. pytest-xdist reports that test as failed, and goes on in a new process.
"""

import contextlib
import os
import threading

import psutil

_PARENT = "GANTRAIN_TEST_PROCESS"
os.environ[_PARENT] = str(os.getpid())  # A process inherits it, and keeps it when its parent dies.


def _kill_started_processes():
    started = set(psutil.Process().children(recursive=True))
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(_PARENT) == str(os.getpid()):
            started.add(process)
    for process in started - {psutil.Process()}:
        with contextlib.suppress(psutil.Error):
            process.kill()


def pytest_timeout_set_timer(item, settings):
    item.killer = threading.Timer(settings.timeout - 2, _kill_started_processes)
    item.killer.daemon = True
    item.killer.start()


def pytest_timeout_cancel_timer(item):
    if hasattr(item, "killer"):
        item.killer.cancel()
