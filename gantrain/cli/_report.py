"""`gantrain report`"""

import base64
import math
from argparse import Namespace
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import gantrain
from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, output
from gantrain.cli._console import plain, say, show
from gantrain.cli._runs import load_generator, newest_step, prepare, require_run, settings_of
from gantrain.recipes._dataset import Dataset
from gantrain.recipes._scoring import fixed_samples, images_at_once
from gantrain.recipes._settings import read

_KIND = "report"
Curve = list[tuple[int, float]]
_SHARED = {"loss": ("generator", "discriminator"), "logits": ("real", "generated")}
_LAST = "loss_terms/", "learning_rate/", "steps_per_second"


def report(args: Namespace) -> None:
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
    count = max(2, math.isqrt(images_at_once(dataset.images.shape[1:], 49))) ** 2
    real = dataset.images[np.random.RandomState(0).permutation(dataset.some(count))]
    both = {"samples": fixed_samples(generator, count, dataset.labels), "real": real}
    return {name: _embedded(png(grid(images))) for name, images in both.items()}


def _neighbours(generator: Any, dataset: Dataset, k: int = 3) -> str:
    """A row of samples, over rows of the training images that are nearest in pixels."""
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


def charts(logdir: Path) -> list[dict[str, Any]]:
    """Each chart's title, its least and greatest step and value, and its lines by name."""
    found = _curves(logdir)
    titles = sorted(found, key=lambda title: (title not in _SHARED, title.startswith(_LAST)))
    return [_chart(title, found[title]) for title in titles]


def _curves(logdir: Path) -> dict[str, dict[str, Curve]]:
    """Both players' losses share a chart, as do the logits. Every other scalar has its own."""
    groups: dict[str, dict[str, Curve]] = {}
    for tag, step, value in _scalars(logdir):
        # A lazy penalty is 0 on the steps that skip it.
        if np.isfinite(value) and (value or not tag.startswith("loss_terms/lazy_")):
            group, _, line = tag.partition("/")
            is_shared = group in _SHARED and line.partition("_")[0] in _SHARED[group]
            title, line = (group, line) if is_shared else (tag, "")
            groups.setdefault(title, {}).setdefault(line, []).append((step, value))
    return groups


def _scalars(logdir: Path) -> Iterator[tuple[str, int, float]]:
    """Those of training and of the estimator's evaluations. The diagnosis covers `health/`."""
    from gantrain._store import events  # This imports TensorFlow.

    for folder in logdir, *sorted(logdir.glob("eval*/")):
        prefix = "" if folder == logdir else f"{folder.name}: "
        for event in events.read(folder, lambda _: True):
            for tag, value in events.scalars_in(event.summary).items():
                if not tag.startswith(events.HEALTH):
                    yield prefix + tag, event.step, value


def _chart(title: str, curves: dict[str, Curve]) -> dict[str, Any]:
    # Untrained networks can give values so large that all later ones would look flat.
    curves = {
        name: [point for point in curve if point[0] or len(curve) < 3]
        for name, curve in curves.items()
    }
    points = np.concatenate(list(curves.values()))
    low, high = points.min(0), points.max(0)
    # Where all steps or all values are the same, they lie in the middle.
    start, span = np.where(high > low, low, low - 1), np.where(high > low, high - low, 2)

    def in_box(curve: Curve) -> str:
        """SVG's points in a box of 100 by 100. A single point is doubled, which draws a dot."""
        placed = 100 * (np.repeat(curve, 1 + (len(curve) == 1), 0) - start) / span
        return " ".join(f"{x:.1f},{100 - y:.1f}" for x, y in placed)

    lines = {name: in_box(curve) for name, curve in curves.items()}
    return {"title": title, "low": low, "high": high, "lines": lines}
