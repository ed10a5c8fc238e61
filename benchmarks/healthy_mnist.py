"""Checks that no rule of the diagnosis fires on examples/mnist.py, for three seeds.

    python benchmarks/healthy_mnist.py

A watchdog judges each run as it goes, with 1,000 of MNIST's test digits held out. The table gives
the value that came closest to each rule's limit, of those that lasted as long as the rule asks.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

from gantrain import debug, recipes
from gantrain.debug._diagnosis import RULES

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[1]
PATIENCE = 5


def train(logdir: Path, seed: int, steps: int) -> None:
    digits = np.load(ROOT / "tests/eval/mnist_test.npz")["x_test"]
    watchdog = debug.Watchdog(held_out=digits[..., None] / 127.5 - 1, stop=True)
    recipe = recipes.DCGAN1(data="mnist", held_out=0, steps=steps, seed=seed)
    recipes.train(recipe, logdir, hooks=[watchdog])


def closest(logdir: Path) -> dict[str, float]:
    events = EventAccumulator(str(logdir), {"scalars": 0}).Reload()
    values = {}
    for name, rule in RULES.items():
        sign = 1 if rule.breaks(np.inf, rule.limit) else -1
        tags = [tag for tag in events.Tags()["scalars"] if tag.startswith(f"health/{rule.curve}/")]
        curves = [[sign * point.value for point in events.Scalars(tag)] for tag in tags]
        windows = [sliding_window_view(c, 1 if rule.sudden else PATIENCE) for c in curves]
        values[name] = sign * max((w.min(axis=1).max() for w in windows), default=np.nan)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=5500)
    parser.add_argument("--logdir", type=Path, help="keeps the runs")
    args = parser.parse_args()
    warnings.simplefilter("always", UserWarning)

    columns, faults = [], 0
    with tempfile.TemporaryDirectory() as temporary:
        for seed in args.seeds:
            logdir = (args.logdir or Path(temporary)) / f"seed_{seed}"
            train(logdir, seed, args.steps)
            # The watchdog stops at the first fault, so that any fault is there at the end.
            diagnosis = debug.diagnose(logdir, patience=PATIENCE)
            print(f"Seed {seed}\n{diagnosis}", flush=True)
            faults += len(diagnosis.findings)
            columns.append(closest(logdir))

    print("| Rule | Limit |", *(f"Seed {seed} |" for seed in args.seeds))
    for name, rule in RULES.items():
        print(f"| `{name}` | {rule.limit:g} |", *(f"{column[name]:.2g} |" for column in columns))
    sys.exit(f"Faults found: {faults}." if faults else 0)


if __name__ == "__main__":
    main()
