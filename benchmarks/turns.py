"""Times two training runs in short turns, so that a busy spell of the machine falls on both."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import tensorflow as tf


class Turns(tf.compat.v1.train.SessionRunHook):
    """One run's side. Call `gan_train` under `with turns:`, and with `turns` among its hooks."""

    def __init__(self, pipe, rounds, *, leads, head_start=0):
        self._pipe, self._rounds, self._leads = pipe, rounds, leads
        self._done = -head_start
        self.seconds = []

    def __enter__(self):
        if not self._leads:
            self._pipe.send(None)  # The leader starts once this run is ready,
        self._take()

    def __exit__(self, error, *_):
        with self._pipe:
            if error is None:
                self._give()
                if self._leads:
                    self._take()  # and stays idle until this run has ended.

    def after_run(self, *_):
        self._done += 1
        if self._done > 0 and self._done % self._rounds == 0:
            self._give()
            self._take()

    def _take(self):
        self._pipe.recv()
        self._began = time.perf_counter()

    def _give(self):
        self.seconds.append(time.perf_counter() - self._began)
        self._pipe.send(None)


def take_turns(first, second, rounds, head_start=0):
    """Calls each function with its `Turns`, in a new process, and returns what they return.

    A turn is `rounds` long. The first run trains `head_start` more rounds than the second, and
    they all fall in its first turn.
    """
    ends = list(multiprocessing.Pipe())  # Popped, so that a run that fails leaves its end closed.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(first, Turns(ends.pop(), rounds, leads=True, head_start=head_start)),
            pool.submit(second, Turns(ends.pop(), rounds, leads=False)),
        ]
    if isinstance(runs[0].exception(), EOFError):
        runs[1].result()  # Raises the cause.
    return [run.result() for run in runs]
