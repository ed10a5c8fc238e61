"""Samples of a trained generator, as uint8 images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.images import to_uint8


def inputs_for(latents: NDArray[Any], labels: NDArray[Any] | None) -> Any:
    latents = latents.astype(np.float32)
    return latents if labels is None else [latents, labels.astype(np.int32)]


def generate(
    generator: Any, latents: NDArray[Any], labels: NDArray[Any] | None
) -> Iterator[NDArray[np.uint8]]:
    """Yields batches. All have one size, so that a sample does not depend on the count."""
    for start in range(0, len(latents), 64):
        rows = np.arange(start, start + 64).clip(max=len(latents) - 1)
        inputs = inputs_for(latents[rows], None if labels is None else labels[rows])
        yield to_uint8(generator(inputs, training=False), (-1, 1))[: len(latents) - start]


def typical(generator: Any, count: int, labels: NDArray[Any] | None) -> NDArray[np.uint8]:
    """Samples for latents of seed 0. A conditional generator draws from the data's `labels`."""
    random = np.random.RandomState(0)
    latents = random.randn(count, *generator.inputs[0].shape[1:])
    conditional = len(generator.inputs) > 1
    chosen = random.choice(labels, count) if labels is not None and conditional else None
    return np.concatenate(list(generate(generator, latents, chosen)))
