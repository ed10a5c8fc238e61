"""Measures each metric's peak memory, and the Fréchet distance's speed against SciPy's sqrtm.

    python benchmarks/metrics.py
    python benchmarks/metrics.py --timing-only

The memory figures are for Linux and macOS, and include TensorFlow and the features themselves.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from gantrain import eval as ev
from gantrain.eval._frechet import frechet_distance
from gantrain.eval._moments import Moments

import numpy as np
import scipy.linalg

METRICS = {
    "none (TensorFlow and the features)": lambda x, y: None,
    "Fréchet distance": ev.frechet_classifier_distance_from_activations,
    "Fréchet distance, means": ev.mean_only_frechet_classifier_distance_from_activations,
    "Fréchet distance, diagonal": ev.diagonal_only_frechet_classifier_distance_from_activations,
    "kernel distance": ev.kernel_classifier_distance_and_std_from_activations,
    "classifier score": lambda x, y: ev.classifier_score_from_logits(y),
    "class coverage": lambda x, y: ev.class_coverage(
        y.argmax(1), y.shape[1], real_labels=x.argmax(1)
    ),
    "score, Fréchet and kernel distances": lambda x, y: ev.score(
        y, real=x, extractor="raw", metrics=["frechet", "kernel"], progress=False
    ),
    "precision, recall, density, coverage": lambda x, y: ev.precision_recall(real=x, generated=y),
    "memorization, a fifth as many held out": lambda x, y: ev.memorization(
        train=x, generated=y, held_out=features(len(x) // 5, x.shape[1], seed=2)
    ),
}


def features(rows, width, seed):
    """Correlated and rectified, as a network's are. Filled in parts, to leave no peak itself."""
    rng = np.random.default_rng(seed)
    mix = rng.standard_normal((256, width), np.float32) / np.arange(1, 257, dtype="f")[:, None]
    result = np.empty((rows, width), np.float32)
    for part in np.array_split(result, 50):
        np.maximum(rng.standard_normal((len(part), 256), np.float32) @ mix, 0, out=part)
    return result


def peak_gigabytes(name, rows, width):
    METRICS[name](features(rows, width, seed=0), features(rows, width, seed=1))
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def report_memory(rows, width):
    for name in METRICS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(peak_gigabytes, name, rows, width).result()
        print(f"{name:40}{peak:6.2f} GB", flush=True)


def with_sqrtm(x, y):
    a, b, shift = x.covariance.numpy(), y.covariance.numpy(), (x.mean - y.mean).numpy()
    return shift @ shift + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)


def report_timing(title, x, y, repeats):
    x, y = Moments.of(x), Moments.of(y)
    methods = {"gantrain": frechet_distance, "sqrtm": with_sqrtm}
    seconds, values = {name: [] for name in methods}, {}
    for _ in range(repeats):
        for name, method in methods.items():
            start = time.perf_counter()
            values[name] = float(method(x, y))
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"Fréchet distance from statistics, {title}; medians of {repeats} interleaved runs")
    for name in methods:
        print(f"  {name:10}{medians[name]:7.2f} s, distance {values[name]:.6f}")
    print(f"  {medians['sqrtm'] / medians['gantrain']:.1f} times as fast", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--timing-only", action="store_true", help="skip the memory part")
    parser.add_argument("--rows", type=int, default=50_000, help="samples in each set")
    parser.add_argument("--width", type=int, default=2048, help="features of each sample")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each method")
    options = parser.parse_args()

    print(f"{options.rows:,} against {options.rows:,} features of width {options.width:,}")
    # First, because on Linux a new process starts from its parent's peak.
    if not options.timing_only:
        report_memory(options.rows, options.width)
    x, y = (features(options.rows, options.width, seed) for seed in (0, 1))
    report_timing("full rank", x, y, options.repeats)
    x[:, ::100] = y[:, 1::100] = 0
    report_timing("1% dead features", x, y, options.repeats)


if __name__ == "__main__":
    main()
