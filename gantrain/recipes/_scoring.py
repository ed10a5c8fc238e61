"""Samples of a recipe's generator, and the protocol by which they are scored."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gantrain
from gantrain._base import hub
from gantrain._base.images import to_uint8
from gantrain.data._image_set import Rows
from gantrain.recipes._dataset import Dataset, log

RANGE = -1.0, 1.0  # Black and white in every recipe.
SHOWN = 36  # Samples in a comparison's picture.
# Each extractor's default counts: (most real images, fewest samples, most samples). The
# memorization check uses all the training images regardless.
_COUNTS = {
    "mnist": (60_000, 900, 10_000),
    "dinov2": (2000, 1000, 1000),
    "inception": (10**9, 50_000, 50_000),
    "raw": (2000, 1000, 1000),
}
_IMAGES_A_MINUTE = {"dinov2": 400, "inception": 700}  # On two CPU cores.


def inputs_for(latents: NDArray[Any], labels: NDArray[Any] | None) -> Any:
    latents = latents.astype(np.float32)
    return latents if labels is None else [latents, labels.astype(np.int32)]


def images_at_once(shape: Sequence[int | None], most: int) -> int:
    """Returns a batch size: `most`, or fewer to stay within 2 megapixels."""
    return int(np.clip(2**21 // ((shape[0] or 1) * (shape[1] or 1)), 1, most))


def generate(
    generator: Any,
    latents: NDArray[Any],
    labels: NDArray[Any] | None,
    value_range: tuple[float, float] = RANGE,
) -> Iterator[NDArray[np.uint8]]:
    """Yields batches of samples. Each is padded to one size, so no sample depends on the count."""
    size = images_at_once(generator.outputs[0].shape[1:], 64)
    for start in range(0, len(latents), size):
        rows = np.arange(start, start + size).clip(max=len(latents) - 1)
        inputs = inputs_for(latents[rows], None if labels is None else labels[rows])
        yield to_uint8(generator(inputs, training=False), value_range)[: len(latents) - start]


class Samples:
    """A sequence of samples from fixed latents (seed 0), which are generated when it is sliced.

    A conditional generator gets labels sampled from the data's `labels`.
    """

    def __init__(self, generator: Any, count: int, labels: NDArray[Any] | None) -> None:
        random = np.random.RandomState(0)
        self._latents = random.randn(count, *generator.inputs[0].shape[1:]).astype(np.float32)
        conditional = len(generator.inputs) > 1
        self._labels = random.choice(labels, count) if labels is not None and conditional else None
        self._generator, self.shape = generator, (count, *generator.outputs[0].shape[1:])

    def __len__(self) -> int:
        return len(self._latents)

    def __getitem__(self, part: slice) -> NDArray[np.uint8]:
        from gantrain.networks._layers import fresh_noise

        labels = None if self._labels is None else self._labels[part]
        with fresh_noise(self._generator, [0, part.start or 0]):
            return np.concatenate(list(generate(self._generator, self._latents[part], labels)))


def fixed_samples(generator: Any, count: int, labels: NDArray[Any] | None) -> NDArray[np.uint8]:
    return Samples(generator, count, labels)[:]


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
        raise ConnectionError(
            f"{error}; or give --extractor raw, which needs no download but compares only pixels"
        ) from error
    return "dinov2"


def scores(
    generator: Any,
    dataset: Dataset,
    extractor: Any = None,
    num_samples: int | None = None,
    num_real: int | None = None,
    **options: Any,
) -> "gantrain.eval.Scores":
    """Scores with an `extractor` name, `Extractor` or None, passing `options` to `eval.score`."""
    extractor = extractor or _default_extractor(dataset)
    name = getattr(extractor, "name", extractor)
    most_real, fewest, most = _COUNTS[name]
    most_real = num_real or most_real
    held_out = dataset.held_out(num_samples or most)
    # Match the number of held-out images, if there are enough, so the two scores are comparable.
    count = num_samples or max(len(held_out), fewest)
    unseen = held_out if len(held_out) >= 10 else None
    if unseen is None:
        log.warning(
            "fewer than 10 held-out images are scored, so nothing shows what a perfect generator "
            "would get, or whether this one copies; a new run can keep some back with --held-out"
        )
    real = 0 if "real" in options else min(most_real, len(dataset.rows))
    if real and unseen is not None and real < len(dataset.rows):
        rest = np.setdiff1d(dataset.rows, dataset.some(most_real))
        options["more_real"], real = Rows(dataset.images, rest), len(dataset.rows)
    if rate := _IMAGES_A_MINUTE.get(name):
        real += 0 if unseen is None else len(unseen)
        log.warning(
            f"scoring {count:,} samples and {real:,} real images with {name}: about "
            f"{math.ceil((count + real) / rate):,} min on two CPU cores, or "
            f"{math.ceil(count / rate):,} min once the real images' features are cached"
        )
    return _score(generator, dataset, extractor, count, most_real, unseen, **options)


def check_extractor(dataset: Dataset, extractor: Any) -> None:
    """Tries the extractor on two images, so that any failure comes before training, not after."""
    from gantrain.eval._extractor import as_extractor

    if (extractor := extractor or _default_extractor(dataset)) != "raw":
        as_extractor(extractor).extract(dataset.images[:2], pixel_range=(0, 255), progress=False)


def quick_scores(generator: Any, dataset: Dataset) -> dict[str, float]:
    """Returns rough scores that are cheap enough to log during training."""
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
        # A covariance matrix of all pixels would be too large, unless one is stored already.
        lacking = {"frechet", "classes", *(["memorization"] if held_out is None else [])}
        possible = ["frechet"] if "real" in options else [x for x in METRICS if x not in lacking]
        metrics = metrics or possible
    return gantrain.eval.score(
        Samples(generator, count, dataset.labels),
        held_out=held_out,
        extractor=extractor,
        pixel_range=(0, 255),
        real_pixel_range=(0, 255),
        metrics=metrics,
        progress=not quick and sys.stderr.isatty(),
        **{"real": Rows(dataset.images, dataset.some(most_real)), **options},
    )


def as_scores(result: Mapping[str, float]) -> "gantrain.eval.Scores":
    """Returns the result of a recipe's `score` as `eval.Scores`, since it may be a plain dict."""
    return result if isinstance(result, gantrain.eval.Scores) else gantrain.eval.Scores(result)


def as_json(result: Any) -> dict[str, Any]:
    shares = None if result.class_shares is None else result.class_shares.tolist()
    return {
        "metrics": result,
        "held_out": result.held_out,
        **({"untouched": result.untouched} if result.untouched else {}),
        "at_held_out_count": result.at_held_out_count,
        "class_shares": shares,
        "protocol": result.protocol,
    }
