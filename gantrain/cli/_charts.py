"""The report's charts of a run's losses and metrics."""

from pathlib import Path
from typing import Any

import numpy as np

Curve = list[tuple[int, float]]
_SHARED = "loss", "logits"


def charts(logdir: Path) -> list[dict[str, Any]]:
    """Each chart's title, its least and greatest step and value, and its lines by name."""
    found = _curves(logdir)
    titles = sorted(found, key=lambda title: (title not in _SHARED, title.startswith("loss_terms")))
    return [_chart(title, found[title]) for title in titles]


def _curves(logdir: Path) -> dict[str, dict[str, Curve]]:
    """Both players' losses share a chart, as do the logits. Each term and metric has its own."""
    from gantrain._store import events  # These import TensorFlow.
    from gantrain.recipes import _judging

    groups: dict[str, dict[str, Curve]] = {}
    for event in events.read(logdir, lambda _: True):
        for value in event.summary.value:
            group, _, line = value.tag.partition("/")
            is_shared = group in _SHARED
            is_shown = is_shared or group in ("loss_terms", "mnist", "raw", _judging.NAME)
            if value.tag.startswith("loss_terms/lazy_") and not value.simple_value:
                continue  # This step skipped the penalty.
            if is_shown and value.HasField("simple_value") and np.isfinite(value.simple_value):
                title, line = (group, line) if is_shared else (value.tag, "")
                point = event.step, value.simple_value
                groups.setdefault(title, {}).setdefault(line, []).append(point)
    return groups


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
