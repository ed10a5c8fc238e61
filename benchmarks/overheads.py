"""The time from TensorFlow's import to the end of `gantrain train`'s first step.

It is measured for this checkout and for an earlier commit, which take turns, each in a new process.
The time that a bare `import tensorflow` takes in the same turn is subtracted.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contenders
import gantrain

import numpy as np

IMPORT = "import tensorflow, time; print(time.time())"
TRAIN = """
import json, os, resource, sys, time

sys.path.insert(0, sys.argv.pop(1))
from gantrain.cli import main
from gantrain.cli._console import start_tensorflow

start_tensorflow()
from gantrain.hooks import ProgressBar

def finish(*_):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(json.dumps([time.time(), peak]), flush=True)
    os._exit(0)

ProgressBar.after_run = finish
main(["train", *sys.argv[1:]])
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--against", default="b4e4324", help="the earlier commit")
parser.add_argument("--photographs", help="a folder or zip of photographs")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    now, earlier = contenders.FOLDER.parent, Path(folder, "earlier")
    subprocess.run(["git", "clone", "--quiet", now, earlier], check=True)
    subprocess.run(["git", "-C", earlier, "checkout", "--quiet", args.against], check=True)
    # Release 0.1.0 imports this package, which is no longer a dependency.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", earlier, "pi-heif"], check=True)

    cases = {}
    for count in 10_000, 100_000:
        file = f"{folder}/{count}.npy"
        np.save(file, np.resize(gantrain.data.mnist()[0], [count, 28, 28, 1]))
        cases[f"{count:,} digits"] = ["--data", file]
    if args.photographs:
        cases["Photographs"] = ["--data", args.photographs, "--size", 64]

    def timed(code, *arguments):
        began = time.time()
        printed = json.loads(contenders.run(None, "-c", code, *arguments).splitlines()[-1])
        return np.atleast_1d(printed)[0] - began, np.atleast_1d(printed)[-1]

    def start(checkout, options):
        return timed(TRAIN, checkout, "--logdir", tempfile.mkdtemp(dir=folder), *options)

    print(contenders.cpu())
    contenders.print_row("Data", "Import, s", f"{args.against}, s", "Now, s", "Ratio", "Peak, MB")
    for name, options in cases.items():
        rows = []
        for turn in range(args.repeats + 1):
            importing, order = timed(IMPORT)[0], [earlier, now][:: -1 if turn % 2 else 1]
            results = {checkout: start(checkout, options) for checkout in order}
            seconds = [results[checkout][0] - importing for checkout in (earlier, now)]
            rows.append([importing, *seconds, results[now][1]])
        importing, before, after, peak = np.transpose(rows[1:])  # Turn 0 has filled the caches.
        medians = (f"{np.median(column):.1f}" for column in (importing, before, after))
        contenders.print_row(name, *medians, contenders.ratio(after, before), f"{peak.max():,.0f}")
