"""The start-up of `gantrain train`, and what ten times the data costs it.

Importing TensorFlow and training on each data set take turns, each in a new process.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import contenders
import numpy as np

import gantrain

IMPORT = "import tensorflow, time; print(time.time())"
TRAIN = """
import json, resource, sys, time
from gantrain.cli import main
from gantrain.cli._console import start_tensorflow

start_tensorflow()
from gantrain.hooks import ProgressBar

ends = []
ProgressBar.after_round = lambda _: ends.append(time.time())
main(["train", "--steps=300", "--held-out=0", *sys.argv[1:]])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
print(json.dumps([ends[0], 1000 * (ends[-1] - ends[49]) / 250, peak]))
"""
COUNTS = 10_000, 100_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()

digits, _ = gantrain.data.mnist()
results = {count: [] for count in COUNTS}
with tempfile.TemporaryDirectory() as folder:
    for count in COUNTS:
        np.save(Path(folder, f"{count}.npy"), np.resize(digits, [count, 28, 28, 1]))
    for turn in range(args.repeats):
        began = time.time()
        importing = float(contenders.run(None, "-c", IMPORT)) - began
        for count in COUNTS[:: -1 if turn % 2 else 1]:
            options = f"--logdir={folder}/{turn}_{count}", f"--data={folder}/{count}.npy"
            began = time.time()
            printed = contenders.run(None, "-c", TRAIN, *options)
            first, each, peak = json.loads(printed.splitlines()[-1])
            results[count].append([importing, first - began - importing, each, peak])

contenders.print_row("Images", "Import, s", "Then to the first step, s", "ms a step", "Peak, MB")
for count, rows in results.items():
    contenders.print_row(f"{count:,}", *(f"{value:.1f}" for value in np.median(rows, axis=0)))
