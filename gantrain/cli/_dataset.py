"""A run's images, parted into those that it trains on and those that it is scored against."""

import contextlib
import dataclasses
import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain import data
from gantrain.cli._console import say, start_tensorflow
from gantrain.cli._settings import LOSSES, Settings
from gantrain.data._image_set import NeedsSizeError
from gantrain.data._load import load_fitting
from gantrain.data._named import NAMED

DEFAULT_SIZE = 64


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
    if source in NAMED and source != "mnist":
        start_tensorflow()  # Keras may have to download them.
    progress = sys.stderr.isatty()
    if size:
        return data.load(source, size=(size[0], size[1]), progress=progress)
    with contextlib.suppress(NeedsSizeError):
        return load_fitting(source, None, None, progress, max_side)
    say(f"scaling the images to {DEFAULT_SIZE}x{DEFAULT_SIZE}; --size chooses another size")
    return data.load(source, size=DEFAULT_SIZE, progress=progress)


def prepare(settings: Settings) -> tuple[Dataset, Settings]:
    """Loads the data, and makes the choices that depend on it."""
    source = settings.data
    loaded = load(source, settings.size, max_side=128)
    for name, reason in loaded.skipped:
        say(f"skipped {name}: {reason}")
    images, labels = loaded.images, loaded.labels
    fingerprint = _fingerprint(images, labels)
    if settings.fingerprint not in (None, fingerprint):
        raise ValueError(f"--data {source} does not hold the images that this run was trained on")
    count, height, width, _ = images.shape
    if not 16 <= min(height, width) <= max(height, width) <= 128:
        raise ValueError(
            f"the images in {source} are {height}x{width}; give a --size from 16 to 128"
        )
    if settings.conditional and labels is None:
        raise ValueError(
            f"--conditional needs labels, and {source} has none; in a folder, put every image in "
            "a sub-folder for its class"
        )

    held_out = settings.held_out
    if held_out is None:
        held_out = min(count // 10, 2000) if loaded.held_out is None and count >= 200 else 0
    if held_out >= count:
        raise ValueError(f"--held-out {held_out} leaves none of the {count} images to train on")
    spare, rows = map(np.sort, np.split(np.random.RandomState(0).permutation(count), [held_out]))
    loss = LOSSES[settings.loss]
    growth = max(1, (height * width) ** 0.5 / 28) * max(1, settings.width / Settings.width)
    chosen = {
        # Adam moves every weight about as far, so larger networks need a lower rate.
        "learning_rate": round(loss.learning_rate / growth, 6),
        # R1 sums over pixels, so its weight grows with their number, as in StyleGAN2-ADA.
        "penalty": 10.0 if loss.gradient_penalty else round(2 * height * width / 28**2, 3),
        "augment": len(rows) < 5000,
    }
    settings = dataclasses.replace(
        settings,
        **{name: value for name, value in chosen.items() if getattr(settings, name) is None},  # type: ignore[arg-type]
        data=source if source in NAMED else str(Path(source).expanduser().absolute()),
        size=[height, width],
        held_out=held_out,
        classes=list(loaded.classes),
        fingerprint=fingerprint,
    )
    return Dataset(images, labels, rows, images[spare] if held_out else loaded.held_out), settings


def _fingerprint(images: NDArray[np.uint8], labels: NDArray[np.int64] | None) -> str:
    """Of the shape, the labels and up to 1,000 images, so that it is quick for any data set."""
    digest = hashlib.sha256(str(images.shape).encode())
    for image in images[:: -(-len(images) // 1000)]:
        digest.update(image.tobytes())
    digest.update(b"" if labels is None else labels.tobytes())
    return digest.hexdigest()[:16]
