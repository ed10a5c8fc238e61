"""Recipes by name, and in a run folder's `settings.json`."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from gantrain import recipes
from gantrain._base.files import read_versioned, write_versioned
from gantrain._store.migrations import upgrade_settings
from gantrain._store.remote import local
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._split import from_settings

_DESCRIBING: dict[str, Any] = {
    "recipe": str,
    "data": str | None,
    "classes": list,
    "fingerprint": str,
}


def catalogue() -> dict[str, type[Recipe]]:
    """The library's recipes by their names, the later versions last."""
    classes = [getattr(recipes, name) for name in dir(recipes) if name[0].isupper()]
    ordered = sorted(classes, key=lambda recipe: (len(recipe.name), recipe.name))
    return {recipe.name: recipe for recipe in ordered if recipe is not Recipe}


def get(name: str) -> type[Recipe]:
    """Returns the class of one of the library's recipes.

    Args:
        name: Such as `"dcgan-1"`. A name without a version means the newest.
    """
    found = [recipe for known, recipe in catalogue().items() if is_named(known, name)]
    if not found:
        raise ValueError(f"`recipe` cannot be {name!r}; choose from {', '.join(catalogue())}")
    return found[-1]


def is_named(versioned: str, name: str) -> bool:
    return name in (versioned, versioned.rpartition("-")[0])


def stored(logdir: str | os.PathLike[str]) -> Recipe:
    """Returns the library's recipe that trained a run folder, with its settings.

    Args:
        logdir: A run folder that `gantrain train` or `recipes.train` wrote, or its URL.
    """
    fields = read(local(logdir))
    if (name := fields.pop("recipe")) not in catalogue():
        raise ValueError(
            f"{logdir} was trained with the recipe {name!r}, which is not one of this library's; "
            "resume it with the script or the version that began it"
        )
    return _made(catalogue()[name], fields, logdir)


def stored_basics(logdir: Path) -> Recipe:
    """The settings that every recipe has, for a run of any."""
    names = {field.name for field in dataclasses.fields(Recipe)}
    return _made(Recipe, {k: x for k, x in read(logdir).items() if k in names}, logdir)


def _made(recipe: type[Recipe], fields: dict[str, Any], logdir: Any) -> Recipe:
    fields = {"keeps_best": recipe.keeps_best} | fields  # It used to be fixed by the class.
    try:
        if missing := [f.name for f in dataclasses.fields(recipe) if f.name not in fields]:
            raise ValueError(f"`{missing[0]}` is missing")
        made = recipe(**fields)
        if isinstance(made.size, list) and made.size != fields["size"]:
            raise ValueError(f"`size` needs a height and a width, not {fields['size']!r}")
        # A run stores what it chose. Choosing again could give another value.
        chosen = ["size", "held_out", *(made.defaults([*made.size, 1], 1) if made.size else ())]
        if empty := [name for name in chosen if fields[name] is None]:
            raise ValueError(f"`{empty[0]}` has no value")
    except (ValueError, TypeError) as error:
        # In quotes, since these are the file's names and not the command's flags.
        cause = str(error).replace("`", '"')
        raise ValueError(f"{Path(logdir, 'settings.json')} is damaged: {cause}") from error
    return made


def read(logdir: Path) -> dict[str, Any]:
    if not (path := logdir / "settings.json").exists():
        raise FileNotFoundError(f"{logdir} is not a run of a recipe: it has no settings.json")
    fields = read_versioned(path, upgrade_settings)
    # No option checks these. Each run has them, so they also tell its file from another program's.
    for name, kind in _DESCRIBING.items():
        value = fields.get(name, ...)
        parts = value if isinstance(value, list) else ()
        if not isinstance(value, kind) or value == "" or not all(isinstance(p, str) for p in parts):
            found = "missing" if value is ... else f"{value!r}"
            raise ValueError(f'{path} is damaged, or is not gantrain\'s: "{name}" is {found}')
    # A run with one of today's fingerprints lists its split, which cannot be chosen again.
    if fields["fingerprint"].startswith(("3:", "released:")):
        try:
            from_settings(fields["split"])
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            raise ValueError(f'{path} is damaged: "split" does not list rows') from error
    return fields


def write(recipe: Recipe, logdir: Path) -> None:
    write_versioned(logdir / "settings.json", as_json(recipe))


def as_json(recipe: Recipe) -> dict[str, Any]:
    fields = {field.name: getattr(recipe, field.name) for field in dataclasses.fields(recipe)}
    data = recipe.data if isinstance(recipe.data, str) else None  # Arrays stay with the script.
    try:
        return dict(json.loads(json.dumps({"recipe": recipe.name, **fields, "data": data})))
    except TypeError as error:
        raise TypeError(f"A recipe's fields are stored with its run, as JSON: {error}") from None
