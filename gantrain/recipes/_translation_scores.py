"""The protocol by which a translation is scored."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import gantrain
from gantrain._base.images import resized, with_channels
from gantrain.data._domains import Domains
from gantrain.data._image_set import Pixels, Rows
from gantrain.recipes._applying import translate
from gantrain.recipes._dataset import fixed_sample


def scores(
    generator: Any,
    data: Domains,
    is_paired: bool,
    test_input: Callable[[Pixels], Pixels],
    extractor: Any,
    most_tests: int,
    most_real: int,
) -> "gantrain.eval.Scores":
    """Returns the distances from translated test inputs to training targets, and `in_pixels`.

    Two baselines are scored too: the untranslated inputs, and (distances only) the test targets.
    """
    check_test_inputs(data)
    given = np.stack([test_input(x) for x in _some(data.test_inputs.images, most_tests)[:]])
    # A Fréchet distance falls with the sample count, so the baseline gets no more than the outputs.
    unseen = _some(data.test_targets.images, len(given))[:]
    made, real = translate(generator, given), _some(data.targets.images, most_real)
    metrics = ["kernel"] if extractor == "raw" else ["frechet", "kernel"]
    if extractor == "raw":
        extractor = gantrain.eval.Extractor.raw(pixel_range=(-1, 1))

    def distances(images: Pixels) -> "gantrain.eval.Scores":
        options: Any = {"pixel_range": (0, 255), "metrics": metrics, "progress": False}
        with warnings.catch_warnings():  # No need to warn: the baselines show the distance's bias.
            warnings.filterwarnings("ignore", ".*covariance is singular")
            return gantrain.eval.score(
                images, real=real, extractor=extractor or "dinov2", **options
            )

    result, truth = distances(made), unseen if is_paired else None
    result |= in_pixels(made, given, truth)
    untouched = _like(given, made)
    result.untouched = distances(untouched) | in_pixels(untouched, given, truth)
    result.held_out = dict(distances(unseen)) if len(unseen) > 1 else {}
    result.protocol["num_held_out"] = len(data.test_targets.names)
    result.protocol["num_held_out_scored"] = len(unseen)
    return result


def check_test_inputs(data: Domains) -> None:
    if len(data.test_inputs.names) < 2 or len(data.targets.names) < 2:
        raise ValueError(
            "a score needs at least 2 training targets, and 2 test inputs that training has not "
            "seen; give a new run a test folder, or `held_out`"
        )


def in_pixels(made: Pixels, given: Pixels, truth: Pixels | None) -> dict[str, float]:
    """Returns the mean `error`, `psnr` and `ssim` against `truth`, or without it the `change`.

    `error` and `change` (from the input) are mean absolute differences, on a scale of 0 to 255.
    """
    import tensorflow as tf

    def difference(others: Pixels) -> Any:
        return (a.astype(np.float32) - b for a, b in zip(made, others, strict=True))

    if truth is None:
        return {
            "change": float(np.mean([np.abs(x).mean() for x in difference(_like(given, made))]))
        }
    # The floor of 1/12 is the variance of rounding. It keeps an exact image's PSNR finite.
    squares = np.maximum([np.mean(x**2) for x in difference(truth)], 1 / 12)
    return {
        "error": float(np.mean([np.abs(x).mean() for x in difference(truth)])),
        "psnr": float(np.mean(10 * np.log10(255**2 / squares))),
        "ssim": float(np.mean([tf.image.ssim(*x, 255) for x in zip(made, truth, strict=True)])),
    }


def _like(given: Pixels, made: Pixels) -> Pixels:
    """Returns the inputs, resized (bicubic) and converted to the outputs' size and channels."""
    return np.stack([with_channels(resized(x, made.shape[1:3]), made.shape[3]) for x in given])


def _some(images: Any, most: int) -> Rows:
    return Rows(images, fixed_sample(np.arange(len(images)), most))
