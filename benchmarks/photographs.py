"""Quality against training time on photographs.

    python benchmarks/photographs.py train flowers.zip runs/curves --recipe projected-1
    python benchmarks/photographs.py train flowers.zip runs/curves --minutes 60
    python benchmarks/photographs.py show flowers.zip runs/curves
    python benchmarks/photographs.py check flowers.zip runs/curves

`train` runs a recipe with its defaults, and stops the clock now and then to keep samples of its
averaged generator. `show` scores them afterwards, so that scoring takes no time from a run, and
draws `curves.png` and `samples.jpg`. `check` looks for copies and lost classes in each run of the
recipe, and draws the samples that are nearest to a training image in its `nearest.jpg`.
"""

import argparse
import functools
from pathlib import Path

import gantrain
import keeping
from gantrain.eval._extraction import from_array
from gantrain.eval._statistics import Statistics
from gantrain.recipes._dataset import prepare

import numpy as np
from matplotlib import pyplot as plt

MINUTES = 1, 2, 3, 5, 10, 15, 20, 30, 45, 60
SAMPLES, REAL = 500, 1000
SHOWN = 2, 10  # Besides a run's end, its samples are drawn and checked after so many minutes.


def train(args):
    minutes = {args.minutes, *(mark for mark in MINUTES if mark < args.minutes)}
    keeping.train(args.recipe, args.folder, minutes, SAMPLES, seed=args.seed, **reading(args))


def reading(args):
    return {"data": args.data, "size": args.size, "held_out": args.held_out}


def shown(run):
    *earlier, last = keeping.kept_by(run)
    return [*(kept for kept in earlier if kept[0] in SHOWN), last]


@functools.cache
def judge():
    return gantrain.eval.Extractor.dinov2(image_size=112)


def features(images):
    """The images' features, through the cache that `eval.score` keeps for real data."""
    source = from_array(images, None, "images")
    return Statistics.of(source, judge(), 64, False, args.folder / "features").features


def show(args):
    images = gantrain.data.load(args.data, size=args.size).images
    order = np.random.RandomState(1).permutation(len(images))
    real = features(images[np.sort(order[:REAL])])

    def distance(name, samples):
        generated = features(samples)
        found = gantrain.eval.frechet_classifier_distance_from_activations(generated, real)
        shares = gantrain.eval.precision_recall(real=real, generated=generated)._asdict()
        print(f"{name}: distance {found:.0f}", *(f"{k} {x:.2f}" for k, x in shares.items()))
        return float(found)

    figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
    colours, strips = {}, {}
    for run in sorted(kept.parent for kept in args.folder.glob("*/kept")):
        curve = {
            minutes: distance(f"{run.name}, {minutes:g} minutes, step {step}", np.load(file))
            for minutes, step, file in keeping.kept_by(run)
        }
        recipe = run.name.partition("_")[0]
        label = None if recipe in colours else recipe
        colour = colours.setdefault(recipe, f"C{len(colours)}")
        axes.plot(list(curve), list(curve.values()), "o-", color=colour, label=label)
        for minutes, _, file in shown(run) if label else ():
            strips[f"{recipe}, {minutes:g} minutes"] = np.load(file)[:28]
    draw(strips, args.folder / "samples.jpg")
    if len(others := np.sort(order[REAL : REAL + SAMPLES])):
        label = "Other photographs"
        floor = distance(label, images[others])
        axes.axhline(floor, color="grey", linestyle="--", label=label)
    axes.set(xscale="log", xlabel="Minutes of training", ylabel="Fréchet distance", ylim=0)
    ticks = [x for x in (1, 2, 5, 10, 20, 60) if x < axes.get_xlim()[1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.12))
    figure.savefig(args.folder / "curves.png", dpi=110)


def draw(strips, path):
    keeping.captioned(strips).save(path, quality=92, subsampling=0)


def check(args):
    dataset, recipe = prepare(gantrain.recipes.get(args.recipe)(**reading(args)))
    if not (runs := sorted(args.folder.glob(f"{recipe.name}_*"))):
        parser.error(f"{args.folder} has no run of {recipe.name}")
    train = features(dataset.images[dataset.rows])
    held_out = features(dataset.unseen[:REAL])
    for run in runs:
        for minutes, _, file in shown(run):
            generated = features(samples := np.load(file))
            found = gantrain.eval.memorization(train=train, held_out=held_out, generated=generated)
            print(f"{run.name}, {minutes:g} minutes: {found}")
        distances, nearest = (x[:, 0] for x in gantrain.eval.nearest_neighbors(generated, train))
        nearest, closest = dataset.rows[nearest], np.argsort(distances)[:14]
        for label, name in enumerate(recipe.classes or ()):
            share, due = (np.mean(dataset.labels[x] == label) for x in (nearest, dataset.rows))
            print(f"  {name}: nearest to {share:.0%} of the samples, and {due:.0%} of the data")
        strips = {
            "The first samples": samples[:28],
            "The samples that are nearest to a training image": samples[closest],
            "Those images": dataset.images[nearest[closest]],
        }
        draw(strips, run / "nearest.jpg")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("command", choices=["train", "show", "check"])
parser.add_argument("data", help="a folder or zip of photographs")
parser.add_argument("folder", type=Path, help="for the runs on this data, and their features")
parser.add_argument("--recipe", default="projected")
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--held-out", type=int, help="images that are not trained on")
args = parser.parse_args()
{"train": train, "show": show, "check": check}[args.command](args)
