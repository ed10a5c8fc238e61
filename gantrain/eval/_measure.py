"""The numbers that `score` reports, from the statistics of its sets."""

import math
from collections.abc import Collection

import numpy as np

from gantrain.eval._checks import Array
from gantrain.eval._classes import class_coverage, classifier_score_from_logits
from gantrain.eval._frechet import frechet_distance
from gantrain.eval._kernel import squared_mmd
from gantrain.eval._memorization import compare_gaps
from gantrain.eval._precision_recall import within_radii
from gantrain.eval._statistics import Statistics

METRICS = ("frechet", "kernel", "precision_recall", "classes", "memorization")
_BLOCK = 1024


def measure(
    samples: Statistics,
    real: Statistics,
    held_out: Statistics | None,
    metrics: Collection[str],
    k: int,
    seed: int,
) -> dict[str, float]:
    values = {}
    if "frechet" in metrics:
        values["frechet_distance"] = frechet_distance(samples.moments(), real.moments())
    if "kernel" in metrics:
        values |= _kernel(samples.features, real.features, seed)
    if "precision_recall" in metrics:
        found = within_radii(real.features, real.radii(k), samples.features, k, samples.progress)
        values |= found._asdict()
    if "classes" in metrics:
        values |= _classes(_logits(samples), _logits(real))
    if "memorization" in metrics and held_out is not None:
        copying = compare_gaps(samples.gaps_to(real), held_out.gaps_to(real))
        values |= {f"memorization_{name}": value for name, value in copying._asdict().items()}
    return {name: float(value) for name, value in values.items()}


def class_shares(samples: Statistics) -> Array:
    logits = _logits(samples)
    return class_coverage(logits.argmax(axis=1), logits.shape[1]).shares


def _kernel(x: Array, y: Array, seed: int) -> dict[str, float]:
    # Blocks of data that is sorted by class would each hold one class, so their rows are drawn at
    # random. Each block needs two rows of the smaller set, which can limit the larger.
    rng = np.random.RandomState(seed)
    count = min(math.ceil(max(len(x), len(y)) / _BLOCK), min(len(x), len(y)) // 2)
    blocks = (np.array_split(rng.permutation(len(z))[: count * _BLOCK], count) for z in (x, y))
    estimates = [
        float(squared_mmd(x[i].astype(np.float64), y[j].astype(np.float64)))
        for i, j in zip(*blocks, strict=True)
    ]
    values = {"kernel_distance": float(np.mean(estimates))}
    if count > 1:
        values["kernel_distance_std"] = float(np.std(estimates, ddof=1)) / math.sqrt(count)
    return values


def _classes(logits: Array, real_logits: Array) -> dict[str, float]:
    real_labels = real_logits.argmax(axis=1)
    coverage = class_coverage(logits.argmax(axis=1), logits.shape[1], real_labels=real_labels)
    return {
        "classifier_score": classifier_score_from_logits(logits),
        "classes_covered": coverage.covered,
        "class_reverse_kl": coverage.reverse_kl,
        "smallest_class_share": coverage.shares[np.unique(real_labels)].min(),
    }


def _logits(statistics: Statistics) -> Array:
    if statistics.logits is None:
        raise ValueError(
            "The metric 'classes' needs logits; the extractor gave features alone. Have it return "
            'a dict with "features" and "logits", or leave the metric out.'
        )
    return statistics.logits
