"""What the default summaries cost, as a share of the training time of examples/mnist.py.

A run with them and a run without take turns of a few rounds, each in a process of its own, so that
a busy spell of the machine falls on both. The time is all of `gan_train`, with what the summaries
do only once.
"""

import argparse
import multiprocessing
import runpy
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import tensorflow as tf

import gantrain

EXAMPLE = Path(__file__).parents[1] / "examples/mnist.py"
TURN = 25  # In rounds.


class Turns(tf.compat.v1.train.SessionRunHook):
    def __init__(self, pipe):
        self.pipe, self.rounds, self.seconds = pipe, 0, 0.0

    def take(self):
        self.pipe.recv()
        self.began = time.perf_counter()

    def give(self):
        self.seconds += time.perf_counter() - self.began
        self.pipe.send(None)

    def after_run(self, *_):
        self.rounds += 1
        if self.rounds % TURN == 0:
            self.give()
            self.take()


def seconds(watching, pipe, options):
    gan_train, turns = gantrain.gan_train, Turns(pipe)
    off = {} if watching else {"save_summaries_steps": None}

    def timed(*args, hooks, **kwargs):
        if not watching:
            pipe.send(None)  # The other run starts once this one is ready,
        turns.take()
        step = gan_train(*args, hooks=[*hooks, turns], **kwargs, **off)
        turns.give()
        if watching:
            turns.take()  # and stays idle until this one has ended.
        return step

    with (
        pipe,
        tempfile.TemporaryDirectory() as logdir,
        mock.patch.object(gantrain, "gan_train", timed),
        mock.patch.object(sys, "argv", ["mnist.py", f"--logdir={logdir}", *options]),
    ):
        runpy.run_path(str(EXAMPLE))
    return turns.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--steps", type=int, help="by default, the example's own")
    args = parser.parse_args()
    options = [] if args.steps is None else [f"--steps={args.steps}"]

    costs = []
    for _ in range(args.pairs):
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            on, off = pool.map(seconds, [True, False], multiprocessing.Pipe(), [options] * 2)
        costs.append(on / off - 1)
        print(f"Off {off:.1f} s, on {on:.1f} s: {costs[-1]:+.1%}", flush=True)
    print(f"Median {statistics.median(costs):+.1%}, from {min(costs):+.1%} to {max(costs):+.1%}")


if __name__ == "__main__":
    main()
