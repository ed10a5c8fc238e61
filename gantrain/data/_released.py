"""The data of a run whose fingerprint is of decoded pixels, as the first two releases took it.

Those releases chose a folder's images and labels by other rules. Each of their choices is one of
a few readings, and the run's fingerprint tells which.
"""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gantrain.data._image_set import ImageSet, Loaded, in_memory
from gantrain.data._listing import OUTPUTS, own_outputs
from gantrain.data._load import load_source

# The first release had no splits, tables or HEIC, and read gantrain's own pictures too.
_FIRST: dict[str, Any] = {
    "leave_out": lambda names: {x for x in names if x.lower().endswith((".heic", ".heif"))},
    "ignore_splits": True,
    "labels_from": "folders",
}
# The second knew fewer splits, went on without labels that it could not read, and hid whole
# folders beside a run once that run had begun.
_RUN = OUTPUTS["gantrain.json"] + "|(samples|recordings|damaged|projector)/.*"
_HIDDEN = partial(own_outputs, patterns=OUTPUTS | {"gantrain.json": _RUN})
_SECOND = [
    {"leave_out": hidden, "ignore_splits": ignore, "labels_from": labels}
    for hidden, ignore, labels in product((_HIDDEN, None), (False, True), (None, "none"))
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
    release, _, expected = fingerprint.rpartition(":")
    read = partial(load_source, size=size, progress=progress, lenient=True, frames="first")
    nearest, refusal = None, ""
    for reading in [*_SECOND, _FIRST] if release else [_FIRST, *_SECOND]:
        try:
            loaded = in_memory(source) if isinstance(source, ImageSet) else read(source, **reading)
        except ValueError as error:
            refusal = refusal or f" ({error})"
            continue
        loaded = loaded._replace(digest=loaded.digest.replace("3:", "released:"))
        if release == "released":
            if loaded.digest == fingerprint:
                return loaded, True
        elif _pixel_fingerprint(loaded.data, whole=bool(release)) == expected:
            return loaded, True
        elif not nearest and classes is not None and loaded.data.classes == tuple(classes):
            nearest = loaded
    problem = "does not hold the images and labels that this run was trained on"
    if isinstance(source, ImageSet):
        raise ValueError(f"`data` in memory {problem}; if it is from `load`, give the path instead")
    if not nearest:
        raise ValueError(f"`data` {source} {problem}{refusal}")
    return nearest, False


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
