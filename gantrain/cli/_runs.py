"""Opening a run folder, with TensorFlow started only once the cheap checks have passed."""

import dataclasses
import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from gantrain._base import hub
from gantrain._base.images import is_images
from gantrain.cli._console import start_tensorflow
from gantrain.data._named import is_named
from gantrain.recipes import _catalogue, _dataset
from gantrain.recipes._recipe import Recipe, options_of
from gantrain.recipes._resuming import resuming, source_run

_FOR_COLOUR, _FOR_THE_REST = "projected", "dcgan"
DEFAULT_RECIPE = f"{_FOR_COLOUR} for colour images, else {_FOR_THE_REST}"
_FROM_KERAS = "mnist-full", "fashion-mnist"  # Grey images, which Keras may have to download.
# A run that starts from another takes these from it.
_ARCHITECTURE = "width", "preset", "layout", "clusters"


def flags() -> dict[str, list[type[Recipe]]]:
    """The recipes that take each option."""
    recipes = _catalogue.catalogue().values()
    names = dict.fromkeys(name for recipe in recipes for name in options_of(recipe))
    return {name: [recipe for recipe in recipes if name in options_of(recipe)] for name in names}


def plan(
    logdir: Path, options: dict[str, Any], like: Recipe | None = None
) -> tuple[_dataset.Dataset, Recipe]:
    """The data, and the run folder's recipe or a new one, with the options that were given.

    A new run must have the data of the run that it is `like`, and takes that run's split.
    """
    given = {name: options[name] for name in flags() if options.get(name) is not None}
    name, base = options["recipe"], None
    if any((logdir / file).exists() for file in ("settings.json", "checkpoint")):
        base = dataclasses.replace(_catalogue.stored(logdir), steps=None, seconds=None)
        if name and not _catalogue.is_named(base.name, name):
            raise ValueError(f"{logdir} holds a run of {base.name}; use a new --logdir")
    elif "warm_start" in given and Path(given["warm_start"]).is_file():
        start_tensorflow()
        from gantrain.recipes._warm_start import recipe_for

        name = name or recipe_for(Path(given["warm_start"]))
    elif source := source_run(given.get("warm_start")):
        old = _catalogue.stored(source)
        if not name or _catalogue.is_named(old.name, name):
            base = type(old)(**{k: getattr(old, k) for k in _ARCHITECTURE if hasattr(old, k)})
    if not (base or (name := name or (like and like.name))):
        return _by_default(given, logdir)
    recipe = _with(base or _catalogue.get(name)(), given, logdir)
    if like and recipe.fingerprint is None:
        names = *_dataset.FOUND, "distortion"
        shared = {k: getattr(like, k) for k in names if getattr(recipe, k) is None}
        recipe = dataclasses.replace(recipe, **shared)
    return prepare(recipe, logdir)


def _with(recipe: Recipe, given: dict[str, Any], logdir: Path) -> Recipe:
    if foreign := sorted(given.keys() - options_of(type(recipe)).keys()):
        takers = ", ".join(other.name for other in flags()[foreign[0]])
        raise ValueError(f"the recipe {recipe.name} takes no `{foreign[0]}`, unlike {takers}")
    return resuming(dataclasses.replace(recipe, **given), logdir)


def _by_default(given: dict[str, Any], logdir: Path) -> tuple[_dataset.Dataset, Recipe]:
    """The recipe for colour, where the flags and the images allow it."""
    first, second = _catalogue.get(_FOR_COLOUR), _catalogue.get(_FOR_THE_REST)
    if not given.keys() <= options_of(first).keys() or given.get("data") in _FROM_KERAS:
        return prepare(_with(second(), given, logdir))
    dataset, recipe = prepare(_with(first(), given, logdir))
    shape = dataset.images.shape[1:]
    try:
        other = _with(second(), given, logdir).fitted(shape, len(dataset.rows))
    except ValueError:  # Such as a size that only the first can have.
        return dataset, recipe
    if shape[2] == 3:
        try:
            hub.fetch(hub.RESNET_18)
        except ConnectionError as error:
            raise ConnectionError(
                f"{error}; or give `recipe` {_FOR_THE_REST}, which needs no download but draws "
                f"worse photographs than {recipe.name}"
            ) from error
        return dataset, recipe
    return dataset, dataclasses.replace(other, **{k: getattr(recipe, k) for k in _dataset.FOUND})


def prepare(recipe: Recipe, logdir: Path | None = None) -> tuple[_dataset.Dataset, Recipe]:
    if recipe.data is None:
        raise ValueError(
            'settings.json has no "data", as for a run on arrays in memory; only a script or '
            "`train` with `data` can give them"
        )
    before_loading(recipe.data)
    return _dataset.prepare(recipe, logdir)


def before_loading(source: Any) -> None:
    if source in _FROM_KERAS:
        start_tensorflow()


def require_run(logdir: Path) -> None:
    if not (logdir / "gantrain.json").is_file():
        raise FileNotFoundError(f"{logdir} is not a run folder: it has no gantrain.json")


def settings_of(logdir: Path) -> Recipe | None:
    """What every recipe has, or None for a run of a script's own four steps."""
    return _catalogue.stored_basics(logdir) if (logdir / "settings.json").exists() else None


def newest_step(logdir: Path) -> int:
    start_tensorflow()
    from gantrain._store.folder import RunFolder

    return RunFolder(logdir).read()[0]


def load_generator(logdir: Path, best: bool = False) -> tuple[Any, int]:
    """The generator and its step, from one checkpoint, since the run may be training on."""
    require_run(logdir)
    if best and not (logdir / "best.keras").is_file():
        raise FileNotFoundError(f"{logdir} has no best.keras, since the run never scored itself")
    start_tensorflow()
    from gantrain._store.export import load, load_best

    if best:
        return load_best(logdir / "best.keras")
    loaded = load(logdir)
    return loaded.model, loaded.step


def image_generator(args: Namespace, conditional: bool) -> Any:
    generator, _ = load_generator(args.logdir, args.best)
    inputs = getattr(generator, "inputs", None) or ()
    if len(inputs) != 1 + conditional or not is_images(generator.outputs[0].shape):
        raise ValueError(
            f"the generator in {args.logdir} does not turn noise into images; use `export`"
        )
    return generator


def class_number(args: Namespace, settings: Recipe | None) -> int | None:
    """The class that `--label` names, if it is given."""
    if args.label is None:
        return None
    if settings is None or not settings.conditional:
        raise ValueError(
            f"--label needs a run that was trained with --conditional, unlike {args.logdir}"
        )
    classes = settings.classes or []
    numbers = {name: i for i, name in enumerate(classes)}
    if not any(re.fullmatch(r"[-+]?\d+", name) for name in classes):  # Else a number is a name.
        numbers |= {str(i): i for i in range(len(classes))}
    if args.label not in numbers:
        raise ValueError(f"--label {args.label} is not a class; there are {', '.join(classes)}")
    return numbers[args.label]


def check_outside(out: Path, data: str | Path | None, flag: str = "--out") -> None:
    """Refuses output that would replace the data, or be read as part of it next time."""
    if data is None or is_named(data):
        return
    source, target = Path(data).expanduser(), Path(os.path.realpath(out))
    # Of the files in a folder, the loader reads only pictures.
    places = [target] if out.suffix.lower() in (".npy", ".npz") else [target, *target.parents]
    for place in places if source.exists() else ():
        if place.exists() and place.samefile(source):
            # The loader passes over hidden folders.
            if any(part.startswith(".") for part in target.relative_to(place).parts):
                return
            raise ValueError(f"{flag} {out} would overwrite or add to the data in {source}")
