"""Image files, decoded one at a time into the cache."""

import os
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from gantrain.data._cache import Notes, cached, check_room
from gantrain.data._decoding import Picture, decode
from gantrain.data._image_set import ImageSet, NeedsSizeError, Options, naming_memory, reason
from gantrain.data._labels import labelled
from gantrain.data._listing import File, Listing
from gantrain.data._pixels import are_dark, warn_of_dark

_PIECE_BYTES = 2**22


def from_files(source: Path, listing: Listing, options: Options) -> ImageSet:
    """Returns the images that `listing` found in `source`, a folder or a zip."""
    files = listing.files
    if not files:
        raise ValueError(f"{source} holds no images: it has no files, hidden ones aside")

    def still_skipped(notes: Notes) -> bool:
        # A file may have failed through a passing fault of the machine, so it gets another try.
        return all(_read(source, listing, files[i], options) == why for i, why in notes["skipped"])

    stamps = ((file.name, file.stamp, file.fault) for file in files)
    write = partial(_write, source, listing, options)
    images, notes = cached(str(source.resolve()), stamps, options, write, still_skipped)
    skipped = dict(notes["skipped"])
    names = [file.name for i, file in enumerate(files) if i not in skipped]
    options.check_sides(f"{names[0]} in {source}", *images.shape[1:3])
    if notes["dark"]:
        warn_of_dark(str(source))
    others = [(files[i], why) for i, why in skipped.items()]
    return ImageSet(images, *labelled(source, listing, names, others, options), None)


def _write(source: Path, listing: Listing, options: Options, out: IO[bytes]) -> Notes:
    skipped: list[tuple[int, str]] = []
    peaks: list[int] = []
    count, first, height, width, channels = 0, "", 0, 0, 0
    with options.bar(len(listing.files)) as bar:
        for index, file in enumerate(listing.files):
            picture = _read(source, listing, file, options)
            bar.update()
            if isinstance(picture, str):
                skipped.append((index, picture))
                continue
            if not count:
                first, (height, width, _) = file.name, picture.shape
                options.check_sides(f"{first} in {source}", height, width)
            if picture.shape[:2] != (height, width):
                raise NeedsSizeError(
                    f"the images in {source} differ in size: {first} is {height}x{width} and "
                    f"{file.name} is {picture.shape[0]}x{picture.shape[1]}; give a size, such as 64"
                )
            if picture.shape[2] > channels:  # At the first image, and at the first in colour.
                channels = picture.shape[2]
                needed = len(listing.files) * height * width * channels
                check_room(str(source), needed - out.tell(), options)
                _grey_to_colour(out)
            with naming_memory(f"{file.name} in {source}"):
                for strip in picture.strips():
                    out.write(np.broadcast_to(strip, (len(strip), width, channels)).tobytes())
                if picture.deep:
                    peaks.append(max(strip.max() for strip in picture.strips()))
            count += 1
            del picture  # Otherwise it would still be in memory while the next is decoded.
    if not count:
        raise ValueError(
            f"{source} holds no readable images: {len(skipped)} skipped, "
            f"starting with {listing.files[0].name} ({skipped[0][1]})"
        )
    return {"shape": (count, height, width, channels), "skipped": skipped, "dark": are_dark(peaks)}


def _read(source: Path, listing: Listing, file: File, options: Options) -> Picture | str:
    """Returns the picture in `file`, or why it has none."""
    if file.fault:
        return file.fault
    with naming_memory(f"{file.name} in {source}"):
        try:
            with listing.open(file.place) as stream:
                return decode(stream, file.length, options)
        except MemoryError:
            raise  # No fault of the file's, so it is not skipped.
        except Exception as error:  # Decoders raise all kinds on a damaged file.
            return reason(error)


def _grey_to_colour(out: IO[bytes]) -> None:
    """Triples each byte in `out`, last first so that none is overwritten unread."""
    length = out.tell()
    for start in reversed(range(0, length, _PIECE_BYTES)):
        out.seek(start)
        grey = np.frombuffer(out.read(min(_PIECE_BYTES, length - start)), np.uint8)
        out.seek(start * 3)
        out.write(grey.repeat(3).tobytes())
    out.seek(0, os.SEEK_END)
