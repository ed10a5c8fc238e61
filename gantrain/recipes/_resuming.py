"""What a run folder, or the run that it starts from, makes of the settings that were given."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from gantrain.data._named import is_named
from gantrain.recipes._catalogue import as_json, read, stored_basics
from gantrain.recipes._dataset import OF_THE_DATA
from gantrain.recipes._recipe import Recipe

# The fingerprint guards the data.
_MAY_CHANGE = "data", "steps", "seconds", "checkpoint_steps", "deterministic", "keeps_best"
# What a run folder holds. Data under one of these names could be replaced or deleted.
_WRITTEN = re.compile(
    r"samples|eval|recordings|projector|damaged|not_finite_\d+|\.saving|checkpoint|model\.ckpt.*"
    r"|projection\.npy|seen_digests\.npz",
    re.IGNORECASE,
)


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
    if not isinstance(data, str | os.PathLike) or is_named(data):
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
    recipe = dataclasses.replace(recipe, classes=None, fingerprint=None, split=None)
    chosen = {name: x for name, x in there.items() if getattr(recipe, name, 0) is None}
    if (recipe.steps, recipe.seconds) != (None, None):  # A new budget replaces all of the old.
        chosen |= {"steps": recipe.steps, "seconds": recipe.seconds}
    elif (there.get("steps"), there.get("seconds")) == (None, None):
        chosen["steps"] = recipe.default_steps
    return dataclasses.replace(recipe, **chosen)
