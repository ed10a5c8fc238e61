"""Quality against training time on full MNIST: `gantrain train` beside TF-GAN's example.

For each seed, one trains and then the other. `gantrain train` is resumed up to each time, and its
exported generator is scored. TF-GAN's generator gets the better of its two batch norm modes.
The first seed then trains on to 20 minutes. The folder gets `quality.png`, and that run's samples.
"""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import contenders
import gantrain
from gantrain.cli import main

import keras
import numpy as np
from matplotlib import pyplot as plt

OURS, THEIRS = [2, 4, 5, 6, 7, 10, 20, 60, 120], [15, 30, 60, 120, 240]
DISTANCE, SCORE = "mnist/frechet_distance", "mnist/classifier_score"

parser = contenders.parser(__doc__)
parser.add_argument("folder", type=Path, help="for the pictures")
parser.add_argument("--data", type=Path, help="Keras's mnist.npz, which is otherwise downloaded")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--longest", type=int, default=1200, help="the first seed's seconds")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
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


def trained(seed, folder, seconds):
    """Trains in a new process, as a user would, and returns the exported generator."""
    run, exported = f"{folder}/run", f"{folder}/{seconds}.keras"
    train = f"--logdir={run}", f"--data={args.data}", f"--seed={seed}", f"--seconds={seconds}"
    contenders.run(None, "-m", "gantrain", "train", *train)
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["export", run, f"--out={exported}"]) == 0
    return keras.models.load_model(exported)


def report(seed, seconds, generator):
    """Keeps a row of all the scores, and a picture of the first samples."""
    last = score(generator, ("frechet", "classes", "memorization"), held_out=digits.held_out)
    rows.append(
        [
            *(seed, seconds),
            f"{last[DISTANCE]:.2f} ({last[DISTANCE] / last.held_out[DISTANCE]:.2f} times real)",
            f"{last[SCORE]:.2f} ({last[SCORE] / last.held_out[SCORE]:.1%} of real)",
            f"{last.class_shares.min():.1%}",
            f"{last['mnist/memorization_z_score']:.1f}",
        ]
    )
    samples = generator(np.random.RandomState(0).randn(96, *generator.input_shape[1:])).numpy()
    picture = gantrain.eval.python_image_grid(samples, (4, 24))[..., 0]
    plt.imsave(args.folder / f"digits_{seed}_{seconds}.png", picture, vmin=-1, vmax=1, cmap="gray")
    return last


figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
rows = []
contenders.print_row("Seed", "TF-GAN at 240 s", "gantrain is there by", "Times sooner", "Distances")
for seed in args.seeds:
    first = seed == args.seeds[0]
    with tempfile.TemporaryDirectory() as folder:
        slow, generators = theirs(seed, folder), [trained(seed, folder, t) for t in OURS]
        fast = [score(g)[DISTANCE] for g in generators]
        axes.plot(THEIRS, slow, "o-", color="tab:orange", label="TF-GAN's example" * first)
        axes.plot(OURS, fast, "o-", color="tab:blue", label="gantrain train" * first)
        reached = next((t for t, d in zip(OURS, fast, strict=True) if d <= slow[-1]), np.inf)
        contenders.print_row(
            *(seed, f"{slow[-1]:.2f}", f"{reached:.1f} s", f"{THEIRS[-1] / reached:.0f}"),
            ", ".join(f"{d:.2f} at {t:.1f} s" for t, d in zip(OURS, fast, strict=True)),
        )
        last = report(seed, OURS[-1], generators[-1])
        if first and args.longest > OURS[-1]:
            report(seed, args.longest, trained(seed, folder, args.longest))
print()
contenders.print_row("Seed", "Seconds", "Distance", "Score", "Rarest digit", "Memorization")
for row in rows:
    contenders.print_row(*row)
axes.axhline(last.held_out[DISTANCE], color="grey", linestyle="--", label="Real test digits")
axes.set(xscale="log", yscale="log", xlabel="Seconds of training", ylabel="Fréchet distance")
for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter("{x:g}")
axes.legend()
figure.savefig(args.folder / "quality.png", dpi=110)
