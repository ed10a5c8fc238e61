"""Real processes that start at once, since they fork from one that has imported TensorFlow."""

import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.processes", "tensorflow", "keras"])


class Process(_CONTEXT.Process):
    """Runs `python -m module args...`, with more environment variables."""

    def __init__(self, module, *args, **env):
        super().__init__(target=_main, args=(module, [*map(str, args)], {**os.environ, **env}))
        self.start()

    def wait(self, seconds=300):
        """Its exit status, which is negative for a signal, and None if it still runs."""
        self.join(seconds)
        return self.exitcode


def _main(module, args, env):
    os.environ.update(env)
    sys.argv[1:] = args
    runpy.run_module(module, run_name="__main__", alter_sys=True)
