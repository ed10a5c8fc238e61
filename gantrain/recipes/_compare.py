"""Trains a recipe with each combination of losses, settings and seeds, and scores the runs."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from gantrain._base.checks import check_count
from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, outputs
from gantrain._store.remote import is_url
from gantrain.data._image_set import READING_OPTIONS
from gantrain.recipes import _charts, _dataset, _scoring, _settings
from gantrain.recipes._code import has_changed
from gantrain.recipes._comparison import Comparison
from gantrain.recipes._dataset import log
from gantrain.recipes._images import Recipe
from gantrain.recipes._loss_pairs import LossPair, name_of
from gantrain.recipes._recipe import BaseRecipe, options_of
from gantrain.recipes._translation import Translation
from gantrain.recipes._translation_scores import check_test_inputs

_KIND = "comparison"
_CURVE_POINTS = 10
_FILES = ".md", ".json", ".csv", ".tex", "_curves.png", "_curves.pdf"
# Varying one of these changes the data, or which of it is held out.
_OF_THE_DATA = {*_dataset.FOUND, *READING_OPTIONS, "mirror", "warm_start", "reverse"}


class _Run(NamedTuple):
    name: str  # The name of the run's combination of loss and settings.
    varied: dict[str, Any]
    logdir: Path
    recipe: Any


def compare(
    recipe: BaseRecipe,
    logdir: str | os.PathLike[str],
    *,
    losses: Sequence[Any] | Mapping[str, Any] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    **scoring: Any,
) -> Comparison:
    """Trains and scores each combination as `gantrain compare` does, and writes the same files.

    Finished runs are kept, and the others resume. A run that diverges is counted in its table row.

    Args:
        recipe: The settings that all runs share. Seeds count up from its `seed`.
        logdir: A local folder, for the runs and the tables.
        losses: Values for `loss`: names, or pairs of functions. A dict gives each a name of your
            own. The first is the baseline. By default there is only the recipe's.
        vary: The values to try of other settings, such as `{"learning_rate": [1e-3, 2e-3]}`.
        seeds: The number of runs of each combination.
        **scoring: For the recipe's `score`, such as `extractor` and `num_samples` for images.
    """
    check_count("seeds", seeds)
    if type(recipe).score is BaseRecipe.score:
        raise ValueError(f"{type(recipe).__name__} needs a method `score`, for the table's columns")
    if is_url(logdir):
        raise ValueError(f"compare needs a local `logdir`, not {logdir}")
    folder, has_images = Path(logdir).expanduser(), hasattr(recipe, "_picture")
    paths = [folder / f"compare{ending}" for ending in (*_FILES, *[".png"] * has_images)]
    for path in *paths, (record := folder / "compare.sha256"):
        check_output(path, _KIND, record)
    runs = _planned(_grid(recipe, folder, losses, vary or {}, seeds), scoring)

    results: dict[str, list[dict[str, Any]]] = {run.name: [] for run in runs}
    curves: dict[str, dict[str, list[_charts.Curve]]] = {}
    pictures: dict[str, Image.Image] = {}
    for number, run in enumerate(runs, 1):
        log.warning("run %d of %d: %s with %s", number, len(runs), run.logdir, run.recipe.name)
        data, planned = run.recipe._prepare(run.logdir)
        result, generator = _trained(run._replace(recipe=planned), data, scoring)
        results[run.name].append({"seed": planned.seed, **result})
        for tag, curve in _charts.read_curves(run.logdir).items() if generator else ():
            if not tag.startswith(_charts.OF_TRAINING):
                curves.setdefault(tag, {}).setdefault(run.name, []).append(curve)
        if has_images and generator and run.name not in pictures:
            pictures[run.name] = planned._picture(generator, data)

    settings = {run.name: {"loss": name_of(run.recipe.loss), **run.varied} for run in runs}
    table = Comparison(results, settings)
    texts = f"{table}\n", f"{json.dumps(results, indent=1)}\n", table.to_csv(), table.to_latex()
    contents = [text.encode() for text in texts] + _charts.draw(curves, ["png", "pdf"], mark(_KIND))
    if isinstance(recipe, Recipe):
        pictures["real"] = grid(data.images[data.some(_scoring.SHOWN)])
    contents += [png(_side_by_side(pictures), mark(_KIND))] if pictures else []
    with outputs(paths[: len(contents)], _KIND, record) as files:
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
    return table


def _grid(
    recipe: Any, folder: Path, losses: Any, vary: Mapping[str, Sequence[Any]], seeds: int
) -> list[_Run]:
    """Returns the runs in order of seed, so an interrupted comparison has every combination."""
    settings = [name for name in options_of(type(recipe)) if name not in ("loss", "seed")]
    for name, values in vary.items():
        if name not in settings:
            raise ValueError(
                f"cannot vary {name!r}; give losses and seeds by their own options, and otherwise "
                f"choose from the settings of {recipe.name}: {', '.join(settings)}"
            )
        if isinstance(values, str) or not len(values):
            raise ValueError(f"to vary `{name}`, give a list of its values, not {values!r}")
    if isinstance(losses, str) or any(map(callable, losses)):
        raise TypeError("`losses` must be a list of names or pairs, such as ['hinge', pair].")
    checked = options_of(type(recipe))["loss"].checked
    if isinstance(losses, Mapping):
        named = [(name, _renamed(checked(loss), name)) for name, loss in losses.items()]
    else:
        listed = list(map(checked, losses)) or [recipe.loss]
        named = [(name_of(loss) or "default", loss) for loss in listed]
    if recipe.score_steps == type(recipe).score_steps:
        often = max((recipe.steps or recipe.default_steps or 10**9) // _CURVE_POINTS, 1)
        recipe = dataclasses.replace(recipe, score_steps=min(often, recipe.score_steps))
    runs = []
    for seed in range(recipe.seed, recipe.seed + seeds):
        for (name, loss), *values in itertools.product(named, *vary.values()):
            made = dataclasses.replace(
                recipe, loss=loss, seed=seed, **dict(zip(vary, values, strict=True))
            )
            varied = {setting: getattr(made, setting) for setting in vary}
            parts = [name, *(f"{setting}={_shown(value)}" for setting, value in varied.items())]
            place = Path(*(re.sub(r"^\.|[^\w.=+-]", "_", part) for part in parts), f"seed_{seed}")
            runs.append(_Run(", ".join(parts), varied, folder / place, made))
    for a, b in itertools.combinations(runs, 2):
        if str(a.logdir).casefold() == str(b.logdir).casefold():
            raise ValueError(
                f"{a.name} and {b.name} would share {a.logdir}; name or list each once"
            )
    return runs


def _renamed(loss: Any, name: str) -> Any:
    return loss._replace(name=f"{loss.name}:{name}") if isinstance(loss, LossPair) else loss


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(str, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _planned(runs: list[_Run], scoring: dict[str, Any]) -> list[_Run]:
    """Decides all settings before any run trains, and refuses runs that would not be comparable.

    A new run copies the data and the held-out split of the first run with the same data settings.
    Stored runs are therefore planned first.
    """
    planned: dict[Path, _Run] = {}
    is_stored = {run.logdir: (run.logdir / "settings.json").exists() for run in runs}
    for run in sorted(runs, key=lambda run: not is_stored[run.logdir]):
        recipe = _settings.resolve(run.recipe, run.logdir)
        of_data = _OF_THE_DATA & run.varied.keys()
        alike = [x for x in planned.values() if all(x.varied[k] == run.varied[k] for k in of_data)]
        if alike and isinstance(recipe, Recipe) and not is_stored[run.logdir]:
            names = [
                name for name in (*_dataset.FOUND, "distortion") if getattr(recipe, name) is None
            ]
            recipe = dataclasses.replace(recipe, **{k: getattr(alike[0].recipe, k) for k in names})
        data, recipe = recipe._prepare(run.logdir)
        if isinstance(recipe, Recipe) and not alike:
            _scoring.check_extractor(data, scoring.get("extractor"))
        if isinstance(recipe, Translation):
            check_test_inputs(data)
        for other in (x for x in alike if x.varied == run.varied):
            if not is_stored[run.logdir]:
                _check_alike(_settings.as_json(recipe), _settings.as_json(other.recipe), run.logdir)
        if is_stored[run.logdir]:
            _check_resumable(recipe, run.logdir)
        planned[run.logdir] = run._replace(recipe=recipe)
    return [planned[run.logdir] for run in runs]


def _check_resumable(recipe: BaseRecipe, logdir: Path) -> None:
    """Raises if a resumed run would differ from a new one, even in ways that `train` allows."""
    from gantrain._store.folder import RunFolder  # It imports TensorFlow.

    stored, now = _settings.read(logdir), _settings.as_json(recipe)
    _check_alike({"learning_rate": stored.get("learning_rate")}, now, logdir)
    if has_changed(stored.get("recipe_code"), now["recipe_code"]):
        raise ValueError(
            f"the code of {recipe.name} has changed since {logdir} was trained with it; undo the "
            "change, or use a new `logdir`"
        )
    step = RunFolder(logdir).read()[0] if (logdir / "checkpoint").exists() else 0
    for name, spent in ("steps", step), ("seconds", stored["seconds"] or 0):
        if now[name] is not None and spent > now[name]:
            raise ValueError(
                f"{logdir} was trained for {spent} {name}, which is more than {now[name]}; give at "
                f"least as many `{name}`, or a new `logdir`"
            )


def _check_alike(first: dict[str, Any], second: dict[str, Any], logdir: Path) -> None:
    free = {"seed", "loss", "loss_code", "recipe_code", "data"}
    free |= {"checkpoint_steps", "keep_checkpoints", "score_steps"}
    if names := [name for name in first if name not in free and first[name] != second.get(name)]:
        raise ValueError(
            f"{logdir} would differ in `{'data' if 'fingerprint' in names else names[0]}` from the "
            "runs that an earlier command began; repeat that command's options"
        )


def _trained(run: _Run, data: Any, scoring: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Returns a run's `compare.json` entry after training, and its EMA generator or None."""
    import tensorflow as tf

    from gantrain.recipes._training import fit

    try:
        step, generator = fit(run.recipe, data, run.logdir)
    except (tf.errors.InvalidArgumentError, FloatingPointError) as error:
        if "not finite at global step" not in str(error):
            raise
        log.warning("%s diverged: %s", run.logdir, error)
        return {"diverged": str(error)}, None
    scores = _scoring.as_scores(run.recipe.score(generator, data, **scoring))
    return {"step": step, **_scoring.as_json(scores)}, generator


def _side_by_side(pictures: dict[str, Image.Image]) -> Image.Image:
    """Returns one sheet with the pictures in rows, each captioned with its name."""
    width, height = (max(sides) for sides in zip(*(p.size for p in pictures.values()), strict=True))
    names = {name: name.replace(", ", "\n") for name in pictures}
    above = 4 + 13 * max(text.count("\n") + 1 for text in names.values())
    width, columns = max(width, 150) + 8, min(len(pictures), max(1500 // width, 1))
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (width * columns - 8, (height + above) * rows), "white")
    for index, (name, picture) in enumerate(pictures.items()):
        left, top = index % columns * width, index // columns * (height + above)
        ImageDraw.Draw(sheet).text((left, top + 2), names[name], "black", spacing=2)
        sheet.paste(picture, (left, top + above))
    return sheet
