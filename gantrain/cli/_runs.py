"""Opening a run folder, and writing its results. TensorFlow starts only after the cheap checks."""

import dataclasses
import os
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base import hub
from gantrain._base.images import is_images
from gantrain._base.outputs import mark, output
from gantrain.cli._console import start_tensorflow
from gantrain.data._named import is_named
from gantrain.recipes import _dataset, _settings
from gantrain.recipes._recipe import Recipe, options_of
from gantrain.recipes._settings import resolve, source_run

_FOR_COLOUR, _FOR_THE_REST = "projected", "dcgan"
DEFAULT_RECIPE = f"{_FOR_COLOUR} for colour images, else {_FOR_THE_REST}"
_FROM_KERAS = "mnist-full", "fashion-mnist"  # Grey images, which Keras may have to download.


def flags() -> dict[str, list[type[Recipe]]]:
    """The recipes that take each option."""
    recipes = _settings.catalogue().values()
    names = dict.fromkeys(name for recipe in recipes for name in options_of(recipe))
    return {name: [recipe for recipe in recipes if name in options_of(recipe)] for name in names}


def plan(
    logdir: Path, options: dict[str, Any], like: Recipe | None = None
) -> tuple[_dataset.Dataset, Recipe]:
    """The data, and the run folder's recipe or a new one, with the options that were given.

    A new run must have the data of the run that it is `like`, and takes that run's split.
    """
    given = {name: options[name] for name in flags() if options.get(name) is not None}
    base = _base_recipe(logdir, options["recipe"], given.get("warm_start"))
    if not (base := base or (like and type(like)())):
        return _by_default(given, logdir)
    recipe = _with(base, given, logdir)
    if like and recipe.fingerprint is None:
        names = *_dataset.FOUND, "distortion"
        shared = {k: getattr(like, k) for k in names if getattr(recipe, k) is None}
        recipe = dataclasses.replace(recipe, **shared)
    return prepare(recipe, logdir)


def _base_recipe(logdir: Path, name: str | None, warm_start: str | None) -> Recipe | None:
    """The recipe that the flags change: the run's own, the named one, or the warm start's."""
    if (logdir / "settings.json").exists():
        stored = _settings.stored(logdir)
        if name and not _settings.is_version_of(stored.name, name):
            raise ValueError(f"{logdir} holds a run of {stored.name}; use a new --logdir")
        return dataclasses.replace(stored, steps=None, seconds=None)
    if warm_start and Path(warm_start).is_file():
        start_tensorflow()
        from gantrain.recipes._warm_start import recipe_for

        name = name or recipe_for(Path(warm_start))
    elif source := source_run(warm_start):
        earlier = _settings.stored(source).name
        name = earlier if not name or _settings.is_version_of(earlier, name) else name
    return _settings.get(name)() if name else None


def _with(recipe: Recipe, given: dict[str, Any], logdir: Path) -> Recipe:
    if foreign := sorted(given.keys() - options_of(type(recipe)).keys()):
        takers = ", ".join(other.name for other in flags()[foreign[0]])
        raise ValueError(f"the recipe {recipe.name} takes no `{foreign[0]}`, unlike {takers}")
    return resolve(dataclasses.replace(recipe, **given), logdir)


def _by_default(given: dict[str, Any], logdir: Path) -> tuple[_dataset.Dataset, Recipe]:
    """The recipe for colour, where the flags and the images allow it."""
    first, second = _settings.get(_FOR_COLOUR), _settings.get(_FOR_THE_REST)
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
    return _settings.stored_basics(logdir) if (logdir / "settings.json").exists() else None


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


def write_array(
    path: Path, kind: str, shape: tuple[int, ...], batches: Iterable[NDArray[np.uint8]]
) -> None:
    with output(path, kind) as partial, partial.open("wb") as file:
        file.write(npy_header(kind, shape, "|u1"))
        for batch in batches:
            file.write(batch.tobytes())


def npy_header(kind: str, shape: tuple[int, ...], dtype: str) -> bytes:
    # The header is a Python literal, so the mark can follow it as a comment. The format wants the
    # data to start at a multiple of 64 bytes, of which 10 come before the header.
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }} # {mark(kind)}"
    header += " " * (-(len(header) + 11) % 64) + "\n"
    return np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode()
