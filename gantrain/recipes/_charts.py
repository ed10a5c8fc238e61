"""The scalars that runs have logged, and charts of them against the global step."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Curve = list[tuple[int, float]]
# The tags that every run logs. All others are metrics of the generator.
OF_TRAINING = "loss/", "logits/", "loss_terms/", "learning_rate/", "steps_per_second"
_DASHES = "-", "--", ":", "-."


def read_curves(logdir: Path) -> dict[str, Curve]:
    """Returns the scalars of training and of the estimator's evaluations, except `health/` ones."""
    from gantrain._store import events  # This imports TensorFlow.

    curves: dict[str, Curve] = {}
    for folder in logdir, *sorted(logdir.glob("eval*/")):
        prefix = "" if folder == logdir else f"{folder.name}: "
        for event in events.read(folder, lambda _: True):
            for tag, value in events.scalars_in(event.summary).items():
                # A lazy penalty is 0 on the steps that skip it.
                is_skipped = tag.startswith("loss_terms/lazy_") and not value
                if math.isfinite(value) and not (is_skipped or tag.startswith(events.HEALTH)):
                    curves.setdefault(prefix + tag, []).append((event.step, value))
    return curves


def draw(
    charts: Mapping[str, Mapping[str, Sequence[Curve]]], formats: Sequence[str], software: str = ""
) -> list[bytes]:
    """Returns one figure's bytes in each format. It has a panel for each chart, and one legend.

    Args:
        charts: `{title: {line name: curves}}`, with a curve for each seed. A line is drawn as the
            mean of its curves, in a band of one standard deviation.
        formats: Such as "png", "pdf" or "svg".
        software: The text of a PNG file's "Software" field.
    """
    import matplotlib
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for lines in charts.values() for name in lines))
    columns = min(max(len(charts), 1), 3)
    rows = max(math.ceil(len(charts) / columns), 1)
    # A "$" in a name must not start TeX mathematics. Journals ask for TrueType fonts (type 42).
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}):
        size = 4.2 * columns, 2.9 * rows + 0.2 * math.ceil(len(names) / columns) * any(names)
        figure, handles = Figure(size, layout="constrained"), {}
        for place, (title, lines) in enumerate(charts.items(), 1):
            axes = figure.add_subplot(rows, columns, place, xlabel="step")
            axes.set_title(textwrap.fill(title, 48), fontsize=10)
            axes.locator_params("x", integer=True, nbins=6)
            axes.grid(alpha=0.25)
            for name, curves in lines.items():
                number = names.index(name)
                style = {"color": f"C{number % 10}", "linestyle": _DASHES[number // 10 % 4]}
                handles[name] = _plot(axes, curves, style)
        if any(names):
            labels = [textwrap.fill(name, 56) for name in handles]
            figure.legend(
                handles.values(), labels, loc="outside lower center", ncols=columns, frameon=False
            )
        files = [io.BytesIO() for _ in formats]
        for file, kind in zip(files, formats, strict=True):
            notes = {"Software": software} if kind == "png" else None
            figure.savefig(file, format=kind, dpi=150, metadata=notes)
    return [file.getvalue() for file in files]


def _plot(axes: Any, curves: Sequence[Curve], style: dict[str, str]) -> Any:
    # Leave out step 0, whose value can be so large that the rest of the curve would look flat.
    points = [np.array([p for p in curve if p[0] or len(curve) < 3]).T for curve in curves]
    steps = np.unique(np.concatenate([x for x, _ in points]))
    # Seeds may be scored at different steps, so each curve is interpolated within its own range.
    values = np.array([np.interp(steps, x, y, np.nan, np.nan) for x, y in points])
    mean, counts = np.nanmean(values, 0), np.isfinite(values).sum(0)
    spread = np.sqrt(np.nansum((values - mean) ** 2, 0) / np.maximum(counts - 1, 1))
    if len(curves) > 1:
        axes.fill_between(
            steps, mean - spread, mean + spread, color=style["color"], alpha=0.2, lw=0
        )
    return axes.plot(steps, mean, marker="o" if len(steps) < 3 else None, **style)[0]
