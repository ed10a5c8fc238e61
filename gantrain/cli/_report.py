"""`gantrain report`"""

import base64
import math
from argparse import Namespace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import gantrain
from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, output
from gantrain.cli._charts import charts
from gantrain.cli._console import plain, say, show
from gantrain.cli._runs import load_generator, newest_step, prepare, require_run, settings_of
from gantrain.recipes._catalogue import read
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._sampling import fitting, typical

_KIND = "report"


def run(args: Namespace) -> None:
    out = args.out or (Path() if args.url else args.logdir) / "report.html"
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ValueError(f"--out {out} must be an .html file")
    require_run(args.logdir)
    settings = settings_of(args.logdir)
    check_output(out, _KIND)
    step, pictures, no_pictures = newest_step(args.logdir), {}, None
    if settings:
        try:
            generator, step = load_generator(args.logdir)
            dataset, _ = prepare(settings, args.logdir)
            pictures["neighbours"] = _neighbours(generator, dataset)
            pictures |= _beside(generator, dataset)
        # The folder may have travelled without its data, or its generator may need a script.
        except (ValueError, OSError) as error:
            pictures, no_pictures = {}, str(error)
            say(f"warning: no samples beside real pictures, and no nearest neighbours: {error}")
    stored = read(args.logdir) if settings else {}

    template = (resources.files(__package__) / "report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        mark=mark(_KIND),
        name=args.logdir.absolute().name,
        step=step,
        settings={k: v for k, v in stored.items() if v not in (None, []) and k != "split"},
        samples=_samples_over_time(args.logdir),
        charts=charts(args.logdir),
        pictures=pictures,
        no_pictures=no_pictures,
        diagnosis=gantrain.debug.diagnose(args.logdir),
    )
    with output(out, _KIND) as partial:
        partial.write_text(page, "utf-8", "backslashreplace")
    show(plain(f"Wrote {out}"))


def _embedded(picture: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"


def _samples_over_time(logdir: Path) -> dict[int, str]:
    files = {int(f.stem): f for f in (logdir / "samples").glob("*.png") if f.stem.isdecimal()}
    steps = sorted(files)
    # Samples change fastest at the start.
    chosen = (
        np.geomspace(1, len(steps), 6).round().astype(int) - 1
        if len(steps) > 6
        else range(len(steps))
    )
    return {steps[i]: _embedded(files[steps[i]].read_bytes()) for i in chosen}


def _beside(generator: Any, dataset: Dataset) -> dict[str, str]:
    count = max(2, math.isqrt(fitting(dataset.images.shape[1:], 49))) ** 2
    real = dataset.images[np.random.RandomState(0).permutation(dataset.some(count))]
    both = {"samples": typical(generator, count, dataset.labels), "real": real}
    return {name: _embedded(png(grid(images))) for name, images in both.items()}


def _neighbours(generator: Any, dataset: Dataset, k: int = 3) -> str:
    """A row of samples, over rows of the training images that are nearest in pixels."""
    shape = dataset.images.shape[1:]
    count = max(2, fitting(shape, 48) // 4)
    samples = typical(generator, count, dataset.labels)
    distances, rows = [], []
    for chunk in np.array_split(dataset.rows, -(-len(dataset.rows) // (4 * fitting(shape, 250)))):
        images = dataset.images[chunk].reshape(len(chunk), -1)
        found = gantrain.eval.nearest_neighbors(
            samples.reshape(count, -1), images, k=min(k, len(chunk))
        )
        distances.append(found[0])
        rows.append(chunk[found[1]])
    nearest = np.take_along_axis(np.hstack(rows), np.hstack(distances).argsort()[:, :k], 1)
    return _embedded(png(grid(np.concatenate([samples, dataset.images[nearest.T.ravel()]]), count)))
