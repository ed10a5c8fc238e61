"""The protocol by which a recipe's generator is scored."""

import sys
from typing import Any

import numpy as np

import gantrain
from gantrain._base import hub
from gantrain.data._rows import Rows
from gantrain.recipes._dataset import Dataset, log
from gantrain.recipes._sampling import Samples

# For each extractor, the most real images, and the fewest and most samples, scored by default.
_COUNTS = {
    "mnist": (60_000, 1000, 10_000),
    "dinov2": (2000, 1000, 1000),
    "inception": (10**9, 50_000, 50_000),
    "raw": (2000, 1000, 1000),
}


def _is_mnist(dataset: Dataset) -> bool:
    images = dataset.images
    return images.shape[1:] == (28, 28, 1) and np.array_equal(
        images[0], gantrain.data.mnist()[0][0]
    )


def _default_extractor(dataset: Dataset) -> str:
    if _is_mnist(dataset):
        return "mnist"
    try:
        hub.fetch(hub.DINOV2)
    except ConnectionError as error:
        log.warning("%s, so the scores are of raw pixels", error)
        return "raw"
    return "dinov2"


def scores(
    generator: Any, dataset: Dataset, extractor: Any, count: int | None, **options: Any
) -> "gantrain.eval.Scores":
    """`extractor` is a name, an `Extractor` or None. The `options` are those of `eval.score`."""
    extractor = extractor or _default_extractor(dataset)
    name = getattr(extractor, "name", extractor)
    most_real, fewest, most = _COUNTS[name]
    held_out = dataset.held_out(count or most)
    # As many samples as held-out images, where there are enough, so that the two scores compare.
    count = count or max(len(held_out), fewest)
    unseen = held_out if len(held_out) >= 10 else None
    if unseen is None:
        log.warning(
            "fewer than 10 held-out images are scored, so nothing shows what a perfect generator "
            "would get, or whether this one copies; a new run can keep some back with --held-out"
        )
    if name in ("dinov2", "inception"):
        log.warning(
            "scoring %d samples and the real images with %s, which is slow on a CPU", count, name
        )
    return _score(generator, dataset, extractor, count, most_real, unseen, **options)


def check_extractor(dataset: Dataset, extractor: Any) -> None:
    """Fails now, where `scores` would fail after training."""
    from gantrain.eval._extractor import as_extractor

    if (extractor := extractor or _default_extractor(dataset)) != "raw":
        as_extractor(extractor).extract(dataset.images[:2], progress=False)


def quick_scores(generator: Any, dataset: Dataset) -> dict[str, float]:
    """A rough measure, cheap enough to follow during training."""
    if len(dataset.rows) < 2:
        return {}
    if _is_mnist(dataset):
        return _score(generator, dataset, "mnist", 500, 2000, None, ["frechet", "classes"])
    return _score(generator, dataset, "raw", 256, 256, None, ["kernel"])


def _score(
    generator: Any,
    dataset: Dataset,
    extractor: Any,
    count: int,
    most_real: int,
    held_out: Any,
    metrics: list[str] | None = None,
    **options: Any,
) -> "gantrain.eval.Scores":
    from gantrain.eval._score import METRICS

    quick = metrics is not None
    if extractor == "raw":
        extractor = gantrain.eval.Extractor.raw(pixel_range=(-1, 1))
        # A covariance matrix of all pixels would be too large.
        lacking = {"frechet", "classes", *(["memorization"] if held_out is None else [])}
        metrics = metrics or [name for name in METRICS if name not in lacking]
    return gantrain.eval.score(
        Samples(generator, count, dataset.labels),
        held_out=held_out,
        extractor=extractor,
        metrics=metrics,
        progress=not quick and sys.stderr.isatty(),
        **{"real": Rows(dataset.images, dataset.some(most_real)), **options},
    )
