"""Quality against training time on photographs.

    python benchmarks/photographs.py train flowers.zip runs/curves --recipe dcgan --minutes 20
    python benchmarks/photographs.py train flowers.zip runs/curves --recipe projected --minutes 60
    python benchmarks/photographs.py show flowers.zip runs/curves --plot curves.png

`train` runs a recipe with its defaults, and stops the clock now and then to keep samples of its
averaged generator. `show` scores them afterwards, so that scoring takes no time from a run.
"""

import argparse
import json
import os
import time
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # For all recipes alike.

import numpy as np
from matplotlib import pyplot as plt
from PIL import Image

import gantrain

MINUTES = 0.5, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60
SAMPLES, REAL = 500, 1000


class KeepSamples(gantrain.hooks.Hook):
    def __init__(self, folder, minutes, networks):
        super().__init__()
        self._folder, self._networks, self._zero = folder, networks, None
        self._due = sorted({minutes, *(mark for mark in MINUTES if mark < minutes)})

    def on_round(self, step):
        now = time.monotonic()
        self._zero = self._zero or now  # The first round holds the start-up.
        if now - self._zero >= 60 * self._due[0]:
            self.sync()
            averaged = self._networks[-1]
            latents = np.random.RandomState(0).randn(SAMPLES, *averaged.inputs[0].shape[1:])
            samples = averaged.predict(latents, verbose=0)
            pixels = np.uint8(np.clip(127.5 * samples + 128, 0, 255))
            np.save(self._folder / f"{self._due.pop(0)}_{step}.npy", pixels)
            self._zero += time.monotonic() - now
            if not self._due:
                self.stop()


def train(args):
    networks = []

    class Watched(gantrain.recipes.get(args.recipe)):
        name = gantrain.recipes.get(args.recipe).name

        def generator(self, shape, classes):
            networks.append(super().generator(shape, classes))
            return networks[-1]

    folder = args.folder / f"{Watched.name}_{args.seed}"
    (folder / "kept").mkdir(parents=True)
    recipe = Watched(data=args.data, size=args.size, seed=args.seed, steps=10**9)
    keep = KeepSamples(folder / "kept", args.minutes, networks)
    gantrain.recipes.train(recipe, folder, hooks=[keep])


def show(args):
    images = gantrain.data.load(args.data, size=args.size).images
    order = np.random.RandomState(1).permutation(len(images))
    judge = gantrain.eval.Extractor.dinov2(image_size=112)

    def score(samples):
        scores = gantrain.eval.score(
            samples,
            real=images[np.sort(order[:REAL])],
            extractor=judge,
            metrics=["frechet", "precision_recall"],
            progress=False,
        )
        return {name.partition("/")[2]: round(value, 3) for name, value in scores.items()}

    figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
    colours = {}
    for run in sorted(args.folder.glob("*/kept")):
        curve = {}
        for file in sorted(run.glob("*.npy"), key=lambda file: float(file.stem.split("_")[0])):
            if not (scored := file.with_suffix(".json")).exists():
                scored.write_text(json.dumps(score(np.load(file))))
            minutes, step = file.stem.split("_")
            curve[float(minutes)] = json.loads(scored.read_text())
            print(f"{run.parent.name}, {minutes} minutes, step {step}: {curve[float(minutes)]}")
            shown = np.load(file)[:96].reshape(8, 12, args.size, args.size, 3)
            Image.fromarray(np.hstack(np.hstack(shown))).save(file.with_suffix(".png"))
        recipe = run.parent.name.partition("_")[0]
        label = None if recipe in colours else recipe
        colour = colours.setdefault(recipe, f"C{len(colours)}")
        distances = [scores["frechet_distance"] for scores in curve.values()]
        axes.plot(list(curve), distances, "o-", color=colour, label=label)
    if len(others := np.sort(order[REAL : REAL + SAMPLES])):
        print(f"Other photographs: {(real := score(images[others]))}")
        axes.axhline(
            real["frechet_distance"], color="grey", linestyle="--", label="Other photographs"
        )
    axes.set(xscale="log", xlabel="Minutes of training", ylabel="Fréchet distance", ylim=0)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    figure.savefig(args.plot or args.folder / "curves.png", dpi=110)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("command", choices=["train", "show"])
parser.add_argument("data", help="a folder or zip of photographs")
parser.add_argument("folder", type=Path, help="for the runs")
parser.add_argument("--recipe", default="projected")
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--plot", type=Path)
args = parser.parse_args()
{"train": train, "show": show}[args.command](args)
