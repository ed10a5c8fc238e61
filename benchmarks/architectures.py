"""All recipes under one budget, on MNIST and on photographs at 32 pixels.

    python benchmarks/architectures.py train mnist.npz flowers.zip runs/all
    python benchmarks/architectures.py show mnist.npz flowers.zip runs/all

`train` gives each recipe five minutes on each data set, with its small preset if it has one. On
MNIST, a small preset goes on until its distance is under 5, for at most fifteen. A run that is
already in the folder is left as it is.
`show` scores the samples that were kept, prints a table, and draws `architectures.png`.
"""

import argparse
import itertools
from pathlib import Path

import gantrain
import keeping
from contenders import print_row

import numpy as np

MINUTES, GOAL = (5, 7.5, 10, 12.5, 15), 5
KINDS = "mnist", "flowers"
SHRUNKEN = "stylegan2-ada-1", "r3gan-1", "sngan-1", "biggan-1"
RECIPES = *SHRUNKEN, "dcgan-1", "projected-1"


def distance(samples, real, extractor):
    options = {"real": real, "extractor": extractor, "metrics": ["frechet"], "progress": False}
    (value,) = gantrain.eval.score(samples, **options).values()
    return value


def train(args):
    digits = gantrain.data.load(args.mnist).images

    def enough(samples):
        return distance(samples, digits, "mnist") < GOAL

    for kind, name in itertools.product(args.data, args.recipes):
        folder = args.folder / kind
        if (folder / f"{name}_{args.seed}").exists():
            continue
        settings = {"seed": args.seed} | ({"preset": "small"} if name in SHRUNKEN else {})
        if kind == "mnist":
            minutes = MINUTES if name in SHRUNKEN else MINUTES[:1]
            keeping.train(name, folder, minutes, 10_000, enough, data=args.mnist, **settings)
        else:
            keeping.train(name, folder, MINUTES[:1], 500, data=args.flowers, size=32, **settings)


def show(args):
    digits, flowers = gantrain.data.load(args.mnist), gantrain.data.load(args.flowers, size=32)
    order = np.random.RandomState(1).permutation(len(flowers.images))
    real, others = flowers.images[np.sort(order[:1000])], flowers.images[order[1000:1500]]
    dinov2 = gantrain.eval.Extractor.dinov2(image_size=112)
    strips = {}

    def row(name, some_digits, some_flowers, steps=("", ""), later=""):
        strips[name] = side_by_side(some_digits, some_flowers)
        first = distance(some_digits, digits.images, "mnist")
        second = distance(some_flowers, real, dinov2)
        print_row(name, steps[0], f"{first:.1f}", later, steps[1], f"{second:,.0f}")

    print_row("Recipe", "Steps", "MNIST", "Then", "Steps", "Flowers")
    for name in args.recipes:
        kept = [keeping.kept_by(args.folder / kind / f"{name}_{args.seed}") for kind in KINDS]
        minutes, _, last = kept[0][-1]
        later = f"{distance(np.load(last), digits.images, 'mnist'):.1f} at {minutes:g} minutes"
        _, steps, files = zip(*(marks[0] for marks in kept), strict=True)
        row(name, *map(np.load, files), [f"{n:,}" for n in steps], later * (len(kept[0]) > 1))
    row("Other real images", digits.held_out, others)
    keeping.captioned(strips, 24).save(args.folder / "architectures.png", optimize=True)


def side_by_side(digits, photographs):
    """Two rows, each of twelve digits and then twelve photographs."""
    digits = np.pad(digits[:24], [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=3)
    return np.concatenate([digits[:12], photographs[:12], digits[12:], photographs[12:24]])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("command", choices=["train", "show"])
parser.add_argument("mnist", help="Keras's mnist.npz, or mnist-full to download it")
parser.add_argument("flowers", help="a folder or zip of at least 1,500 photographs")
parser.add_argument("folder", type=Path, help="for the runs")
parser.add_argument("--recipes", nargs="+", default=RECIPES)
parser.add_argument("--data", nargs="+", choices=KINDS, default=KINDS)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
{"train": train, "show": show}[args.command](args)
