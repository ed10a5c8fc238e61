"""Recipes by name and in `settings.json`, and the order in which a run's settings are decided."""

import dataclasses
import json
import logging
import os
import re
from pathlib import Path
from typing import Any, TypeVar

from gantrain import recipes
from gantrain._base.files import read_versioned, write_versioned
from gantrain._store.migrations import upgrade_settings
from gantrain._store.remote import local
from gantrain.data._named import is_named
from gantrain.recipes._code import digest_of, has_changed
from gantrain.recipes._loss_pairs import LossPair, name_of
from gantrain.recipes._recipe import OF_THE_DATA, BaseRecipe

# The settings that may change on a resume. `data` may move, since the fingerprint checks it.
_MAY_CHANGE = (
    *("data", "steps", "seconds", "checkpoint_steps", "score_steps", "deterministic"),
    *("keep_checkpoints", "keeps_best", "learning_rate", "recipe_file", "loss_code"),
    "recipe_code",
)
# What `settings.json` has beside the recipe's fields.
_RECORDS = "recipe", "recipe_file", "recipe_code", "task", "loss_code", "changes"
# The attributes of a user's recipe that its code digest ignores, as they do not affect training.
_NOT_TRAINING = (
    *("score", "quick_score", "sample", "hooks", "default_steps", "__init__", "_file"),
    "load",  # The fingerprint checks the data that `load` returns.
)
AnyRecipe = TypeVar("AnyRecipe", bound=BaseRecipe)
log = logging.getLogger("gantrain")
_ARCHITECTURE = "size", "width", "preset", "layout", "clusters"  # A warm start inherits these.
# The names that a run writes in its folder. Data under one of them could be replaced or deleted.
_WRITTEN = re.compile(
    r"samples|eval|recordings|projector|damaged|not_finite_\d+|\.saving|checkpoint|model\.ckpt.*"
    r"|projection\.npy|seen_digests\.npz",
    re.IGNORECASE,
)


def catalogue() -> dict[str, type[BaseRecipe]]:
    """Returns the library's recipes by name, with later versions after earlier ones."""
    classes = [getattr(recipes, name) for name in dir(recipes) if name[-1].isdigit()]
    ordered = sorted(classes, key=lambda recipe: (len(recipe.name), recipe.name))
    return {recipe.name: recipe for recipe in ordered}


def get(name: str) -> type[BaseRecipe]:
    """Returns the class of one of the library's recipes.

    Args:
        name: Such as `"dcgan-1"`. A name without a version means the newest.
    """
    found = [recipe for known, recipe in catalogue().items() if is_version_of(known, name)]
    if not found:
        raise ValueError(f"`recipe` cannot be {name!r}; choose from {', '.join(catalogue())}")
    return found[-1]


def is_version_of(versioned: str, name: str) -> bool:
    return name in (versioned, versioned.rpartition("-")[0])


def stored(logdir: str | os.PathLike[str], recipe: type[BaseRecipe] | None = None) -> Any:
    """Returns the recipe that trained a run folder, with its settings.

    Args:
        logdir: A run folder that `gantrain train` or `recipes.train` wrote, or its URL.
        recipe: Its class, if that is not one of the library's. No code is imported from the run.
    """
    fields = read(local(logdir))
    name, recipe = fields["recipe"], recipe or catalogue().get(fields["recipe"])
    if recipe is None:
        file = fields.get("recipe_file")
        fix = f"give `recipe` {file} again" if file else "give its class as `recipe`"
        raise ValueError(
            f"{logdir} was trained with the recipe {name!r}, which is not one of this library's; "
            f"{fix}, or use the script or the version that began it"
        )
    if recipe.name != name:
        raise ValueError(f"{logdir} holds a run of {name}, not of {recipe.name}")
    return _made(recipe, {k: x for k, x in fields.items() if k not in _RECORDS}, logdir)


def stored_basics(logdir: Path) -> Any:
    """Returns any image run's settings as a plain `Recipe`, or None for a run of another task."""
    names = {field.name for field in dataclasses.fields(recipes.Recipe)} - {"loss"}
    if (fields := read(logdir))["task"] != "images":
        return None
    return _made(recipes.Recipe, {k: x for k, x in fields.items() if k in names}, logdir)


def _made(recipe: type[BaseRecipe], fields: dict[str, Any], logdir: Any) -> BaseRecipe:
    try:
        return recipe(**fields)
    except (ValueError, TypeError) as error:
        cause = str(error).replace("`", '"')  # Without backticks, names are not shown as flags.
        raise ValueError(f"{Path(logdir, 'settings.json')} is damaged: {cause}") from error


def read(logdir: Path) -> dict[str, Any]:
    if not (path := logdir / "settings.json").exists():
        raise FileNotFoundError(f"{logdir} is not a run of a recipe: it has no settings.json")
    fields = {"task": "images"} | read_versioned(path, upgrade_settings)
    # A run with a "3:" or "released:" fingerprint must list its split, which cannot be recomputed.
    is_recent = fields.get("fingerprint", "3:").startswith(("3:", "released:"))
    if is_recent and not fields.get("split"):
        raise ValueError(f'{path} is damaged, or is not gantrain\'s: "split" does not list rows')
    return fields


def write(recipe: BaseRecipe, logdir: Path, step: int) -> None:
    """Stores the settings of a session that starts at `step`, and notes what has changed."""
    fields, old = as_json(recipe), read(logdir) if (logdir / "settings.json").exists() else {}
    changes, before = old.get("changes", []), old.get("learning_rate")
    if before is not None and (now := fields.get("learning_rate", before)) != before:
        log.warning("`learning_rate` changes at step %d, from %s to %s", step, before, now)
        changes.append({"step": step, "setting": "learning_rate", "from": before, "to": now})
    if has_changed(old.get("recipe_code"), fields["recipe_code"]):
        log.warning("the code of %s changes at step %d", recipe.name, step)
        changes.append({"step": step, "setting": "recipe_code"})
    fields["recipe_file"] = fields["recipe_file"] or old.get("recipe_file")
    write_versioned(logdir / "settings.json", fields | {"changes": changes})


def as_json(recipe: BaseRecipe) -> dict[str, Any]:
    fields = {field.name: getattr(recipe, field.name) for field in dataclasses.fields(recipe)}
    is_own = type(recipe) is not catalogue().get(recipe.name)
    fields |= {
        "recipe_code": digest_of(type(recipe), [*fields, *_NOT_TRAINING]) if is_own else None,
        "data": recipe.data if isinstance(recipe.data, str) else None,  # Arrays are not stored.
        "loss": name_of(recipe.loss),
        "loss_code": recipe.loss.code if isinstance(recipe.loss, LossPair) else None,
        "task": recipe._task,
        "recipe_file": vars(type(recipe)).get("_file"),  # The command line's `--recipe`.
    }
    try:
        return dict(json.loads(json.dumps({"recipe": recipe.name, **fields})))
    except TypeError as error:
        raise TypeError(f"A recipe's fields are stored with its run, as JSON: {error}") from None


def source_run(warm_start: str | None) -> Path | None:
    """Returns `warm_start` as a path if it is the folder of a recipe's run, or else None."""
    if warm_start and not Path(warm_start).exists():
        raise FileNotFoundError(f"`warm_start` {warm_start} does not exist")
    if warm_start and Path(warm_start).is_dir() and not Path(warm_start, "checkpoint").exists():
        raise FileNotFoundError(
            f"`warm_start` {warm_start} has no checkpoint; give a run folder, or a generator's "
            ".safetensors file"
        )
    return Path(warm_start) if warm_start and Path(warm_start, "settings.json").exists() else None


def _check_apart(logdir: Path, data: Any) -> None:
    """Raises if a new run would write into its data, even through a symlink or another alias."""
    if not isinstance(data, str | os.PathLike) or is_named(data):
        return
    source, run = Path(data).expanduser().resolve(), logdir.resolve()
    if data == "" or not source.exists():  # The loader reports missing data.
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


def check_outside(out: Path, data: str | Path | None, flag: str = "--out") -> None:
    """Refuses output that would replace the data, or be read as part of it next time."""
    if data is None or is_named(data):
        return
    source, target = Path(data).expanduser(), Path(os.path.realpath(out))
    # The loader reads only pictures from a folder, so an array may be written into one.
    places = [target] if out.suffix.lower() in (".npy", ".npz") else [target, *target.parents]
    for place in places if source.exists() else ():
        if place.exists() and place.samefile(source):
            # The loader skips hidden folders, so output there is harmless.
            if any(part.startswith(".") for part in target.relative_to(place).parts):
                return
            raise ValueError(f"{flag} {out} would overwrite or add to the data in {source}")


def plan(recipe: AnyRecipe, logdir: Path) -> tuple[Any, AnyRecipe]:
    """Returns the data, and the recipe with all its settings decided."""
    if not isinstance(recipe, BaseRecipe):
        raise TypeError(f"`recipe` must be made from its class, as in `DCGAN1()`, not {recipe!r}.")
    return resolve(recipe, logdir)._prepare(logdir)


def resolve(recipe: AnyRecipe, logdir: Path) -> AnyRecipe:
    """Fills in the settings that are None. Each comes from the first of these that has it:

    1. `recipe` itself. A setting that contradicts the run in `logdir` is an error.
    2. The run in `logdir`, if there is one.
    3. The `warm_start`, for the settings that shape the networks.
    4. `Recipe.defaults`, which `plan` applies once it has loaded the data.
    """
    if logdir.exists() and not logdir.is_dir():
        raise NotADirectoryError(f"`logdir` {logdir} is a file, not a folder")
    # Clear what was derived from the data, so that a recipe copied from a run can take other data.
    of_the_data = OF_THE_DATA if isinstance(recipe, recipes.Recipe) else ["fingerprint"]
    recipe = dataclasses.replace(recipe, **dict.fromkeys(of_the_data))  # type: ignore[arg-type]
    if (logdir / "settings.json").exists():
        recipe = _with_stored(recipe, logdir)
    elif (logdir / "checkpoint").exists():  # A run writes settings.json before any checkpoint.
        raise FileNotFoundError(
            f"the run in {logdir} has no settings.json, so its settings and its held-out images "
            "are unknown; put that file back, or give the run as `warm_start` in a new `logdir`"
        )
    else:
        _check_apart(logdir, recipe.data)
        recipe = _with_warm_start(recipe) if isinstance(recipe, recipes.Recipe) else recipe
    has_budget = (recipe.steps, recipe.seconds) != (None, None)
    return recipe if has_budget else dataclasses.replace(recipe, steps=recipe.default_steps)


def _with_stored(recipe: AnyRecipe, logdir: Path) -> AnyRecipe:
    given, stored = as_json(recipe), read(logdir)
    if stored.get("loss_code"):
        _check_own_loss(recipe, stored, logdir)
        given["loss"] = None  # The same functions may go by another name.
    conflicts = [
        f"`{name}` is {stored[name]} there, not {given[name]}"
        for name in sorted(given.keys() & stored.keys() - set(_MAY_CHANGE))
        if given[name] not in (None, stored[name])
    ]
    if conflicts:
        raise ValueError(f"{logdir} holds another run ({'; '.join(conflicts)}); use a new `logdir`")
    if (recipe.steps, recipe.seconds) != (None, None):  # Either one replaces both stored limits.
        stored |= {"steps": recipe.steps, "seconds": recipe.seconds}
    open_choices = {
        name: x
        for name, x in stored.items()
        if name not in _RECORDS and getattr(recipe, name, 0) is None
    }
    return dataclasses.replace(recipe, **open_choices)


def _check_own_loss(recipe: BaseRecipe, stored: dict[str, Any], logdir: Path) -> None:
    if not isinstance(recipe.loss, LossPair):
        raise ValueError(
            f"{logdir} was trained with a loss of your own, and a run stores no code; give `loss` "
            f"{stored['loss']} again"
        )
    if has_changed(stored["loss_code"], recipe.loss.code):
        raise ValueError(
            f"the code of `loss` {recipe.loss.name} has changed since {logdir} was trained with "
            "it; undo the change, or remove that folder, or use a new `logdir`"
        )


def _with_warm_start(recipe: Any) -> Any:
    """Copies the warm start's architecture into settings that are None or at their default."""
    if recipe.warm_start and Path(recipe.warm_start).is_file():
        from gantrain.recipes._warm_start import shaped_by  # It imports TensorFlow.

        return shaped_by(recipe, Path(recipe.warm_start))
    earlier = read(source) if (source := source_run(recipe.warm_start)) else {}
    names = _ARCHITECTURE if earlier.get("recipe") == recipe.name else ["size"]
    shared = {
        name: earlier[name]
        for name in names
        if name in earlier and getattr(recipe, name) in (None, getattr(type(recipe), name))
    }
    return dataclasses.replace(recipe, **shared)
