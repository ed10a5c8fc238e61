"""Opening a run folder, with TensorFlow started only once the cheap checks have passed."""

import dataclasses
from pathlib import Path
from typing import Any

import gantrain
from gantrain.cli._console import start_tensorflow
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
    before_loading(recipe.data)
    return _dataset.prepare(recipe)


def before_loading(source: Any) -> None:
    if source in ("mnist-full", "fashion-mnist"):
        start_tensorflow()  # Keras may have to download them.


def require_run(logdir: Path) -> None:
    if not (logdir / "gantrain.json").is_file():
        raise FileNotFoundError(f"{logdir} is not a run folder: it has no gantrain.json")


def load_generator(logdir: Path) -> Any:
    require_run(logdir)
    start_tensorflow()
    return gantrain.load_generator(logdir)
