"""The numbers that the rules judge. Each is None where its batch cannot give it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FEWEST = 8  # Fewer examples or logits than this say nothing about their spread.


def separation(higher: Array, lower: Array) -> float | None:
    """How far the mean of one set of logits lies above the other's, in standard deviations."""
    if min(higher.size, lower.size) < FEWEST:
        return None
    spread = np.sqrt((higher.var(dtype=float) + lower.var(dtype=float)) / 2)
    return float((higher.mean(dtype=float) - lower.mean(dtype=float)) / max(spread, 1e-6))


def diversity(real: Array, generated: Array) -> float | None:
    """Distances among generated rows as a share of those among real ones.

    It is the lower of two ratios. The mean distance falls when all samples are alike, and the
    median distance to the nearest neighbour when they are copies of a few.
    """
    count = min(len(real), len(generated))
    if count < FEWEST:
        return None
    pairs = zip(_distances(generated[:count]), _distances(real[:count]), strict=True)
    return min((made / wanted for made, wanted in pairs if wanted), default=None)


def _distances(rows: Array) -> tuple[float, float]:
    rows = rows.astype(np.float64)
    # Not a matrix product, whose threads would go on spinning beside TensorFlow's.
    apart = np.array(
        [np.linalg.norm(np.delete(rows, i, 0) - row, axis=1) for i, row in enumerate(rows)]
    )
    return float(apart.mean()), float(np.median(apart.min(axis=1)))


def saturation(real: Array, squashed: Array) -> float | None:
    """1 - g / r, for the shares of generated and of real values that are off their range's ends.

    `squashed` is on the scale of a tanh. Real data that lies at the ends, as the background of a
    digit does, is thus no fault.
    """
    low, high = real.min(), real.max()
    wanted = np.mean(np.abs(2 * real - (low + high)) < 0.99 * (high - low))
    return float(1 - np.mean(np.abs(squashed) < 0.99) / wanted) if wanted > 0.01 else None


def change(before: Array, after: Array, rounds: int) -> float:
    """How far the weights moved in a round, relative to their size."""
    moved, size = (np.sqrt(np.square(x, dtype=float).sum()) for x in (after - before, before))
    return float(moved / max(size, 1e-12) / rounds)
