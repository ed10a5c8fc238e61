"""Image files, decoded one at a time into the cache."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from gantrain.data._cache import Notes, cached, check_room
from gantrain.data._image_set import ImageSet, NeedsSizeError, Options, Pixels, reason
from gantrain.data._listing import Listing, wrapper_length
from gantrain.data._pixels import decode


def from_files(source: Path, listing: Listing, options: Options) -> ImageSet:
    """Returns the images that `listing` found in `source`, a folder or a zip."""
    if not listing.files:
        raise ValueError(f"{source} holds no images: it has no files, hidden ones aside")
    stamps = ((file.name, file.stamp, file.fault) for file in listing.files)
    write = partial(_write, source, listing, options)
    images, notes = cached(str(source.resolve()), stamps, options, write)
    skipped = dict(notes["skipped"])
    names = [file.name for file in listing.files]
    labels, classes = _classes([name for i, name in enumerate(names) if i not in skipped])
    reasons = tuple((names[i], why) for i, why in skipped.items())
    return ImageSet(images, labels, classes, reasons, None)


def _write(source: Path, listing: Listing, options: Options, out: IO[bytes]) -> Notes:
    skipped: list[tuple[int, str]] = []
    count, first, height, width, channels = 0, "", 0, 0, 0
    with options.bar(len(listing.files)) as bar:
        for name, pixels in _decoded(listing, options, skipped):
            if not count:
                first, (height, width, _) = name, pixels.shape
                options.check_sides(f"{name} in {source}", height, width)
            if pixels.shape[:2] != (height, width):
                raise NeedsSizeError(
                    f"the images in {source} differ in size: {first} is {height}x{width} and "
                    f"{name} is {pixels.shape[0]}x{pixels.shape[1]}; give a size, such as 64"
                )
            if pixels.shape[2] > channels:  # At the first image, and at the first in colour.
                channels = pixels.shape[2]
                check_room(str(source), len(listing.files) * pixels.size - out.tell(), options)
                _grey_to_colour(out, count, height * width)
            out.write(np.broadcast_to(pixels, (height, width, channels)).tobytes())
            count += 1
            bar.update()
    if not count:
        raise ValueError(
            f"{source} holds no readable images: {len(skipped)} skipped, "
            f"starting with {listing.files[0].name} ({skipped[0][1]})"
        )
    return {"shape": (count, height, width, channels), "skipped": skipped}


def _decoded(
    listing: Listing, options: Options, skipped: list[tuple[int, str]]
) -> Iterator[tuple[str, Pixels]]:
    """Yields each image with its name. The index and fault of other files go to `skipped`."""
    for index, file in enumerate(listing.files):
        if file.fault:
            skipped.append((index, file.fault))
            continue
        try:
            with listing.open(file.place) as stream:
                pixels = decode(stream, options.size)
        except MemoryError:
            raise  # No fault of the file's, so the cache must not remember it as one.
        except Exception as error:  # Decoders raise all kinds on a damaged file.
            skipped.append((index, reason(error)))
        else:
            yield file.name, pixels


def _grey_to_colour(out: IO[bytes], count: int, length: int) -> None:
    """Triples the `count` grey images in `out`, last first so that none is overwritten unread."""
    for index in reversed(range(count)):
        out.seek(index * length)
        grey = np.frombuffer(out.read(length), np.uint8)
        out.seek(index * length * 3)
        out.write(grey.repeat(3).tobytes())
    out.seek(0, os.SEEK_END)


def _classes(names: list[str]) -> tuple[NDArray[np.int64] | None, tuple[str, ...]]:
    """Labels images by the first folder that tells them apart, if each is in one."""
    start = wrapper_length(names)
    if not all("/" in name[start:] for name in names):
        return None, ()
    indices: dict[str, int] = {}
    labels = [indices.setdefault(name[start:].split("/")[0], len(indices)) for name in names]
    return np.array(labels, np.int64), tuple(indices)
