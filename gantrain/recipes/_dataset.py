"""A run's images, parted into those that it trains on and those that it is scored against."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain import data
from gantrain._base.images import is_images
from gantrain.data._image_set import NeedsSizeError
from gantrain.data._load import load_fitting
from gantrain.data._named import NAMED
from gantrain.recipes._recipe import Recipe, options_of

DEFAULT_SIZE = 64
log = logging.getLogger("gantrain")


class Dataset(NamedTuple):
    images: NDArray[np.uint8]  # Perhaps mapped from disk.
    labels: NDArray[np.int64] | None
    rows: NDArray[np.int64]  # Those that training uses.
    held_out: NDArray[np.uint8] | None

    def some(self, count: int) -> NDArray[np.int64]:
        """Training rows, at most `count`, the same each time."""
        return np.sort(np.random.RandomState(0).permutation(self.rows)[:count])


def load(source: str, size: list[int] | None, max_side: int | None = None) -> data.ImageSet:
    """As `data.load`, but images that have no one size that fits get the default size."""
    progress = sys.stderr.isatty()
    if size:
        return data.load(source, size=(size[0], size[1]), progress=progress)
    with contextlib.suppress(NeedsSizeError):
        return load_fitting(source, None, None, progress, max_side)
    log.warning("scaling the images to %dx%d; `size` chooses another size", *[DEFAULT_SIZE] * 2)
    return data.load(source, size=DEFAULT_SIZE, progress=progress)


def prepare(recipe: Recipe) -> tuple[Dataset, Recipe]:
    """Loads the data, and makes the choices that depend on it."""
    source, sides = recipe.data, options_of(type(recipe))["size"]
    if isinstance(source, str | os.PathLike):
        loaded = load(name := os.fspath(source), recipe.size, int(sides.high))
        source = source if source in NAMED else str(Path(source).expanduser().absolute())
    else:
        name, loaded = "`data`", _in_memory(source, recipe.size)
    for skipped in loaded.skipped:
        log.warning("skipped %s: %s", *skipped)
    images, labels = loaded.images, loaded.labels
    fingerprint = _fingerprint(images, labels)
    if recipe.fingerprint not in (None, fingerprint):
        raise ValueError(f"`data` {name} does not hold the images that this run was trained on")
    count, height, width, _ = images.shape
    if not sides.low <= min(height, width) <= max(height, width) <= sides.high:
        raise ValueError(
            f"the images in {name} are {height}x{width}; give a `size` from {sides.low} to "
            f"{sides.high}"
        )
    if recipe.conditional and labels is None:
        raise ValueError(
            f"`conditional` needs labels, and {name} has none; in a folder, put every image in "
            "a sub-folder for its class"
        )
    held_out = recipe.held_out
    if held_out is None:
        held_out = min(count // 10, 2000) if loaded.held_out is None and count >= 200 else 0
    if held_out >= count:
        raise ValueError(f"`held_out` {held_out} leaves none of the {count} images to train on")
    spare, rows = map(np.sort, np.split(np.random.RandomState(0).permutation(count), [held_out]))
    recipe = dataclasses.replace(
        recipe.fitted(images.shape[1:], len(rows)),
        data=source,
        size=[height, width],
        held_out=held_out,
        classes=list(loaded.classes),
        fingerprint=fingerprint,
    )
    return Dataset(images, labels, rows, images[spare] if held_out else loaded.held_out), recipe


def _in_memory(given: Any, size: list[int] | None) -> data.ImageSet:
    loaded = given if isinstance(given, data.ImageSet) else data.ImageSet(given, None, (), (), None)
    shape = getattr(loaded.images, "shape", ())
    if not is_images(shape) or loaded.images.dtype != np.uint8 or size not in (None, [*shape[1:3]]):
        raise ValueError(
            "`data` must be a name, a path, an ImageSet, or uint8 images [n, height, width, 1 or "
            f"3] that have the `size` already, not {type(given).__name__} {list(shape)}"
        )
    return loaded


def _fingerprint(images: NDArray[np.uint8], labels: NDArray[np.int64] | None) -> str:
    """Of the shape, the labels and up to 1,000 images, so that it is quick for any data set."""
    digest = hashlib.sha256(str(images.shape).encode())
    for image in images[:: -(-len(images) // 1000)]:
        digest.update(image.tobytes())
    digest.update(b"" if labels is None else labels.tobytes())
    return digest.hexdigest()[:16]
