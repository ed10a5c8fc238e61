"""`gantrain train` and `gantrain compare`"""

import dataclasses
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gantrain import recipes
from gantrain.cli._arguments import value_of
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._own_code import own_loss
from gantrain.cli._runs import given_settings, planned, recipe_for, with_settings
from gantrain.cli._score import scoring_options
from gantrain.recipes._recipe import options_of


def train(args: Namespace) -> None:
    """Does what `recipes.train` does, but checks the settings before TensorFlow's slow import."""
    data, recipe = planned(args, given_settings(args))
    start_tensorflow()
    from gantrain.recipes import _machine, _training

    place, names = args.url or args.logdir, _machine.device_names()
    how = "which share" if recipe.split_batch else "each with"
    each = f", {how} a batch of {recipe.batch_size}" if len(names) > 1 else ""
    on_data, *notes = _described(recipe, data)
    for line in (
        f"training {place} with {recipe.name}{on_data}, using {', '.join(names)}{each}",
        *notes,
    ):
        say(line)
    step, _ = _training.fit(recipe, data, place)
    picture = f" The picture is {place}/samples/latest.png" if on_data else ""
    show(plain(f"Step {step}.{picture}"))


def _described(recipe: Any, dataset: Any) -> list[str]:
    if isinstance(recipe, recipes.Translation):
        inputs, targets, tests = (len(side.names) for side in dataset[:3])
        counts = f"{inputs:,} inputs and {targets:,} targets"
        counts = counts if recipe.layout == "unpaired" else f"{inputs:,} pairs"
        size = "x".join(map(str, recipe.size))
        return [f" on {counts} of {size}, with {tests:,} more to test"]
    if not isinstance(recipe, recipes.Recipe):
        return [""]
    shape = "x".join(map(str, dataset.images.shape[1:]))
    aside = f", with {recipe.held_out:,} more held out" if recipe.held_out else ""
    lines = [f" on {len(dataset.rows):,} images of {shape}{aside}"]
    if recipe.distortion:
        lines.append(
            f"distorting the real images by {recipe.distortion:.1%} of a side, so the generator "
            "does not copy them; a new run with --distortion 0 trains on them as they are"
        )
    if recipe.classes and recipe.conditional and dataset.labels is not None:
        numbers = np.bincount(dataset.labels[dataset.rows], minlength=len(recipe.classes))
        classes = (f"{name} ({n:,})" for name, n in zip(recipe.classes, numbers, strict=True))
        lines.append(f"classes: {', '.join(classes)}")
    return lines


def compare(args: Namespace) -> None:
    if not (args.losses or args.vary):
        raise ValueError("give --losses, --vary or both")
    given, varied = given_settings(args), dict(args.vary)
    names = [name for name, _ in args.vary]
    if twice := [name for name in names if name in given or names.count(name) > 1]:
        raise ValueError(f"`{twice[0]}` is varied, so list all its values in one --vary alone")
    begun = sorted(Path(args.logdir).glob("**/seed_*/settings.json"))
    base = recipe_for(args, begun[0].parent if begun else Path(args.logdir), given, varied)
    recipe = with_settings(_for_any_run(base, varied) if begun else base, given)
    options = options_of(type(recipe))
    losses = [own_loss(value_of(options["loss"], text)) for text in args.losses]
    vary = {
        name: [value_of(options[name], text) for text in texts] if name in options else texts
        for name, texts in varied.items()
    }
    start_tensorflow()
    scoring = scoring_options(args, recipe)
    table = recipes.compare(
        recipe, args.logdir, losses=losses, vary=vary, seeds=args.seeds, **scoring
    )
    show(json.dumps(table.runs, indent=1) if args.json else str(table))
    say(f"the tables and charts are {args.logdir / 'compare'}*")


def _for_any_run(stored: Any, varied: dict[str, Any]) -> Any:
    """Returns a stored run's recipe as the base for all runs of a comparison.

    The loss, the seed, the varied settings and those that default to None are reset, except `data`.
    """
    kind = type(stored)
    names = [field.name for field in dataclasses.fields(kind) if field.default is None]
    own = {
        name: getattr(kind, name)
        for name in (*names, *varied, "loss", "seed")
        if hasattr(kind, name)
    }
    return dataclasses.replace(stored, **own | {"data": stored.data})
