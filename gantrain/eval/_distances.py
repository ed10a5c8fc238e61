"""Euclidean distances between two sets of features, one tile of the matrix at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gantrain._base.checks import check_count
from gantrain.eval._features import Array, feature_arrays, slices

# The rows and columns in a tile of the distance matrix. A tile takes 32 MB.
_TILE = 2048


def nearest_neighbors(
    queries: Any, references: Any, *, k: int = 1, progress: bool = False
) -> tuple[Array, Array]:
    """Returns `(distances, indices)` of each query's nearest references, both `[n, k]`.

    The nearest comes first. The search is exact, the distances are Euclidean, and memory does not
    grow with n * m.

    Args:
        queries: Features `[n, width]`.
        references: Features `[m, width]` to search among.
        k: How many to find for each query.
        progress: Whether to show a progress bar.
    """
    check_count("k", k)
    queries, references = feature_arrays(1, queries=queries, references=references)
    if k > len(references):
        raise ValueError(
            f"`k` must not exceed the {len(references)} rows of `references`; got {k}. Lower it."
        )
    best = np.full((len(queries), k), np.inf)
    indices = np.zeros((len(queries), k), np.int64)
    for rows, columns, tile in squared_distances(queries, references, progress):
        near = tile.argmin(1, keepdims=True) if k == 1 else np.argsort(tile)[:, :k]
        candidates = np.hstack([best[rows], np.take_along_axis(tile, near, 1)])
        order = np.argsort(candidates, kind="stable")[:, :k]
        best[rows] = np.take_along_axis(candidates, order, 1)
        indices[rows] = np.take_along_axis(
            np.hstack([indices[rows], near + columns.start]), order, 1
        )
    # Recompute the distances by subtraction, so that an exact copy is at a distance of zero.
    for rows in slices(len(queries), max(_TILE // k, 1)):
        gaps = references[indices[rows]].astype(np.float64) - queries[rows, np.newaxis]
        best[rows] = np.linalg.norm(gaps, axis=-1)
    return best, indices


def squared_radii(features: Array, k: int, progress: bool) -> Array:
    """Returns the squared distance from each row to its `k`th nearest other row."""
    # Each row is its own nearest, so k + 1 are kept.
    best = np.full((len(features), k + 1), np.inf)
    for rows, _, tile in squared_distances(features, features, progress):
        candidates = np.hstack([best[rows], tile])
        candidates.partition(k)
        best[rows] = candidates[:, : k + 1]
    return best[:, k]


def squared_distances(x: Array, y: Array, progress: bool) -> Iterator[tuple[slice, slice, Array]]:
    """Yields `(rows of x, rows of y, their squared distances in float64)` for every tile."""
    # |a|² + |b|² - 2 a·b loses precision far from the origin, so the data is centred first. Unlike
    # a mean, a median keeps integer features exact, so that tied distances stay tied.
    origin = np.median(y[:_TILE].astype(np.float64), axis=0)
    for rows in slices(len(x), _TILE, "Distances" if progress else None):
        a = x[rows] - origin
        a_squared = np.einsum("ij,ij->i", a, a)[:, np.newaxis]
        a *= -2
        for columns in slices(len(y), _TILE):
            b = y[columns] - origin
            tile = a @ b.T
            tile += a_squared
            tile += np.einsum("ij,ij->i", b, b)
            yield rows, columns, tile
