"""Recipes by name, and in a run folder's `settings.json`."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from gantrain import recipes
from gantrain._base.files import read_versioned, write_versioned
from gantrain._store.remote import local
from gantrain.data._named import is_named as is_named_data
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._split import from_settings

# What a folder means that was written before there were these fields.
_AT_FIRST = {
    "recipe": "dcgan-1",
    "distortion": 0.0,
    **dict.fromkeys(["mirror", "deterministic", "ignore_splits"], False),
    **dict.fromkeys(["warm_start", "split", "value_range", "bands", "frames", "labels_from"]),
}
OF_THE_DATA = "classes", "fingerprint", "split"  # A run fills these in, and keeps them.
# The fingerprint guards the data.
_MAY_CHANGE = "data", "steps", "seconds", "checkpoint_steps", "deterministic", "keeps_best"
_DESCRIBING: dict[str, Any] = {
    "recipe": str,
    "data": str | None,
    "classes": list,
    "fingerprint": str,
}
# What a run folder holds. Data under one of these names could be replaced or deleted.
_WRITTEN = re.compile(
    r"samples|eval|recordings|projector|damaged|not_finite_\d+|\.saving|checkpoint|model\.ckpt.*"
    r"|projection\.npy|seen_digests\.npz",
    re.IGNORECASE,
)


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
    fields = _AT_FIRST | read_versioned(path)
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


def source_run(warm_start: str | None) -> Path | None:
    """The folder of the recipe's run that `warm_start` names, if it names one."""
    if warm_start and not Path(warm_start).exists():
        raise FileNotFoundError(f"`warm_start` {warm_start} does not exist")
    if warm_start and Path(warm_start).is_dir() and not Path(warm_start, "checkpoint").exists():
        raise FileNotFoundError(
            f"`warm_start` {warm_start} has no checkpoint; give a run folder, or a generator's "
            ".safetensors file"
        )
    return Path(warm_start) if warm_start and Path(warm_start, "settings.json").exists() else None


def _check_apart(logdir: Path, data: Any) -> None:
    """Refuses a new run that would write into its data, under whichever names the two go."""
    if not isinstance(data, str | os.PathLike) or is_named_data(data):
        return
    source, run = Path(data).expanduser().resolve(), logdir.resolve()
    if data == "" or not source.exists():  # The loader has the message for that.
        return
    if any(place.exists() and place.samefile(source) for place in (run, *run.parents)):
        raise ValueError(
            f"`logdir` {logdir} lies in `data` {data}, and a run never writes into its data; "
            "give a `logdir` outside it"
        )
    for place in (source, *source.parents) if run.exists() else ():
        if place.parent.samefile(run) and _WRITTEN.fullmatch(place.name):
            raise ValueError(
                f"a run in {logdir} writes its own {place.name}, where `data` {data} lies; give "
                "another `logdir`"
            )


def resuming(recipe: Recipe, logdir: Path) -> Recipe:
    """The recipe with its open choices taken from the run in `logdir`, if there is one."""
    if logdir.exists() and not logdir.is_dir():
        raise NotADirectoryError(f"`logdir` {logdir} is a file, not a folder")
    has_checkpoint = (logdir / "checkpoint").exists()  # A run writes its settings before that.
    there = read(logdir) if (logdir / "settings.json").exists() else {}
    if there:
        stored_basics(logdir)
    elif has_checkpoint:
        raise FileNotFoundError(
            f"the run in {logdir} has no settings.json, so its settings and its held-out images "
            "are unknown; put that file back, or give the run as `warm_start` in a new `logdir`"
        )
    elif recipe.warm_start and Path(recipe.warm_start).is_file():
        from gantrain.recipes._warm_start import shaped_by  # It imports TensorFlow.

        recipe = shaped_by(recipe, Path(recipe.warm_start))
    elif recipe.size is None and (source := source_run(recipe.warm_start)):
        recipe = dataclasses.replace(recipe, size=stored_basics(source).size)
    if not there:
        _check_apart(logdir, recipe.data)
    here = as_json(recipe)
    conflicts = [
        f"`{name}` is {there[name]} there, not {here[name]}"
        for name in sorted(here.keys() & there.keys() - {*_MAY_CHANGE, *OF_THE_DATA})
        if here[name] not in (None, there[name])
    ]
    if conflicts:
        raise ValueError(f"{logdir} holds another run ({'; '.join(conflicts)}); use a new `logdir`")
    # Settings that were copied from another run are free to meet other data.
    recipe = dataclasses.replace(recipe, **dict.fromkeys(OF_THE_DATA))
    chosen = {name: x for name, x in there.items() if getattr(recipe, name, 0) is None}
    if (recipe.steps, recipe.seconds) != (None, None):  # A new budget replaces all of the old.
        chosen |= {"steps": recipe.steps, "seconds": recipe.seconds}
    elif (there.get("steps"), there.get("seconds")) == (None, None):
        chosen["steps"] = recipe.default_steps
    return dataclasses.replace(recipe, **chosen)
