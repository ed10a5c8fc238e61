"""The report's charts of a run's losses and metrics."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Curve = list[tuple[int, float]]
_SHARED = {"loss": ("generator", "discriminator"), "logits": ("real", "generated")}
_LAST = "loss_terms/", "learning_rate/", "steps_per_second"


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
