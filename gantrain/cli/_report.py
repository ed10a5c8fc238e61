"""`gantrain report`"""

import base64
import math
import os
from argparse import Namespace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import gantrain
from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, output
from gantrain._store.remote import local
from gantrain.cli._console import plain, say, show
from gantrain.cli._runs import checkpoint_step, data_of, load_generator, require_run, settings_of
from gantrain.recipes._charts import OF_TRAINING, Curve, draw, read_curves
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._scoring import fixed_samples, images_at_once
from gantrain.recipes._settings import read, stored

_KIND = "report"


def report(args: Namespace) -> None:
    logdirs = list(dict.fromkeys([args.logdir, *map(local, args.others)]))
    out = args.out or (Path() if args.url or args.others else args.logdir) / "report.html"
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ValueError(f"--out {out} must be an .html file")
    for logdir in logdirs:
        require_run(logdir)
    check_output(out, _KIND)
    runs = dict(zip(_names(logdirs), logdirs, strict=True))
    described = {name: _described(args, logdir, len(runs) == 1) for name, logdir in runs.items()}
    settings = dict.fromkeys(name for run in described.values() for name in run["settings"])
    template = (resources.files(__package__) / "report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        mark=mark(_KIND), runs=described, settings=settings, charts=_charts(runs)
    )
    with output(out, _KIND) as partial:
        partial.write_text(page, "utf-8", "backslashreplace")
    show(plain(f"Wrote {out}"))


def _described(args: Namespace, logdir: Path, is_alone: bool) -> dict[str, Any]:
    """Returns the template's data for one run. Unless `is_alone`, only the last grid is shown."""
    step, pictures, no_pictures = checkpoint_step(logdir, args.step), {}, None
    if is_alone and (settings := settings_of(logdir)):
        try:
            generator, step = load_generator(args)
            recipe = stored(logdir, args.own_recipe) if args.own_recipe else settings
            dataset = data_of(recipe, logdir)
            pictures = {
                "neighbours": _neighbours(generator, dataset),
                **_beside(generator, dataset),
            }
        # The run may have been copied without its data, or its generator may need the user's code.
        except (ValueError, OSError) as error:
            no_pictures = str(error)
            say(f"warning: no samples beside real pictures, and no nearest neighbours: {error}")
    fields = read(logdir) if (logdir / "settings.json").exists() else {}
    changes = (f"{x['setting']} at step {x['step']}" for x in fields.get("changes", ()))
    fields["changes"] = ", ".join(changes) or None
    samples = list(_samples_over_time(logdir).items())
    return {
        "step": step,
        "settings": {k: x for k, x in fields.items() if x not in (None, []) and k != "split"},
        "samples": dict(samples if is_alone else samples[-1:]),
        "pictures": pictures,
        "no_pictures": no_pictures,
        "diagnosis": gantrain.debug.diagnose(logdir),
    }


def _embedded(picture: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _samples_over_time(logdir: Path) -> dict[int, str]:
    files = {int(f.stem): f for f in (logdir / "samples").glob("*.png") if f.stem.isdecimal()}
    steps = sorted(files)
    # Space the steps geometrically, since samples change fastest at the start.
    chosen = (
        np.geomspace(1, len(steps), 6).round().astype(int) - 1
        if len(steps) > 6
        else range(len(steps))
    )
    return {steps[i]: _embedded(files[steps[i]].read_bytes()) for i in chosen}


def _beside(generator: Any, dataset: Dataset) -> dict[str, str]:
    count = max(2, math.isqrt(images_at_once(dataset.images.shape[1:], 49))) ** 2
    real = dataset.images[np.random.RandomState(0).permutation(dataset.some(count))]
    both = {"samples": fixed_samples(generator, count, dataset.labels), "real": real}
    return {name: _embedded(png(grid(images))) for name, images in both.items()}


def _neighbours(generator: Any, dataset: Dataset, k: int = 3) -> str:
    """Returns a grid of samples, each above its `k` nearest training images in pixel space."""
    shape = dataset.images.shape[1:]
    count = max(2, images_at_once(shape, 48) // 4)
    samples = fixed_samples(generator, count, dataset.labels)
    distances, rows = [], []
    for chunk in np.array_split(
        dataset.rows, -(-len(dataset.rows) // (4 * images_at_once(shape, 250)))
    ):
        images = dataset.images[chunk].reshape(len(chunk), -1)
        found = gantrain.eval.nearest_neighbors(
            samples.reshape(count, -1), images, k=min(k, len(chunk))
        )
        distances.append(found[0])
        rows.append(chunk[found[1]])
    nearest = np.take_along_axis(np.hstack(rows), np.hstack(distances).argsort()[:, :k], 1)
    return _embedded(png(grid(np.concatenate([samples, dataset.images[nearest.T.ravel()]]), count)))


def _charts(runs: dict[str, Path]) -> str:
    """Returns an SVG data URL with a chart for each scalar, and a line for each run."""
    charts: dict[str, dict[str, list[Curve]]] = {}
    for name, logdir in runs.items():
        for tag, curve in read_curves(logdir).items():
            charts.setdefault(tag, {})[name if len(runs) > 1 else ""] = [curve]
    titles = sorted(
        charts, key=lambda tag: (tag.startswith(OF_TRAINING), not tag.startswith("loss/"))
    )
    (picture,) = draw({title: charts[title] for title in titles}, ["svg"])
    return _embedded(picture, "svg+xml")


def _names(logdirs: list[Path]) -> list[str]:
    """Returns the runs' paths, without their common parent folders."""
    paths = [logdir.absolute() for logdir in logdirs]
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared).as_posix() for path in paths]
