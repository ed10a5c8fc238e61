"""What the default summaries cost, as a share of the training time of examples/mnist.py.

    python benchmarks/watching.py

Runs with and without summaries take turns, each in a process of its own, so that a busy spell of
the machine falls on both. The time is all of `gan_train`, with what the summaries do only once.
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

import gantrain

EXAMPLE = Path(__file__).parents[1] / "examples/mnist.py"


def seconds(watching: bool, options: list[str]) -> float:
    gan_train, times = gantrain.gan_train, []

    def timed(*args, **kwargs):
        began = time.perf_counter()
        step = gan_train(*args, **kwargs, **({} if watching else {"save_summaries_steps": None}))
        times.append(time.perf_counter() - began)
        return step

    with (
        tempfile.TemporaryDirectory() as logdir,
        mock.patch.object(gantrain, "gan_train", timed),
        mock.patch.object(sys, "argv", ["mnist.py", f"--logdir={logdir}", *options]),
    ):
        runpy.run_path(str(EXAMPLE))
    return sum(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--steps", type=int, help="by default, the example's own")
    args = parser.parse_args()
    options = [f"--steps={args.steps}"] if args.steps else []

    costs = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for pair in range(args.pairs):
            order = (True, False) if pair % 2 else (False, True)
            took = {on: pool.submit(seconds, on, options).result() for on in order}
            costs.append(took[True] / took[False] - 1)
            print(f"Off {took[False]:.1f} s, on {took[True]:.1f} s: {costs[-1]:+.1%}", flush=True)
    print(f"Median {statistics.median(costs):+.1%}, from {min(costs):+.1%} to {max(costs):+.1%}")


if __name__ == "__main__":
    main()
