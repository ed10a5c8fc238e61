"""Image files, decoded on all cores into the cache."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from gantrain._base.checks import warn
from gantrain.data._cache import Notes, cached, check_room
from gantrain.data._decoding import Picture, bytes_to_decode, decode
from gantrain.data._image_set import ImageSet, NeedsSizeError, Options, naming_memory, reason
from gantrain.data._labels import labelled
from gantrain.data._listing import File, Listing
from gantrain.data._parallel import SHARED_BYTES, in_order
from gantrain.data._pillow_settings import pillow_settings
from gantrain.data._pixels import are_dark, warn_of_dark
from gantrain.data._splits import Split, find_split

_PIECE_BYTES = 2**22
_LONG_FILE_BYTES = 10**8  # Some formats are read whole, and copied, even for their header.


def from_files(source: Path, listing: Listing, options: Options) -> ImageSet:
    """Returns the images that `listing` found in `source`, a folder or a zip."""
    files = listing.files
    if not files:
        raise ValueError(f"{source} holds no images: it has no files, hidden ones aside")

    def still_skipped(notes: Notes) -> bool:
        # A file may have failed through a passing fault of the machine, so it gets another try.
        with pillow_settings:
            return all(
                _read(source, listing, options, files[i]) == why for i, why in notes["skipped"]
            )

    write = partial(_write, source, listing, options)
    images, notes = cached(
        str(source.resolve()),
        listing.stamps(),
        lambda: listing.again().stamps(),
        options,
        write,
        still_skipped,
    )
    skipped = dict(notes["skipped"])
    names = [file.name for i, file in enumerate(files) if i not in skipped]
    options.check_sides(f"{names[0]} in {source}", *images.shape[1:3])
    if notes["dark"]:
        warn_of_dark(str(source))
    if faults := notes["profile_faults"]:
        warn(
            f"{len(faults)} of the images in {source} keep their colours as stored, since their "
            f"colour profile is unusable, starting with {files[faults[0][0]].name}: {faults[0][1]}"
        )
    # The parts of a split share one entry, and so have the same size and channels.
    others = [(files[i], why) for i, why in skipped.items()]
    lost = [file.name for file, _ in others]
    split = Split() if options.first_rules else find_split(source, names, lost)
    labels, classes, unread = labelled(source, listing, names[split.train], others, options)
    held_out = images[split.held_out] if split.held_out else None
    return ImageSet(images[split.train], labels, classes, unread + split.unused, held_out)


def _write(source: Path, listing: Listing, options: Options, out: IO[bytes]) -> Notes:
    skipped: list[tuple[int, str]] = []
    faults: list[tuple[int, str]] = []
    peaks: list[int] = []
    count, first, height, width, channels = 0, "", 0, 0, 0
    read = partial(_read, source, listing, options)
    pictures = in_order(read, listing.files, partial(_bytes_to_read, listing, options))
    with pillow_settings, closing(pictures), options.bar(len(listing.files)) as bar:
        for index, file in enumerate(listing.files):
            picture = next(pictures)  # `zip` would hold on to the one before.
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
            if picture.profile_fault:
                faults.append((index, picture.profile_fault))
            count += 1
            del picture  # Otherwise it would still be in memory while the next is decoded.
    if not count:
        raise ValueError(
            f"{source} holds no readable images: {len(skipped)} skipped, "
            f"starting with {listing.files[0].name} ({skipped[0][1]})"
        )
    shape = count, height, width, channels
    return {"shape": shape, "skipped": skipped, "dark": are_dark(peaks), "profile_faults": faults}


def _bytes_to_read(listing: Listing, options: Options, file: File) -> int:
    if file.fault:
        return 0
    if file.length > _LONG_FILE_BYTES:
        return SHARED_BYTES
    try:
        with listing.open(file.place) as stream:
            return bytes_to_decode(stream, file.length, options)
    except ValueError:  # It is no image, as `_read` will say.
        return 2 * file.length
    except Exception:  # The fault may pass, and then nothing says how large the picture is.
        return SHARED_BYTES


def _read(source: Path, listing: Listing, options: Options, file: File) -> Picture | str:
    """Returns the picture in `file`, or why it has none."""
    if file.fault:
        return file.fault
    with naming_memory(f"{file.name} in {source}"):
        try:
            with listing.open(file.place) as stream:
                picture = decode(stream, file.length, options)
                while stream.read(2**16):  # A zip compares its checksum only at the end.
                    pass
                return picture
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
