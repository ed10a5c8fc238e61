"""Reads and writes FID-style reference statistics: the features' mean `mu`, covariance `sigma`."""

import io
import json
import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from gantrain._base.outputs import mark, output
from gantrain.eval._extraction import Features, Source, apply
from gantrain.eval._extractor import Extractor
from gantrain.eval._features import Array
from gantrain.eval._frechet import moments_of
from gantrain.eval._statistics import Statistics

_NAMES = "mu", "sigma"
KIND = "file of statistics"
_OF_SIZE = "image size: "
_MADE_WITH = f"Written by gantrain ({KIND}) "  # The extractor follows it in the zip's comment.


def is_published(real: Any) -> bool:
    return isinstance(real, Mapping | str | os.PathLike)


def published(real: Any, metrics: Collection[str] | None) -> Statistics:
    """Returns `Statistics` with no rows, whose moments come from a mapping or a `.npz` file."""
    if others := sorted(set(metrics or ()) - {"frechet", "classes"}):
        raise ValueError(
            f"The metrics {others} need the real data itself; `real` gives only the statistics "
            '`mu` and `sigma`. Pass the data, or `metrics=["frechet"]`.'
        )
    mean, covariance = _checked(*_arrays(real))
    statistics = Statistics(Features(np.empty((0, len(mean)))), progress=False)
    # `Moments` divides the scatter by the size less 1, so a size of 2 gives the covariance back.
    statistics.once("moments", lambda: [np.float64(2), mean, covariance])
    return statistics


def check_width(real: Statistics, extractor: Extractor, samples: Source) -> None:
    """Raises if the extractor's width differs from `real`'s, before all samples are generated."""
    width = apply(extractor, samples, samples.first())[0].shape[1]
    if width != real.features.shape[1]:
        raise ValueError(
            f"The statistics in `real` are of {real.features.shape[1]} features; the extractor "
            f"{extractor.name} gives {width}. Use the extractor that they were made with."
        )


def write(path: Path, real: Statistics, extractor: Extractor, size: str) -> None:
    """Saves `mu` and `sigma` as `.npz`, with the extractor and image size in the zip's comment."""
    moments = moments_of(real)
    with output(path, KIND) as partial:
        with partial.open("wb") as file:
            np.savez(file, mu=moments.mean, sigma=moments.covariance)
        with ZipFile(partial, "a") as archive:
            lines = _MADE_WITH + _described(extractor), _OF_SIZE + size, mark(KIND)
            archive.comment = "\n".join(lines).encode()


def image_size(real: Any) -> str:
    """Returns the image size that a file of statistics records, or "" if there is none."""
    sizes = (line.removeprefix(_OF_SIZE) for line in _comment(real) if line.startswith(_OF_SIZE))
    return next(sizes, "")


def check_extractor(real: Any, extractor: Extractor) -> None:
    line = _comment(real)[0]
    made, used = line.removeprefix(_MADE_WITH), _described(extractor)
    if line.startswith(_MADE_WITH) and made != used:
        raise ValueError(f"{real} was made with the extractor {made}, and this one is {used}.")


def _comment(real: Any) -> list[str]:
    if not isinstance(real, str | os.PathLike):
        return [""]
    with ZipFile(Path(real).expanduser()) as archive:
        return archive.comment.decode(errors="replace").split("\n")


def _described(extractor: Extractor) -> str:
    return json.dumps([extractor.name, extractor.version, extractor._resize])


def _arrays(real: Any) -> list[Array]:
    """Returns `mu` and `sigma`. An open `.npz` is read as a zip, since it may allow pickles."""
    is_open = isinstance(real, np.lib.npyio.NpzFile)
    try:
        if isinstance(real, Mapping) and not is_open:
            return [np.asarray(real[name]) for name in _NAMES]
        with nullcontext(real.zip) if is_open else ZipFile(Path(real).expanduser()) as archive:
            return [np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in _NAMES]
    except FileNotFoundError:
        raise
    except Exception as error:  # A damaged zip can raise many exception types.
        raise ValueError(
            "`real` must be an array, or a mapping or .npz file with the statistics `mu` and "
            f"`sigma`: {error}. Load images with `gantrain.data.load`."
        ) from error


def _checked(mean: Array, covariance: Array) -> tuple[Array, Array]:
    numeric = mean.dtype.kind in "fiu" and covariance.dtype.kind in "fiu"
    if not numeric or mean.ndim != 1 or not mean.size or covariance.shape != mean.shape * 2:
        raise ValueError(
            "The statistics in `real` must be numbers, `mu` [width] and `sigma` [width, width]; "
            f"got {mean.dtype} {list(mean.shape)} and {covariance.dtype} {list(covariance.shape)}."
        )
    mean, covariance = mean.astype(np.float64), covariance.astype(np.float64)
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise ValueError("`mu` and `sigma` in `real` must be finite; got NaN or infinity.")
    slack = 1e-3 * abs(np.trace(covariance))  # For rounding, even to float16.
    if abs(covariance - covariance.T).max() > slack or np.linalg.eigvalsh(covariance)[0] < -slack:
        raise ValueError(
            "`sigma` in `real` must be a covariance matrix, as from `np.cov(features.T)`; got one "
            "that is not symmetric or has a negative eigenvalue."
        )
    return mean, (covariance + covariance.T) / 2
