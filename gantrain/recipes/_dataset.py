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
from gantrain.data._named import is_named
from gantrain.data._rows import Rows
from gantrain.recipes._recipe import Recipe, options_of

DEFAULT_SIZE = 64
FOUND = "data", "size", "held_out", "classes", "fingerprint"  # What `prepare` sets for any recipe.
_OWN_SIZE = 128  # Larger images get the default size, unless one is asked for.
_CHANGES = "other rules for dataset.json, shards, links, run folders, damaged EXIF and huge files"
log = logging.getLogger("gantrain")


class Dataset(NamedTuple):
    images: NDArray[np.uint8]  # Perhaps mapped from disk.
    labels: NDArray[np.int64] | None
    rows: NDArray[np.int64]  # Those that training uses.
    spare: NDArray[np.int64]  # Those that are held out.
    split: NDArray[np.uint8] | None  # The data's own test images, which serve if none are.

    def held_out(self, most: int) -> NDArray[np.uint8]:
        """Images that training never sees. There may be none."""
        if self.split is None or len(self.spare):
            return self.images[self.spare[:most]]
        return self.split[:most]

    def some(self, count: int) -> NDArray[np.int64]:
        """Training rows, at most `count`, the same each time."""
        return np.sort(np.random.RandomState(0).permutation(self.rows)[:count])

    def shuffled(self, seed: int) -> Rows:
        """All training images."""
        return Rows(self.images, np.random.RandomState(seed).permutation(self.rows))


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
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "`data`"
    loaded, fingerprint = _as_trained_on(recipe, name, int(min(sides.high, _OWN_SIZE)))
    if isinstance(source, str | os.PathLike) and not is_named(source):
        source = str(Path(source).expanduser().absolute())
    for skipped in loaded.skipped:
        log.warning("skipped %s: %s", *skipped)
    images, labels = loaded.images, loaded.labels
    count, height, width, _ = images.shape
    if not sides.low <= min(height, width) <= max(height, width) <= sides.high:
        raise ValueError(
            f"the images in {name} are {height}x{width}; give a `size` from {sides.low} to "
            f"{sides.high}"
        )
    if recipe.conditional and labels is None:
        raise ValueError(
            f"`conditional` needs labels, and {name} has none; in a folder, put every image in "
            "a sub-folder for its class, or list them in a dataset.json"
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
    return Dataset(images, labels, rows, spare, loaded.held_out), recipe


def _as_trained_on(recipe: Recipe, name: str, max_side: int) -> tuple[data.ImageSet, str]:
    """Returns the data and its fingerprint, if it is what the recipe's fingerprint stands for.

    A fingerprint starts with the rules that the data is read by: "2:" for today's and "1:" for
    the first release's. That release's own fingerprints have no prefix, and may fit either.
    """
    stored, is_path = recipe.fingerprint, isinstance(recipe.data, str | os.PathLike)
    is_old = stored is not None and ":" not in str(stored)
    choices = [2, 1] if is_old else [1] if str(stored).startswith("1:") else [2]
    for rules in choices:
        try:
            if not is_path:
                loaded = _in_memory(recipe.data, recipe.size)
            elif rules == 1:
                size = recipe.size and (recipe.size[0], recipe.size[1])
                loaded = load_fitting(name, size, None, sys.stderr.isatty(), first_rules=True)
            else:
                loaded = load(name, recipe.size, max_side)
        except ValueError:
            if rules == choices[-1]:
                raise
            continue
        fingerprint = f"{rules}:{_fingerprint(loaded)}"
        if stored in (None, _first_fingerprint(loaded) if is_old else fingerprint):
            if rules == 1 and is_path:
                log.warning("reading %s as when this run began; a new run has %s", name, _CHANGES)
            return loaded, fingerprint
    hint = ""
    if 1 in choices and not is_path:
        hint = f"; if it is from `load`, which now has {_CHANGES}, give the path instead"
    elif is_old and _holds_runs(name):
        hint = "; if another run's pictures were among them, move this run out of that folder"
    raise ValueError(
        f"`data` {name if is_path else 'in memory'} does not hold the images and labels that this "
        f"run was trained on{hint}"
    )


def _holds_runs(name: str) -> bool:
    return not is_named(name) and any(Path(name).expanduser().rglob("gantrain.json"))


def _in_memory(given: Any, size: list[int] | None) -> data.ImageSet:
    loaded = given if isinstance(given, data.ImageSet) else data.ImageSet(given, None, (), (), None)
    shape = getattr(loaded.images, "shape", ())
    if not is_images(shape) or loaded.images.dtype != np.uint8 or size not in (None, [*shape[1:3]]):
        raise ValueError(
            "`data` must be a name, a path, an ImageSet, or uint8 images [n, height, width, 1 or "
            f"3] that have the `size` already, not {type(given).__name__} {list(shape)}"
        )
    return loaded


def _fingerprint(loaded: data.ImageSet) -> str:
    """A digest of every image, label and test image."""
    digest = hashlib.sha256()
    for images in loaded.images, loaded.held_out:
        digest.update(str(None if images is None else tuple(images.shape)).encode())
        for image in () if images is None else images:
            digest.update(np.ascontiguousarray(image).data)
    digest.update(b"" if loaded.labels is None else np.asarray(loaded.labels, "<i8").tobytes())
    return digest.hexdigest()[:16]


def _first_fingerprint(loaded: data.ImageSet) -> str:
    """As the first release took it: of the shape, the labels and up to 1,000 images."""
    images, labels = loaded.images, loaded.labels
    digest = hashlib.sha256(str(images.shape).encode())
    for image in images[:: -(-len(images) // 1000)]:
        digest.update(image.tobytes())
    digest.update(b"" if labels is None else labels.tobytes())
    return digest.hexdigest()[:16]
