"""Precision, recall, density and coverage, from k-nearest-neighbour balls in feature space."""

from typing import Any, NamedTuple

import numpy as np

from gantrain._base.checks import check_count
from gantrain.eval._distances import squared_distances, squared_radii
from gantrain.eval._features import Array, feature_arrays
from gantrain.eval._statistics import Sets


class PrecisionRecall(NamedTuple):
    """Precision and density measure fidelity; recall and coverage measure diversity."""

    precision: float
    recall: float
    density: float
    coverage: float


def precision_recall(
    *, real: Any, generated: Any, k: int = 5, progress: bool = False
) -> PrecisionRecall:
    """Precision, recall, density and coverage. Kynkäänniemi et al. 2019; Naeem et al. 2020.

    Each point has an open ball that reaches to the `k`th nearest other point of its own set.

    - precision: the share of generated points in some real ball;
    - recall: the share of real points in some generated ball;
    - density: the mean number of real balls around a generated point, over `k`; it can exceed 1;
    - coverage: the share of real balls that hold a generated point.

    The sets are keyword-only, since swapping them would silently swap precision and recall.

    Args:
        real: The features of real data, `[n, width]`.
        generated: The features of the samples, `[m, width]`.
        k: Which neighbour sets a ball's radius. The first paper has 3, and the second 5.
        progress: Whether to show a progress bar.
    """
    check_count("k", k)
    real, generated = feature_arrays(k + 1, real=real, generated=generated)
    return _within_radii(real, squared_radii(real, k, progress), generated, k, progress)


def measure(sets: Sets) -> dict[str, Any]:
    samples, real, k = sets.samples, sets.real, sets.k
    (radii,) = real.once(f"radii-{k}", lambda: [squared_radii(real.features, k, real.progress)])
    return _within_radii(real.features, radii, samples.features, k, samples.progress)._asdict()


def _within_radii(
    real: Array, real_radii: Array, generated: Array, k: int, progress: bool
) -> PrecisionRecall:
    """Computes `precision_recall`, given the real set's `squared_radii`."""
    generated_radii = squared_radii(generated, k, progress)
    real_balls = np.zeros(len(generated), np.int64)
    recalled, covered = np.zeros((2, len(real)), bool)
    for rows, columns, tile in squared_distances(real, generated, progress):
        in_real_ball = tile < _inside(real_radii[rows, np.newaxis])
        real_balls[columns] += in_real_ball.sum(axis=0)
        covered[rows] |= in_real_ball.any(axis=1)
        recalled[rows] |= (tile < _inside(generated_radii[columns])).any(axis=1)
    return PrecisionRecall(
        precision=float(np.mean(real_balls > 0)),
        recall=float(recalled.mean()),
        density=float(real_balls.mean() / k),
        coverage=float(covered.mean()),
    )


def _inside(radii: Array) -> Array:
    # Shrink the radii: a copy of the kth neighbour lies on the edge, where rounding would decide.
    return radii * (1 - 1e-10)
