"""Opening a run folder, and writing its results. TensorFlow starts only after the cheap checks."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base import hub, onednn
from gantrain._base.images import is_images
from gantrain._base.outputs import mark, output
from gantrain.cli._console import start_tensorflow
from gantrain.cli._own_code import own_loss
from gantrain.data._domains import has_two_domains
from gantrain.data._named import is_named
from gantrain.recipes import _settings
from gantrain.recipes._images import Recipe
from gantrain.recipes._recipe import BaseRecipe, options_of
from gantrain.recipes._settings import source_run

_FOR_COLOUR, _FOR_THE_REST = "projected", "dcgan"
DEFAULT_RECIPE = f"unpaired for trainA/ and trainB/, {_FOR_COLOUR} for colour, else {_FOR_THE_REST}"
TRANSLATES = "the generator in {} turns pictures into pictures; give it some with `gantrain apply`"
_FROM_KERAS = "mnist-full", "fashion-mnist"  # Grey images, which Keras may have to download.
_GREY = "mnist", *_FROM_KERAS


def flags(own: type[BaseRecipe] | None = None) -> dict[str, list[type[BaseRecipe]]]:
    """Maps each option to the recipes that have it: the library's, or only the user's `own`."""
    recipes = [own] if own else _settings.catalogue().values()
    names = dict.fromkeys(name for recipe in recipes for name in options_of(recipe))
    return {name: [recipe for recipe in recipes if name in options_of(recipe)] for name in names}


def given_settings(args: Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name, None) for name in flags(args.own_recipe)}
    given["loss"] = own_loss(given["loss"])
    return {name: value for name, value in given.items() if value is not None}


def planned(args: Namespace, given: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the data of the run in `args.logdir`, and its recipe with all settings decided."""
    recipe = recipe_for(args, args.logdir, given)
    return _plan(args, recipe, given, args.logdir)


def _plan(args: Namespace, recipe: Any, given: dict[str, Any], logdir: Path) -> tuple[Any, Any]:
    """Plans once for each recipe in a command, since choosing the default loads the data too."""
    plans = vars(args).setdefault("plans", {})
    if recipe.name not in plans:
        plans[recipe.name] = _settings.plan(with_settings(recipe, given), logdir)
    return plans[recipe.name]  # type: ignore[no-any-return]


def recipe_for(
    args: Namespace, logdir: Path, given: dict[str, Any], varied: Iterable[str] = ()
) -> Any:
    """Returns the recipe to which the flags are then applied.

    That is the stored run's, or else `--recipe`, or else the warm start's, or else a default.
    """
    name, own, warm_start = args.recipe, args.own_recipe, given.get("warm_start")
    if (logdir / "settings.json").exists():
        stored = _settings.stored(logdir, own)
        if name and not own and not _settings.is_version_of(stored.name, name):
            raise ValueError(f"{logdir} holds a run of {stored.name}; use a new --logdir")
        return dataclasses.replace(stored, steps=None, seconds=None)
    if own:
        return own()
    if warm_start and Path(warm_start).is_file():
        start_tensorflow()
        from gantrain.recipes import _warm_start

        name = name or _warm_start.recipe_for(Path(warm_start))
    elif source := source_run(warm_start):
        earlier = _settings.stored(source).name
        name = earlier if not name or _settings.is_version_of(earlier, name) else name
    return _settings.get(name)() if name else _by_default(args, given, {*given, *varied}, logdir)


def with_settings(recipe: Any, given: dict[str, Any]) -> Any:
    if foreign := sorted(given.keys() - options_of(type(recipe)).keys()):
        takers = ", ".join(other.name for other in flags()[foreign[0]])
        raise ValueError(f"the recipe {recipe.name} takes no `{foreign[0]}`, unlike {takers}")
    recipe = dataclasses.replace(recipe, **given)
    onednn.choose(_takes_only_batches(recipe))
    before_loading(recipe)
    return recipe


def _takes_only_batches(recipe: Any) -> bool:
    """Translation takes each picture alone, and the path length penalty takes half a batch."""
    return isinstance(recipe, Recipe) and (recipe.batch_size or 4) >= 4


def _by_default(args: Namespace, given: dict[str, Any], names: set[str], logdir: Path) -> Any:
    """Returns the default recipe: `unpaired` for two domains, `projected` for colour, or `dcgan`.

    `projected` also gets grey images too large for `dcgan`. It must have every setting in `names`.
    """
    if "data" in given and not is_named(given["data"]) and has_two_domains(given["data"]):
        return _settings.get("unpaired")()
    first, second = _settings.get(_FOR_COLOUR)(), _settings.get(_FOR_THE_REST)()
    if not names <= options_of(type(first)).keys() or given.get("data", "mnist") in _GREY:
        return second
    dataset, _ = _plan(args, first, given, logdir)
    shape = dataset.images.shape[1:]
    if max(shape[:2]) > options_of(type(second))["size"].high:
        return first
    if shape[2] == 1:
        return second
    try:
        hub.fetch(hub.RESNET_18)
    except ConnectionError as error:
        raise ConnectionError(
            f"{error}; or give `recipe` {_FOR_THE_REST}, which needs no download but draws "
            f"worse photographs than {first.name}"
        ) from error
    return first


def data_of(recipe: Any, logdir: Path) -> Any:
    """Loads and returns the data of a stored run."""
    before_loading(recipe)
    return recipe._prepare(logdir)[0]


def before_loading(recipe_or_source: Any) -> None:
    source = getattr(recipe_or_source, "data", recipe_or_source)
    if source is None and getattr(type(recipe_or_source), "load", None) is Recipe.load:
        raise ValueError(
            'settings.json has no "data", as for a run on arrays in memory; only a script or '
            "`train` with `data` can give them"
        )
    if source in _FROM_KERAS:
        start_tensorflow()


def require_run(logdir: Path) -> None:
    if not (logdir / "gantrain.json").is_file():
        raise FileNotFoundError(f"{logdir} is not a run folder: it has no gantrain.json")


def settings_of(logdir: Path) -> Recipe | None:
    """Returns a run's basic `Recipe` settings, or None for a script's run or another task's."""
    return _settings.stored_basics(logdir) if (logdir / "settings.json").exists() else None


def task_of(logdir: Path) -> str | None:
    return _settings.read(logdir)["task"] if (logdir / "settings.json").exists() else None


def own_task(args: Namespace) -> tuple[Any, Any, Any, int] | None:
    """Returns (recipe, data, generator, step) if the recipe is not noise to images, or None."""
    if task_of(args.logdir) in (None, "images"):
        return None
    recipe = _settings.stored(args.logdir, args.own_recipe)
    start_tensorflow()
    from gantrain._store.export import load

    data = data_of(recipe, args.logdir)
    if args.best:
        return recipe, data, *load_generator(args)
    generator, _, step = load(args.logdir, recipe.network("generator", data), None, True, args.step)
    return recipe, data, generator, step


def checkpoint_step(logdir: Path, step: int | None) -> int:
    start_tensorflow()
    from gantrain._store.folder import RunFolder

    return RunFolder(logdir).read(step)[0]


def load_generator(args: Namespace) -> tuple[Any, int]:
    """Returns the generator and its step from one checkpoint, as the run may still be training."""
    logdir, best = args.logdir, getattr(args, "best", False)
    require_run(logdir)
    if best and not (logdir / "best.keras").is_file():
        raise FileNotFoundError(f"{logdir} has no best.keras, since the run never scored itself")
    start_tensorflow()
    from gantrain._store.export import load, load_best

    if best:
        return load_best(logdir / "best.keras")
    loaded = load(logdir, step=args.step)
    return loaded.model, loaded.step


def image_generator(args: Namespace, conditional: bool) -> Any:
    generator, _ = load_generator(args)
    inputs = getattr(generator, "inputs", None) or ()
    if inputs and is_images(inputs[0].shape) and inputs[0].shape[1] != 1:
        raise ValueError(TRANSLATES.format(args.logdir))
    if len(inputs) != 1 + conditional or not is_images(generator.outputs[0].shape):
        raise ValueError(
            f"the generator in {args.logdir} does not turn noise into images; use `export`"
        )
    return generator


def class_number(args: Namespace, settings: Recipe | None) -> int | None:
    """Returns the index of the class that `--label` names, or None without that flag."""
    if args.label is None:
        return None
    if settings is None or not settings.conditional:
        raise ValueError(
            f"--label needs a run that was trained with --conditional, unlike {args.logdir}"
        )
    classes = settings.classes or []
    numbers = {name: i for i, name in enumerate(classes)}
    if not any(re.fullmatch(r"[-+]?\d+", name) for name in classes):  # Indices would be ambiguous.
        numbers |= {str(i): i for i in range(len(classes))}
    if args.label not in numbers:
        raise ValueError(f"--label {args.label} is not a class; there are {', '.join(classes)}")
    return numbers[args.label]


def write_array(
    path: Path, kind: str, shape: tuple[int, ...], batches: Iterable[NDArray[np.uint8]]
) -> None:
    with output(path, kind) as partial, partial.open("wb") as file:
        file.write(npy_header(kind, shape, "|u1"))
        for batch in batches:
            file.write(batch.tobytes())


def npy_header(kind: str, shape: tuple[int, ...], dtype: str) -> bytes:
    # The header is a Python literal, so gantrain's mark can follow it as a comment. The format
    # aligns the data to 64 bytes, and has 10 bytes before the header.
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }} # {mark(kind)}"
    header += " " * (-(len(header) + 11) % 64) + "\n"
    return np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode()
