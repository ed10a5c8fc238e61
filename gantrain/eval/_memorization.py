"""The memorization test: whether samples lie closer to the training set than held-out data does."""

from typing import Any, NamedTuple

import numpy as np

from gantrain._base.files import digest
from gantrain.eval._distances import nearest_neighbors
from gantrain.eval._features import Array, feature_arrays
from gantrain.eval._statistics import Sets, Statistics


class Memorization(NamedTuple):
    """The results of `memorization`. Without copies, they are at most about 0.5, 0 and 0.01."""

    closer: float
    z_score: float
    near_copies: float


def memorization(
    *, train: Any, held_out: Any, generated: Any, progress: bool = False
) -> Memorization:
    """Compares the distances to the nearest training example, of samples and of held-out data.

    - closer: the chance that a sample is nearer than a held-out example, with ties as half;
    - z_score: (closer - ½) / √((n + m + 1) / (12 n m)), the Mann-Whitney statistic for n samples
      and m held-out examples. Above 3 is beyond chance;
    - near_copies: the share of samples that are nearer than 99% of the held-out examples. It
      shows a few copies among many poor samples, which `closer` misses.

    The first two are the global test of Meehan et al. 2020, with the sign flipped so that higher
    is worse.

    Args:
        train: The features of the training data, `[any, width]`.
        held_out: The features of real data that the generator never saw, `[m, width]`.
        generated: The features of the samples, `[n, width]`.
        progress: Whether to show a progress bar.
    """
    train, held_out, generated = feature_arrays(
        2, train=train, held_out=held_out, generated=generated
    )
    return _compare(_gaps(generated, train, progress), _gaps(held_out, train, progress))


def measure(sets: Sets) -> dict[str, Any]:
    def gaps(of: Statistics) -> Array:
        train = sets.real.features
        return of.once(f"gaps-{digest(train)}", lambda: [_gaps(of.features, train, of.progress)])[0]

    if not sets.held_out:
        return {}
    generated, held_out = gaps(sets.samples), gaps(sets.held_out)
    for part in sets.more_real:
        generated = np.minimum(generated, _gaps(sets.samples.features, part, False))
        held_out = np.minimum(held_out, _gaps(sets.held_out.features, part, False))
    found = _compare(generated, held_out)._asdict()
    return {f"memorization_{name}": value for name, value in found.items()}


def _gaps(features: Array, train: Array, progress: bool) -> Array:
    """Returns the distance from each row to the nearest training example."""
    return nearest_neighbors(features, train, progress=progress)[0][:, 0]


def _compare(generated: Array, held_out: Array) -> Memorization:
    n, m = len(generated), len(held_out)
    held_out = np.sort(held_out)
    nearer = np.searchsorted(held_out, generated, "left")
    not_farther = np.searchsorted(held_out, generated, "right")
    ranks = (nearer + not_farther) / (2 * m)
    closer = 1 - ranks.mean()
    z_score = (closer - 0.5) / np.sqrt((n + m + 1) / (12 * n * m))
    return Memorization(float(closer), float(z_score), float(np.mean(ranks < 0.01)))
