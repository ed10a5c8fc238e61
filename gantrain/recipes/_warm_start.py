"""Warm starts: initializing a new run from another run's networks, or from published weights."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import gantrain
from gantrain._base.files import read_versioned
from gantrain._base.graphs import per_graph
from gantrain._keras.mirrors import outside_graph
from gantrain._store.checkpoints import read_for_warm_start
from gantrain._store.folder import RunFolder, log
from gantrain._store.frozen import FrozenWeights
from gantrain.networks import _state_dicts

_RECIPES = {"stylegan2_generator": "stylegan2-ada", "r3gan_generator": "r3gan"}
_OF_BOTH = "width", "channel_base", "blocks", "groups", "grid"


def recipe_for(file: Path) -> str:
    """Returns the name of the recipe that fits the generator in a weights file."""
    return _recipe(file, _layout(file))


def _layout(file: Path, size: Any = None) -> _state_dicts.Layout:
    if file.suffix.lower() == ".keras":
        raise ValueError(f"`warm_start` takes no .keras file; give the run that {file} is from")
    return _state_dicts.read(file, size)[1]


def _recipe(file: Path, layout: _state_dicts.Layout) -> str:
    if layout.make.__name__ not in _RECIPES:
        raise ValueError(f"`warm_start` needs a generator, and {file} holds a discriminator")
    return _RECIPES[layout.make.__name__]


def _partner(file: Path) -> Path | None:
    """Returns the file beside `file` with "discriminator" for "generator" in its name, or None."""
    name = file.name.casefold().replace("generator", "discriminator")
    found = (path for path in sorted(file.parent.iterdir()) if path.name.casefold() == name)
    return next((path for path in found if path != file), None)


def shaped_by(recipe: Any, file: Path) -> Any:
    """Returns the recipe with the image size and network arguments of the generator in `file`."""
    layout = _layout(file)
    if not recipe.name.startswith(name := _recipe(file, layout)):
        raise ValueError(f"`warm_start` {file} needs the recipe {name}, not {recipe.name}")
    options = {
        "generator": layout.options,
        "discriminator": {k: x for k, x in layout.options.items() if k in _OF_BOTH},
    }
    if partner := _partner(file):
        other = _layout(partner, layout.image_shape[:2])
        wanted = layout.make.__name__.replace("generator", "discriminator"), layout.image_shape
        if (other.make.__name__, other.image_shape) != wanted:
            raise ValueError(f"{partner} is not the discriminator of {file}")
        options["discriminator"] = dict(other.options)
        if not other.options["classes"]:  # An unconditional file does not show the mapping's depth.
            options["discriminator"].pop("mapping_layers", None)
    fixed: dict[str, Any] = {
        "size": list(layout.image_shape[:2]),
        "width": int(np.max(layout.options["width"])),
    }
    for field, value in fixed.items():
        if getattr(recipe, field) not in (None, value):
            raise ValueError(f"`{field}` is {value} in {file}, not {getattr(recipe, field)}")
    # Leave out `classes`, which comes from the new data.
    fixed["layout"] = {
        player: {k: x for k, x in given.items() if k != "classes"}
        for player, given in options.items()
    }
    return dataclasses.replace(recipe, **fixed)


def start_weights(recipe: Any, generator: keras.Model, critic: keras.Model, images: Any) -> float:
    """Sets a new run's weights from the warm start and the data. Returns `adapt`'s seconds."""
    # Record the frozen weights before the warm start changes them, as a resume will see them.
    per_graph(FrozenWeights)
    if recipe.warm_start and Path(recipe.warm_start).is_dir():
        read_for_warm_start(RunFolder(recipe.warm_start))  # Refuses a swapped backbone.
    with outside_graph():
        if recipe.warm_start:
            _fill(recipe, generator, critic)
        began = time.monotonic()
        recipe.adapt(generator, images)
    return time.monotonic() - began


def _fill(recipe: Any, generator: keras.Model, critic: keras.Model) -> None:
    source = Path(recipe.warm_start)
    if source.is_file():
        classes = len(recipe.classes or ()) if recipe.conditional else 0
        shape = generator.outputs[0].shape[1:]
        _from_file(source, generator, classes, shape)
        if partner := _partner(source):
            _from_file(partner, critic, classes, shape)
        else:
            log.warning(
                "the discriminator starts afresh, since no file for it lies beside %s", source
            )
        return
    try:
        gantrain.load_generator(source, generator, model_only=True)  # Prefers the EMA weights.
        gantrain.restore(source, discriminator=critic)
    except ValueError as error:
        raise ValueError(
            "`warm_start` needs a run with this one's recipe, size, width, colours and number of "
            f"classes. {_differences(recipe, source) or error}"
        ) from error
    log.warning("starting from the networks in %s", source)


def _differences(recipe: Any, source: Path) -> str:
    """Returns a sentence listing the architecture settings in which the `source` run differs."""
    if not (source / "settings.json").exists():
        return ""
    there, here = read_versioned(source / "settings.json"), {"recipe": recipe.name, **vars(recipe)}
    found = [
        f"`{name}` is {there[name]}, not {here[name]}"
        for name in ("recipe", "size", "width", "preset", "clusters", "conditional")
        if name in there and name in here and there[name] != here[name]
    ]
    counts = len(there.get("classes") or ()), len(here["classes"] or ())
    if there.get("conditional") and recipe.conditional and counts[0] != counts[1]:
        found.append(f"there are {counts[0]} classes, not {counts[1]}")
    return f"In {source}, {'; '.join(found)}." if found else ""


def _from_file(file: Path, model: keras.Model, classes: int, shape: Sequence[int]) -> None:
    """Loads a file's weights, except those whose shapes depend on changed classes or channels."""
    weights, layout = _state_dicts.read(file, shape[:2])
    rest = ""
    if unfilled := _state_dicts.fill(model, weights):
        options = layout.options | {"classes": classes}
        for_this_data = _state_dicts.Layout(layout.make, tuple(shape), options).shapes()
        for name in unfilled:
            if for_this_data.get(name) == (weights[name].shape if name in weights else None):
                raise ValueError(f"`warm_start` {file} has no {name} that fits the {model.name}")
        rest = f", but for {', '.join(unfilled)}, which depend on the classes or colours"
    if layout.options["classes"] and not classes:
        rest += (
            f"; the file has {layout.options['classes']} classes and this run is not `conditional`"
        )
    log.warning("starting the %s from %s%s", model.name, file, rest)
