"""Which pictures a run holds out of training, and its record of those that it has seen.

A picture is held out if the hash of its source lies in the lowest tenth of the hash range. That is
a random sample, which adding other pictures does not change. A run stores the rows that it chose.

Below, `ids` has a row for each image, with test images last. Its columns are the picture's hashes:
of its source bytes, of its pixels and, with `mirror`, of its flipped pixels. The first survives a
change of decoder, and the second a change of file format.
"""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain._base.files import atomic_write

RECORD = "seen_digests.npz"
_FEWEST_IMAGES, _MOST_HELD_OUT = 200, 2000  # For the default split.
Hashes = NDArray[np.uint64]
Indices = NDArray[np.int64]


class Seen(NamedTuple):
    """Hashes of the pictures that a run and its chain of warm starts trained on or held out."""

    trained: Hashes = np.zeros(0, np.uint64)
    held_out: Hashes = np.zeros(0, np.uint64)
    complete: bool = True  # False if an earlier run trained on pictures that are not listed.

    def after(self, trained: Hashes, held_out: Hashes) -> "Seen":
        """Returns this record plus the pictures that one more run trained on and held out."""
        trained = np.union1d(self.trained, trained)
        held_out = np.setdiff1d(np.union1d(self.held_out, held_out), trained)
        return Seen(trained, held_out, self.complete)

    def write(self, logdir: Path) -> None:
        with atomic_write(logdir / RECORD) as partial:
            np.savez(partial, **self._asdict())

    @staticmethod
    def read(logdir: Path) -> "Seen":
        try:
            with (logdir / RECORD).open("rb") as file, np.load(file) as npz:
                return Seen(npz["trained"], npz["held_out"], bool(npz["complete"]))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{logdir / RECORD} is damaged; remove it") from error


def choose(
    ids: Hashes, labels: Indices | None, count: int | None, earlier: Seen
) -> tuple[Indices, int]:
    """Returns the rows to hold out, and the number of distinct pictures among them.

    Copies of a picture are held out together. Pictures that an `earlier` run held out are chosen
    first, and any that it may have trained on are never chosen. Each class keeps a training
    picture.

    Args:
        ids: The hashes of the images, without test images.
        labels: Their classes, if they have any.
        count: How many pictures to hold out, or None for the default share.
        earlier: The record of the runs that this one was warm-started from.
    """
    _, picture = np.unique(_pixel_keys(ids), return_inverse=True)
    rank = np.full(picture.max() + 1, np.iinfo(np.uint64).max)
    np.minimum.at(rank, picture, ids[:, 0])
    was_held = np.bincount(picture, _among(ids, earlier.held_out)) > 0
    free = np.bincount(picture, _among(ids, earlier.trained)) == 0
    free &= was_held | earlier.complete
    order = np.lexsort([rank, ~was_held, ~free])

    classes = np.zeros(len(ids), np.int64) if labels is None else labels
    last_of_class = np.zeros(classes.max() + 1, np.int64) - 1
    np.maximum.at(last_of_class, classes, np.argsort(order)[picture])
    free[order[last_of_class[last_of_class >= 0]]] = False
    order = order[free[order]]

    if count is None:
        in_tenth = (rank[order] < 2**64 // 10) & (len(ids) >= _FEWEST_IMAGES)
        count = min(int(np.sum(in_tenth | was_held[order])), _MOST_HELD_OUT)
        count = max(count, int(np.sum(was_held[order])))
    if count > len(order):
        raise ValueError(
            f"`held_out` can be at most {len(order)} for these {len(ids)} images, not {count}: "
            "each class needs a picture to train on, copies count once, and no picture is held "
            "out that a `warm_start` run may have trained on"
        )
    return np.flatnonzero(np.isin(picture, order[:count])), count


def unfit_to_score(ids: Hashes, aside: Indices, images: int, earlier: Seen) -> Indices:
    """Returns the held-out (`aside`) and test rows not to score: trained on, or duplicates."""
    trained = np.union1d(earlier.trained, np.delete(ids[:images], aside, 0))
    _, firsts = np.unique(_pixel_keys(ids[aside]), return_index=True)
    rows = np.concatenate([aside, np.arange(images, len(ids))])
    return np.union1d(rows[_among(ids[rows], trained)], np.delete(aside, firsts))


def to_settings(aside: Indices, unscored: Indices) -> dict[str, str]:
    """Returns the rows as strings, since a JSON list takes a line of `settings.json` per item."""
    return {"held_out": " ".join(map(str, aside)), "unscored": " ".join(map(str, unscored))}


def from_settings(split: Any) -> tuple[Indices, Indices]:
    aside, unscored = (np.array(split[x].split(), np.int64) for x in ("held_out", "unscored"))
    return aside, unscored


def _pixel_keys(ids: Hashes) -> Hashes:
    """Returns one hash per image, shared by its copies and, with `mirror`, by its mirror image."""
    keys: Hashes = ids[:, 1:].min(axis=1)
    return keys


def _among(ids: Hashes, hashes: Hashes) -> NDArray[np.bool_]:
    return np.asarray(np.isin(ids, hashes).any(axis=1))
