"""Quality against training time on photographs.

    python benchmarks/photographs.py train flowers.zip runs/curves --recipe dcgan --minutes 20
    python benchmarks/photographs.py train flowers.zip runs/curves --recipe projected --minutes 60
    python benchmarks/photographs.py show flowers.zip runs/curves
    python benchmarks/photographs.py check flowers.zip runs/curves --recipe projected

`train` runs a recipe with its defaults, and stops the clock now and then to keep samples of its
averaged generator. `show` scores them afterwards, so that scoring takes no time from a run, and
draws `curves.png` and `samples.jpg`. `check` looks for copies and lost classes in a run's last.
"""

import argparse
import json
from pathlib import Path

import gantrain
import keeping
from gantrain.recipes._dataset import prepare

import numpy as np
from matplotlib import pyplot as plt

MINUTES = 1, 1.5, 2, 3, 5, 10, 15, 20, 30, 45, 60
SAMPLES, REAL = 500, 1000
SHOWN = {2: 1, 10: 2}  # Rows of samples after so many minutes. The end of a run gets more.


def train(args):
    minutes = {args.minutes, *(mark for mark in MINUTES if mark < args.minutes)}
    settings = {"data": args.data, "size": args.size, "seed": args.seed}
    keeping.train(args.recipe, args.folder, minutes, SAMPLES, **settings)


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
    colours, strips = {}, {}
    for run in sorted(kept.parent for kept in args.folder.glob("*/kept")):
        curve, kept = {}, keeping.kept_by(run)
        for minutes, step, file in kept:
            if not (scored := file.with_suffix(".json")).exists():
                scored.write_text(json.dumps(score(np.load(file))))
            curve[minutes] = json.loads(scored.read_text())
            print(f"{run.name}, {minutes:g} minutes, step {step}: {curve[minutes]}")
        recipe = run.name.partition("_")[0]
        label = None if recipe in colours else recipe
        colour = colours.setdefault(recipe, f"C{len(colours)}")
        distances = [scores["frechet_distance"] for scores in curve.values()]
        axes.plot(list(curve), distances, "o-", color=colour, label=label)
        rows = SHOWN | {kept[-1][0]: 4} if recipe.startswith("projected") else {kept[-1][0]: 1}
        for minutes, _, file in kept if label else ():
            if minutes in rows:
                strips[f"{recipe}, {minutes:g} minutes"] = np.load(file)[: 14 * rows[minutes]]
    draw(strips, args.folder / "samples.jpg")
    if len(others := np.sort(order[REAL : REAL + SAMPLES])):
        print(f"Other photographs: {(real := score(images[others]))}")
        axes.axhline(
            real["frechet_distance"], color="grey", linestyle="--", label="Other photographs"
        )
    axes.set(xscale="log", xlabel="Minutes of training", ylabel="Fréchet distance", ylim=0)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="center right")
    figure.savefig(args.folder / "curves.png", dpi=110)


def draw(strips, path):
    keeping.captioned(strips).save(path, quality=92, subsampling=0)


def check(args):
    recipe = gantrain.recipes.get(args.recipe)(data=args.data, size=args.size)
    dataset, recipe = prepare(recipe)
    *_, (_, _, file) = keeping.kept_by(args.folder / f"{recipe.name}_{args.seed}")
    judge, samples = gantrain.eval.Extractor.dinov2(image_size=112), np.load(file)
    real, generated = (judge.extract(x, progress=False).features for x in (dataset.images, samples))
    train, held_out = real[dataset.rows], judge.extract(dataset.unseen, progress=False).features
    print(gantrain.eval.memorization(train=train, held_out=held_out, generated=generated))
    nearest = dataset.rows[gantrain.eval.nearest_neighbors(generated, train)[1][:, 0]]
    for label, name in enumerate(recipe.classes):
        share, due = (np.mean(dataset.labels[rows] == label) for rows in (nearest, dataset.rows))
        print(f"{name}: nearest to {share:.0%} of the samples, and {due:.0%} of the photographs")
    strips = {"Samples": samples[:14], "Their nearest photographs": dataset.images[nearest[:14]]}
    draw(strips, args.folder / "nearest.jpg")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("command", choices=["train", "show", "check"])
parser.add_argument("data", help="a folder or zip of photographs")
parser.add_argument("folder", type=Path, help="for the runs")
parser.add_argument("--recipe", default="projected")
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--size", type=int, default=64)
args = parser.parse_args()
{"train": train, "show": show, "check": check}[args.command](args)
