"""Quality against training time on full MNIST: `gantrain train` beside TF-GAN's example.

For each seed, one trains and then the other. `gantrain train` is resumed up to each time, and its
exported generator is scored. TF-GAN's generator gets the better of its two batch norm modes.
"""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import contenders
import keras
import numpy as np
from matplotlib import pyplot as plt

import gantrain
from gantrain.cli import main

OURS, THEIRS = [2, 4, 6, 8, 10, 12, 15, 30, 60, 120], [15, 30, 60, 120, 240]
DISTANCE, SCORE = "mnist/frechet_distance", "mnist/classifier_score"

parser = contenders.parser(__doc__)
parser.add_argument("--data", type=Path, help="Keras's mnist.npz, which is otherwise downloaded")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--plot", default="quality.png")
args = parser.parse_args()
if args.data is None:
    keras.datasets.mnist.load_data()
    args.data = Path(os.environ.get("KERAS_HOME", Path.home() / ".keras")) / "datasets/mnist.npz"
digits = gantrain.data.load(args.data)


def score(samples, metrics=("frechet",), **options):
    return gantrain.eval.score(
        samples,
        real=digits.images,
        extractor="mnist",
        pixel_range=(-1, 1),
        metrics=metrics,
        batch_size=500,
        progress=False,
        **options,
    )


def theirs(seed, folder):
    script = contenders.FOLDER / "peers/tfgan_example.py"
    contenders.run(args.peers / "tfgan/bin/python", script, args.data, folder, seed, *THEIRS)
    return [
        min(score(samples)[DISTANCE] for samples in np.load(f"{folder}/{seconds}.npz").values())
        for seconds in THEIRS
    ]


def ours(seed, folder):
    """The distance at each time, and all scores at the last."""
    distances, run = [], f"{folder}/run"
    for seconds in OURS:
        exported = f"{folder}/{seconds}.keras"
        train = f"--logdir={run}", f"--data={args.data}", f"--seed={seed}", f"--seconds={seconds}"
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["train", *train]) == main(["export", run, f"--out={exported}"]) == 0
        generator = keras.models.load_model(exported)
        distances.append(score(generator)[DISTANCE])
    everything = "frechet", "classes", "memorization"
    return distances, score(generator, everything, held_out=digits.held_out)


figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
contenders.print_row(
    *("Seed", "TF-GAN at 240 s", "gantrain is there by", "Times sooner", "Distance at 120 s"),
    *("Classifier score", "Rarest digit", "Memorization"),
)
for seed in args.seeds:
    with tempfile.TemporaryDirectory() as folder:
        slow, (fast, last) = theirs(seed, folder), ours(seed, folder)
    first = seed == args.seeds[0]
    axes.plot(THEIRS, slow, "o-", color="tab:orange", label="TF-GAN's example" * first)
    axes.plot(OURS, fast, "o-", color="tab:blue", label="gantrain train" * first)
    reached = next((t for t, d in zip(OURS, fast, strict=True) if d <= slow[-1]), np.inf)
    contenders.print_row(
        *(seed, f"{slow[-1]:.2f}", f"{reached} s", f"{THEIRS[-1] / reached:.0f}"),
        f"{last[DISTANCE]:.2f} ({last[DISTANCE] / last.held_out[DISTANCE]:.2f} of real)",
        f"{last[SCORE]:.2f} ({last[SCORE] / last.held_out[SCORE]:.1%} of real)",
        f"{last.class_shares.min():.1%}",
        f"{last['mnist/memorization_z_score']:.1f}",
    )
axes.axhline(last.held_out[DISTANCE], color="grey", linestyle="--", label="Real test digits")
axes.set(xscale="log", yscale="log", xlabel="Seconds of training", ylabel="Fréchet distance")
for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter("{x:g}")
axes.legend()
figure.savefig(args.plot, dpi=110)
