"""`gantrain train`"""

from argparse import Namespace
from pathlib import Path

import numpy as np

from gantrain.cli._console import plain, say, show, start_tensorflow, uses_onednn
from gantrain.cli._runs import plan
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._recipe import Recipe


def run(args: Namespace) -> None:
    dataset, recipe = plan(args.logdir, vars(args))
    step = train(args.logdir, recipe, dataset)
    show(plain(f"Step {step}. The picture is {args.logdir / 'samples' / 'latest.png'}"))


def train(logdir: Path, recipe: Recipe, dataset: Dataset) -> int:
    shape = "x".join(map(str, dataset.images.shape[1:]))
    aside = f", with {recipe.held_out:,} more held out" if recipe.held_out else ""
    say(f"training {logdir} with {recipe.name} on {len(dataset.rows):,} images of {shape}{aside}")
    if recipe.conditional and dataset.labels is not None:
        names = recipe.classes or []
        counts = np.bincount(dataset.labels[dataset.rows], minlength=len(names))
        say(f"classes: {', '.join(f'{k} ({n:,})' for k, n in zip(names, counts, strict=True))}")
    start_tensorflow(uses_onednn(recipe.name))
    from gantrain.recipes._training import fit

    return fit(recipe, dataset, logdir)[0]
