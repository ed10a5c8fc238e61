"""Samples of a trained generator, as uint8 images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.images import to_uint8

RANGE = -1.0, 1.0  # Black and white in every recipe.


def inputs_for(latents: NDArray[Any], labels: NDArray[Any] | None) -> Any:
    latents = latents.astype(np.float32)
    return latents if labels is None else [latents, labels.astype(np.int32)]


def fitting(shape: Sequence[int | None], most: int) -> int:
    """How many images to take at once: `most`, or fewer to stay within 2 megapixels."""
    return int(np.clip(2**21 // ((shape[0] or 1) * (shape[1] or 1)), 1, most))


def generate(
    generator: Any,
    latents: NDArray[Any],
    labels: NDArray[Any] | None,
    value_range: tuple[float, float] = RANGE,
) -> Iterator[NDArray[np.uint8]]:
    """Yields batches. All have one size, so that a sample does not depend on the count."""
    size = fitting(generator.outputs[0].shape[1:], 64)
    for start in range(0, len(latents), size):
        rows = np.arange(start, start + size).clip(max=len(latents) - 1)
        inputs = inputs_for(latents[rows], None if labels is None else labels[rows])
        yield to_uint8(generator(inputs, training=False), value_range)[: len(latents) - start]


class Samples:
    """Samples for latents of seed 0, made when they are sliced.

    A conditional generator draws from the data's `labels`.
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
        labels = None if self._labels is None else self._labels[part]
        return np.concatenate(list(generate(self._generator, self._latents[part], labels)))


def typical(generator: Any, count: int, labels: NDArray[Any] | None) -> NDArray[np.uint8]:
    return Samples(generator, count, labels)[:]
