"""`gantrain train`"""

from argparse import Namespace
from pathlib import Path

import numpy as np

from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import plan
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._recipe import Recipe

_SLOW, _TOO_SLOW = 3, 25  # Times float32's time for a convolution.


def run(args: Namespace) -> None:
    dataset, recipe = plan(args.logdir, vars(args))
    step = train(args.logdir, recipe, dataset, args.url)
    picture = f"{args.url}/samples/latest.png" if args.url else args.logdir / "samples/latest.png"
    show(plain(f"Step {step}. The picture is {picture}"))


def train(logdir: Path, recipe: Recipe, dataset: Dataset, url: str | None = None) -> int:
    """With a `url`, `logdir` is its copy on this machine."""
    start_tensorflow()
    from gantrain.recipes import _machine, _training

    if recipe.precision != "float32":
        _check_precision(recipe.precision, is_new=not (logdir / "checkpoint").exists())
    shape, names = "x".join(map(str, dataset.images.shape[1:])), _machine.device_names()
    aside = f", with {recipe.held_out:,} more held out" if recipe.held_out else ""
    each = f", each with a batch of {recipe.batch_size}" if len(names) > 1 else ""
    say(
        f"training {url or logdir} with {recipe.name} on {len(dataset.rows):,} images of "
        f"{shape}{aside}, using {', '.join(names)}{each}"
    )
    if recipe.distortion:
        say(
            f"bending the real images by {recipe.distortion:.1%} of a side, so that the generator "
            "does not copy them; a new run with --distortion 0 trains on them as they are"
        )
    if recipe.conditional and dataset.labels is not None:
        names = recipe.classes or []
        counts = np.bincount(dataset.labels[dataset.rows], minlength=len(names))
        say(f"classes: {', '.join(f'{k} ({n:,})' for k, n in zip(names, counts, strict=True))}")
    return _training.fit(recipe, dataset, url or logdir)[0]


def _check_precision(precision: str, is_new: bool) -> None:
    """A stored run must go on wherever it is taken, and so gets only a warning."""
    from gantrain.recipes._machine import slowdown

    if (times := slowdown(precision)) > _SLOW:
        fault = f"a convolution in {precision} takes {times:.0f} times as long here as in float32"
        if is_new and precision == "bfloat16" and times > _TOO_SLOW:
            raise ValueError(f"{fault}; leave `precision` out")
        say(f"warning: {fault}")
