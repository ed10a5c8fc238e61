"""The data of a run whose fingerprint is of decoded pixels, as the first two releases took it.

Those releases chose a folder's images and labels by other rules. Each of their choices is one of
a few readings, and the run's fingerprint tells which.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gantrain.data._image_set import ImageSet, Loaded, in_memory
from gantrain.data._load import load_source

# A run's fingerprint names one of these by its index, so they keep their order.
_READINGS: list[dict[str, Any]] = [
    {"files_of_release": 1, "ignore_splits": True, "labels_from": "folders"},
    *(
        {"files_of_release": release, "ignore_splits": ignore_splits, "labels_from": labels_from}
        # The second release hid whole folders beside a run, but only once that run had begun.
        for release in (2, None)
        for ignore_splits in (False, True)
        for labels_from in (None, "none")
    ),
]


def load_as_released(
    source: str | os.PathLike[str] | ImageSet,
    size: Sequence[int] | None,
    classes: Sequence[str] | None,
    fingerprint: str,
    progress: bool = False,
) -> tuple[Loaded, bool]:
    """Returns the run's data, and whether it has the run's fingerprint.

    If no reading has, a decoder or a file has changed, and the first with the run's `classes` is
    returned. Its `digest` is of the source's bytes. Stored as the run's fingerprint, it comes back
    here, and must then match.
    """
    prefix, _, expected = fingerprint.rpartition(":")
    indices = list(range(len(_READINGS)))
    if prefix == "2":  # The first reading comes last: it fits only a zip with a run in it.
        indices = [*indices[1:], 0]
    if is_migrated := prefix.startswith("released:"):
        indices = [int(prefix.partition(":")[2])]
    nearest, refusal = None, None
    for index in indices[:1] if isinstance(source, ImageSet) else indices:
        try:
            loaded = _read(source, size, progress, index)
        except ValueError as error:
            refusal = refusal or error
            continue
        if loaded.digest == fingerprint:
            return loaded, True
        if not is_migrated and _pixel_fingerprint(loaded.data, whole=bool(prefix)) == expected:
            return loaded, True
        if not nearest and classes is not None and list(loaded.data.classes) == list(classes):
            nearest = loaded
    if nearest and not is_migrated and not isinstance(source, ImageSet):
        return nearest, False
    name = "in memory" if isinstance(source, ImageSet) else os.fspath(source)
    raise ValueError(
        f"`data` {name} does not hold the images and labels that this run was trained on"
        + ("; if it is from `load`, give the path instead" if isinstance(source, ImageSet) else "")
        + (f" ({refusal})" if refusal else "")
    )


def _read(source: Any, size: Sequence[int] | None, progress: bool, index: int) -> Loaded:
    if isinstance(source, ImageSet):
        loaded = in_memory(source)
    else:
        reading = {"lenient": True, "frames": "first", **_READINGS[index]}
        loaded = load_source(source, size=size, progress=progress, **reading)
    return loaded._replace(digest=f"released:{index}:{loaded.digest.partition(':')[2]}")


def _pixel_fingerprint(data: ImageSet, whole: bool) -> str:
    """The second release digested every image, and the first up to 1,000 training images."""
    sha = hashlib.sha256()
    for images in (data.images, data.held_out) if whole else (data.images,):
        sha.update(str(None if images is None else tuple(images.shape)).encode())
        if images is not None:
            for image in images if whole else images[:: -(-len(images) // 1000)]:
                sha.update(np.ascontiguousarray(image).data)
    sha.update(b"" if data.labels is None else np.asarray(data.labels, "<i8").tobytes())
    return sha.hexdigest()[:16]
