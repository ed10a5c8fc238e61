"""Loads a run's images, and splits them into a training set and a held-out set."""

import contextlib
import dataclasses
import functools
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain._base.images import is_images
from gantrain._store import migrations
from gantrain.data._image_set import (
    READING_OPTIONS,
    ImageSet,
    Loaded,
    NeedsSizeError,
    Rows,
    hashes,
    in_memory,
)
from gantrain.data._load import load_source
from gantrain.data._named import is_named
from gantrain.recipes import _settings, _split
from gantrain.recipes._recipe import OF_THE_DATA, options_of
from gantrain.recipes._split import Seen

DEFAULT_SIZE = 64
FOUND = "data", "size", "held_out", *OF_THE_DATA  # What `prepare` sets for any recipe.
_OWN_SIZE = 128  # The largest side that images keep by default. Larger ones get `DEFAULT_SIZE`.
log = logging.getLogger("gantrain")


class Dataset(NamedTuple):
    images: NDArray[np.uint8]  # May be a memory map.
    labels: NDArray[np.int64] | None
    rows: NDArray[np.int64]  # The indices of the training images.
    unseen: Any  # The images that are held out, or else the data's own test images.
    seen: Callable[[], Seen]  # Computes the run's `Seen` record, in a pass over all images.

    def held_out(self, most: int) -> Rows:
        """Returns a fixed random sample of at most `most` held-out images. It may be empty."""
        return Rows(self.unseen, fixed_sample(np.arange(len(self.unseen)), most))

    def some(self, count: int) -> NDArray[np.int64]:
        """Returns the indices of a fixed random sample of at most `count` training images."""
        return fixed_sample(self.rows, count)

    def shuffled(self, seed: int) -> Rows:
        """Returns all training images, with their labels, in an order that `seed` decides."""
        return Rows(self.images, np.random.RandomState(seed).permutation(self.rows), self.labels)


def fixed_sample(rows: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Returns a sorted random sample of at most `most` rows, the same on every call."""
    return np.sort(np.random.RandomState(0).permutation(rows)[:most])


def reading_options(settings: Any) -> dict[str, Any]:
    """Returns the keyword arguments for `data.load` that a recipe or parsed flags have set."""
    return {name: x for name in READING_OPTIONS if (x := getattr(settings, name)) is not None}


def load(source: str, size: list[int] | None, **options: Any) -> ImageSet:
    """Like `data.load`, but without a `size`, mixed or oversized images get `DEFAULT_SIZE`."""
    return _load(source, size, None, options).data


def _load(source: str, size: Any, max_side: int | None, options: dict[str, Any]) -> Loaded:
    read = functools.partial(load_source, source, progress=sys.stderr.isatty(), **options)
    if size:
        return read(size=size)
    with contextlib.suppress(NeedsSizeError):
        return read(max_side=max_side)
    log.warning("scaling the images to %dx%d; `size` chooses another size", *[DEFAULT_SIZE] * 2)
    return read(size=DEFAULT_SIZE)


def prepare(
    recipe: Any, logdir: Path | None = None, later: tuple[Path, ...] = ()
) -> tuple[Dataset, Any]:
    """Returns the data, and the recipe with the settings that depend on it. Stored values stay.

    Args:
        recipe: The settings.
        logdir: The run's folder, if the settings may be a stored run's.
        later: The runs already visited in a chain of warm starts, which guards against a cycle.
    """
    source, sides = recipe.data, options_of(type(recipe))["size"]
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "`data`"
    is_recent = recipe.fingerprint is None or recipe.fingerprint.startswith("3:")
    max_side = int(min(sides.high, _OWN_SIZE))
    loaded = _read(recipe, max_side) if is_recent else _read_as_released(recipe, logdir)
    is_by_pixels = is_recent and not isinstance(source, str | os.PathLike)
    by_pixels = functools.cache(lambda: loaded if is_by_pixels else in_memory(loaded.data))
    fingerprint = _fingerprint(recipe, loaded, by_pixels) if is_recent else loaded.digest
    if isinstance(source, str | os.PathLike) and not is_named(source):
        source = str(Path(source).expanduser().absolute())
    for skipped in loaded.data.skipped:
        log.warning("skipped %s: %s", *skipped)
    _, height, width, _ = loaded.data.images.shape
    if not sides.low <= min(height, width) <= max(height, width) <= sides.high:
        raise ValueError(
            f"the images in {name} are {height}x{width}; give a `size` from {sides.low} to "
            f"{sides.high}"
        )
    if recipe.conditional and loaded.data.labels is None:
        raise ValueError(
            f"`conditional` needs labels, and {name} has none; in a folder, put every image in "
            "a sub-folder for its class, or list them in a metadata.csv or dataset.json"
        )
    dataset, recipe = _parted(loaded, by_pixels, recipe, later)
    recipe = dataclasses.replace(
        recipe.fitted(dataset.images.shape[1:], len(dataset.rows)),
        data=source,
        size=[height, width],
        classes=list(loaded.data.classes),
        fingerprint=fingerprint,
    )
    return dataset, recipe


def _read(recipe: Any, max_side: int) -> Loaded:
    if isinstance(recipe.data, str | os.PathLike):
        return _load(os.fspath(recipe.data), recipe.size, max_side, reading_options(recipe))
    return in_memory(_image_set(recipe))


def _fingerprint(recipe: Any, loaded: Loaded, by_pixels: Callable[[], Loaded]) -> str:
    """Returns the run's fingerprint. Raises if it has one already, and the data does not match.

    A fingerprint has a digest of the source's bytes and one of the pixels, and either must match.
    So neither a new decoder nor a new file format for the same pixels counts as different data.
    """
    if recipe.fingerprint is None:
        return f"{loaded.digest} {by_pixels().digest}"
    digests = recipe.fingerprint.split()
    if loaded.digest not in digests and by_pixels().digest not in digests:
        raise _other_data(recipe)
    return str(recipe.fingerprint)


def _read_as_released(recipe: Any, logdir: Path | None) -> Loaded:
    """Loads the data of a run from an earlier release, whose fingerprint covered only pixels."""
    source = recipe.data if isinstance(recipe.data, str | os.PathLike) else _image_set(recipe)
    loaded, matches = migrations.load_as_released(
        source, recipe.size, recipe.classes, str(recipe.fingerprint), sys.stderr.isatty()
    )
    if matches:
        return loaded
    if logdir is None or is_named(recipe.data):
        raise _other_data(recipe)
    if not migrations.is_untouched(Path(recipe.data), settings := logdir / "settings.json"):
        hint = f'. If the files were only moved or copied, save their path as "data" in {settings}'
        raise _other_data(recipe, hint)
    log.warning(
        "%s decodes to other pixels than when this run began; none of its files is newer than the "
        "run, so a newer decoder is taken to be the cause",
        recipe.data,
    )
    return loaded


def _other_data(recipe: Any, hint: str = "") -> ValueError:
    name = recipe.data if isinstance(recipe.data, str | os.PathLike) else "in memory"
    return ValueError(
        f"`data` {name} does not hold the images and labels that this run was trained on; to "
        f"train on other data, give the run as `warm_start` in a new `logdir`{hint}"
    )


def _image_set(recipe: Any) -> ImageSet:
    given = recipe.data
    loaded = given if isinstance(given, ImageSet) else ImageSet(given, None, (), (), None)
    shape = getattr(loaded.images, "shape", ())
    is_sized = recipe.size in (None, [*shape[1:3]])
    if not is_images(shape) or loaded.images.dtype != np.uint8 or not is_sized:
        raise ValueError(
            "`data` must be a name, a path, an ImageSet, or uint8 images [n, height, width, 1 or "
            f"3] that have the `size` already, not {type(given).__name__} {list(shape)}"
        )
    if recipe.fingerprint is None and any(reading_options(recipe).values()):
        names = " and ".join(f"`{name}`" for name, x in reading_options(recipe).items() if x)
        raise ValueError(f"`data` is loaded already, so give {names} to `gantrain.data.load`")
    return loaded


def _parted(
    loaded: Loaded, by_pixels: Callable[[], Loaded], recipe: Any, later: tuple[Path, ...]
) -> tuple[Dataset, Any]:
    """Splits the images as the recipe says, or else chooses a split and puts it in the recipe."""
    images, labels, _, _, test = loaded.data
    count = len(images)
    ids = functools.cache(lambda: _identities(loaded, by_pixels(), recipe.mirror))
    earlier = functools.cache(lambda: _seen_before(recipe, later))
    if recipe.split is None:
        held_out = 0 if recipe.held_out is None and test is not None else recipe.held_out
        if recipe.fingerprint is None:
            aside, held_out = _split.choose(ids()[:count], labels, held_out, earlier())
        else:
            aside = migrations.held_out_rows(count, held_out or 0)
        if recipe.held_out is None and test is None and not earlier().complete:
            log.warning(
                "no new images are held out, since it is unknown which ones %s was trained on",
                recipe.warm_start,
            )
        split = _split.to_settings(aside, _split.unfit_to_score(ids(), aside, count, earlier()))
        recipe = dataclasses.replace(recipe, held_out=held_out, split=split)
    aside, unscored = _split.from_settings(recipe.split)
    rows = np.setdiff1d(np.arange(count), aside)
    unseen = Rows(images, np.setdiff1d(aside, unscored))
    if test is not None and not len(aside):
        unseen = Rows(test, np.setdiff1d(np.arange(len(test)), unscored - count))

    def seen() -> Seen:
        return earlier().after(ids()[rows], np.delete(ids(), rows, 0))  # With the test images.

    return Dataset(images, labels, rows, unseen, seen), recipe


def _identities(loaded: Loaded, by_pixels: Loaded, mirror: bool) -> NDArray[np.uint64]:
    """Returns the hashes that identify each image, which `_split` calls `ids`."""
    columns = [np.concatenate([x.ids, x.held_out_ids]) for x in (loaded, by_pixels)]
    if mirror:
        parts = [part for part in (loaded.data.images, loaded.data.held_out) if part is not None]
        columns.append(hashes(image[:, ::-1] for part in parts for image in part))
    return np.stack(columns, axis=1)


def _seen_before(recipe: Any, later: tuple[Path, ...]) -> Seen:
    """Returns the pictures that the `warm_start` run, and those before it, trained on or held out.

    An earlier release's run has no record, so its data is reloaded, from its path or this run's.
    """
    if not recipe.warm_start or Path(recipe.warm_start).is_file():
        return Seen()
    source = Path(recipe.warm_start)
    if (source / _split.RECORD).exists():
        return Seen.read(source)
    if source not in later and (source / "settings.json").exists():
        old = _settings.stored_basics(source)
        for data in old.data, recipe.data:
            with contextlib.suppress(ValueError, OSError):
                tried = dataclasses.replace(old, data=data)
                return prepare(tried, source, (*later, source))[0].seen()
    return Seen(complete=False)
