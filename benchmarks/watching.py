"""What the default summaries cost, as a share of the training time of `dcgan-1`.

A run with them and a run without take turns of a few rounds, each in a process of its own, so that
a busy spell of the machine falls on both. The time is all of `gan_train`, with what the summaries
do only once.
"""

import argparse
import functools
import statistics
import tempfile
from unittest import mock

import gantrain
from gantrain import recipes
from turns import take_turns

TURN = 25  # In rounds.


def seconds(watching, steps, turns):
    gan_train = gantrain.gan_train
    off = {} if watching else {"save_summaries_steps": None}

    def timed(*args, hooks, **kwargs):
        with turns:
            return gan_train(*args, hooks=[*hooks, turns], **kwargs, **off)

    with (
        tempfile.TemporaryDirectory() as logdir,
        mock.patch.object(gantrain, "gan_train", timed),
    ):
        recipes.train(recipes.DCGAN1(data="mnist", held_out=0, steps=steps), logdir)
    return sum(turns.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5500)
    args = parser.parse_args()

    runs = [functools.partial(seconds, watching, args.steps) for watching in (True, False)]
    costs = []
    for _ in range(args.pairs):
        on, off = take_turns(*runs, TURN)
        costs.append(on / off - 1)
        print(f"Off {off:.1f} s, on {on:.1f} s: {costs[-1]:+.1%}", flush=True)
    print(f"Median {statistics.median(costs):+.1%}, from {min(costs):+.1%} to {max(costs):+.1%}")


if __name__ == "__main__":
    main()
