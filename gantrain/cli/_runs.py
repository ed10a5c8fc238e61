"""Opening a run folder, with TensorFlow started only once the cheap checks have passed."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from gantrain.cli._console import start_tensorflow
from gantrain.data._named import NAMED
from gantrain.recipes import _catalogue, _dataset
from gantrain.recipes._recipe import Recipe, options_of

DEFAULT_RECIPE = "dcgan"


def flags() -> dict[str, list[type[Recipe]]]:
    """The recipes that take each option."""
    recipes = _catalogue.catalogue().values()
    names = dict.fromkeys(name for recipe in recipes for name in options_of(recipe))
    return {name: [recipe for recipe in recipes if name in options_of(recipe)] for name in names}


def resolve(logdir: Path, options: dict[str, Any]) -> Recipe:
    """The run folder's recipe or a new one, with the options that were given."""
    given = {name: options[name] for name in flags() if options.get(name) is not None}
    name = options["recipe"]
    if any((logdir / file).exists() for file in ("settings.json", "checkpoint")):
        recipe = dataclasses.replace(_catalogue.stored(logdir), steps=None, seconds=None)
        if name and not _catalogue.is_named(recipe.name, name):
            raise ValueError(f"{logdir} holds a run of {recipe.name}; use a new --logdir")
    else:
        recipe = _catalogue.get(name or DEFAULT_RECIPE)()
    if foreign := sorted(given.keys() - options_of(type(recipe)).keys()):
        raise ValueError(f"the recipe {recipe.name} takes no `{foreign[0]}`")
    return _catalogue.resuming(dataclasses.replace(recipe, **given), logdir)


def prepare(recipe: Recipe) -> tuple[_dataset.Dataset, Recipe]:
    if recipe.data is None:
        raise ValueError(
            'settings.json has no "data", as for a run on arrays in memory; only a script or '
            "`train` with `data` can give them"
        )
    before_loading(recipe.data)
    return _dataset.prepare(recipe)


def before_loading(source: Any) -> None:
    if source in ("mnist-full", "fashion-mnist"):
        start_tensorflow()  # Keras may have to download them.


def require_run(logdir: Path) -> None:
    if not (logdir / "gantrain.json").is_file():
        raise FileNotFoundError(f"{logdir} is not a run folder: it has no gantrain.json")


def load_generator(logdir: Path) -> tuple[Any, int]:
    """The generator and its step, from one checkpoint, since the run may be training on."""
    require_run(logdir)
    start_tensorflow()
    from gantrain._store.export import load

    loaded = load(logdir)
    return loaded.model, loaded.step


def check_outside(out: Path, data: str | Path | None) -> None:
    """Refuses output that would replace the data, or be read as part of it next time."""
    if data is None or data in NAMED:
        return
    source, target = Path(data).expanduser(), Path(os.path.realpath(out))
    # Of the files in a folder, the loader reads only pictures.
    places = [target] if out.suffix.lower() == ".npy" else [target, *target.parents]
    for place in places if source.exists() else ():
        if place.exists() and place.samefile(source):
            # The loader passes over hidden folders.
            if any(part.startswith(".") for part in target.relative_to(place).parts):
                return
            raise ValueError(f"--out {out} would overwrite or add to the data in {source}")
