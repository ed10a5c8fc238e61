"""Quality against training time for the recipes from image to image, at 128 pixels.

    python benchmarks/translation.py horse2zebra.zip runs/zebras --recipe unpaired --minutes 5
    python benchmarks/translation.py facades.zip runs/facades --recipe pix2pix --reverse
    python benchmarks/translation.py clothing.zip runs/clothes --recipe paired --inputs edges

It trains a recipe with its defaults, and stops now and then to score it, which takes no training
time. The scores go to `curve.json` in the run's folder, and its translations to `outputs.jpg`.
"""

import argparse
import dataclasses
import json
from pathlib import Path

import gantrain
from gantrain import recipes

import numpy as np
import tensorflow as tf
from PIL import Image
from scipy import ndimage

MINUTES = 1, 2, 5, 10, 30, 60


def edges(picture):
    """Black lines on white, at the tenth of the pixels where the brightness changes most."""
    slope = ndimage.gaussian_gradient_magnitude(np.asarray(picture.convert("L"), float), 0.8)
    return Image.fromarray(np.uint8(255 * (slope <= np.quantile(slope, 0.9))))


INPUTS = {"grey": lambda picture: picture.convert("L"), "edges": edges}


def pairs(source, inputs, folder):
    """Writes photographs to `folder`/B, and the inputs that are made from them to `folder`/A."""
    if not folder.exists():
        for side in "AB":
            (folder / side).mkdir(parents=True)
        for number, pixels in enumerate(gantrain.data.load(source, size=128).images):
            (picture := Image.fromarray(pixels)).save(folder / f"B/{number:05}.png")
            INPUTS[inputs](picture).save(folder / f"A/{number:05}.png")
    return folder


def main(args):
    if args.inputs:
        args.data = pairs(args.data, args.inputs, args.folder / args.inputs)
    logdir = args.folder / f"{args.recipe}_{args.seed}"
    settings = {"data": args.data, "size": 128, "seed": args.seed, "reverse": args.reverse}
    recipe = recipes.get(args.recipe)(**settings)
    judge = gantrain.eval.Extractor.dinov2(image_size=112)
    file = logdir / "curve.json"
    curve = json.loads(file.read_text()) if file.exists() else []
    for minutes in [*(mark for mark in MINUTES if mark < args.minutes), args.minutes]:
        if curve and minutes <= curve[-1]["minutes"]:
            continue
        seconds = 60 * minutes
        budget = {"steps": round(seconds * args.rate)} if args.rate else {"seconds": seconds}
        budget = {"steps": None, "seconds": None, **budget}
        generator = recipes.train(dataclasses.replace(recipe, **budget), logdir)
        data, planned = recipes.stored(logdir)._prepare(logdir)
        scores = planned.score(generator, data, extractor=judge)
        step = int(tf.train.load_variable(logdir, "global_step"))
        baselines = {"untouched": scores.untouched, "held_out": scores.held_out}
        curve.append({"minutes": minutes, "step": step, **scores, **baselines})
        file.write_text(json.dumps(curve, indent=1))
        planned._picture(generator, data).save(logdir / "outputs.jpg", quality=92)
        print(f"{logdir}, {minutes:g} minutes, step {step}\n{scores}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="unpaired")
    parser.add_argument("--reverse", action="store_true")
    parser.add_argument("--inputs", choices=INPUTS, help="make pairs from one set of photographs")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--rate",
        type=float,
        help="the steps per second of an undisturbed run. Minutes are then counted in steps, so "
        "that other work may share the machine.",
    )
    main(parser.parse_args())
