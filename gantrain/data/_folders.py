"""Data sets of image files, which are decoded on several threads into the cache."""

import errno
import hashlib
import io
import math
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gantrain._base.files import digest
from gantrain.data import _image_set, _pixels
from gantrain.data._cache import Notes, cached
from gantrain.data._decoding import Frame, frames, pillow_settings
from gantrain.data._image_set import ImageSet, Loaded, Options, Pixels, RefusalError, reason
from gantrain.data._labels import check_tables, label_files
from gantrain.data._listing import File, find_split, open_file

_THREADS = min(os.cpu_count() or 1, 16)
_BATCH_FILES = 64  # The most decoded files that wait in memory to be written.
_LARGE_PIXELS = 2**24


class Picture(NamedTuple):
    """An image file that has not been decoded yet."""

    file: File
    checksum: bytes
    frames: int  # How many of its frames are loaded.
    is_large: bool  # Large files are decoded one at a time, to limit memory.
    is_8_bit: bool
    sides: tuple[int, int]


def from_files(source: str, files: list[File], options: Options) -> Loaded:
    """Loads the images among the `files` of a folder or zip. `source` is the cache key."""
    pictures, skipped = inspected(files, options)
    train, held_out, unused = find_split(list(pictures), list(skipped), options)
    require_images(train, skipped)
    images, notes = decoded(source, [pictures[name] for name in train + held_out], options)
    skipped |= notes["failed"]
    train, held_out = ([x for x in part if x not in skipped] for part in (train, held_out))
    require_images(train, skipped)
    options.check_sides(train[0], *images.shape[1:3])

    rows = [(name, frame) for name in train + held_out for frame in range(pictures[name].frames)]
    count = sum(pictures[name].frames for name in train)
    others = [file for file in files if file.name not in pictures]
    names = [name for name, _ in rows[:count]]
    if not (options.ignore_splits or options.lenient):
        check_tables(train, list(pictures), others)
    labels, classes, tables = label_files(names, others, options)
    reasons = sorted((skipped | tables | unused).items(), key=lambda item: item[0].casefold())
    left_out = tuple((name, why) for name, why in reasons if why)
    data = ImageSet(images[:count], labels, classes, left_out, images[count:] if held_out else None)
    ids = _image_set.hashes(pictures[name].checksum + frame.to_bytes(8) for name, frame in rows)
    return _image_set.identified(data, ids)._replace(deep_scale=notes["scale"])


def inspected(files: list[File], options: Options) -> tuple[dict[str, Picture], dict[str, str]]:
    """Returns two dicts by file name: the pictures, and the reason for skipping each other file."""
    pictures, skipped = {}, {}
    with pillow_settings():
        for file in files:
            try:
                pictures[file.name] = _inspect(file, options)
            except Exception as error:
                skipped[file.name] = _why_skipped(error, file, options)
    return pictures, skipped


def decoded(source: str, pictures: list[Picture], options: Options) -> tuple[Pixels, Notes]:
    """Returns the cached images and their notes. Files under the notes' `"failed"` are left out."""
    content = digest([(each.file.name, each.checksum) for each in pictures])
    with pillow_settings():
        return cached(source, content, options, partial(_write, pictures, options))


def read_picture(file: Path | File, size: tuple[int, int] | None, **keywords: Any) -> Pixels:
    """Decodes one image file as `load` would. It accepts `value_range`, `bands` and `frames`."""
    options, out = Options(size, Path(), **{"frames": "first", **keywords}), io.BytesIO()
    file = file if isinstance(file, File) else File(str(file), partial(open_file, file))
    with pillow_settings():
        try:
            if failed := (notes := _write([_inspect(file, options)], options, out))["failed"]:
                raise ValueError(failed[file.name])
        except Exception as error:  # Decoders raise many exception types on a damaged file.
            raise ValueError(f"cannot read the picture {file.name}: {reason(error)}") from error
    return np.frombuffer(out.getbuffer(), np.uint8).reshape(notes["shape"][1:])


def is_deep(path: Path) -> bool:
    """Whether a file is a readable picture of high bit depth, such as 16-bit or floating point."""
    with pillow_settings(), suppress(Exception), open_file(path) as stream:
        return not next(frames(stream, Options(None, Path()))).is_8_bit
    return False


def require_images(train: Collection[str], skipped: dict[str, str]) -> None:
    if not train:
        example = "".join(f", such as {name!r} ({why})" for name, why in list(skipped.items())[-1:])
        raise ValueError(f"it holds no images to train on; {len(skipped)} skipped{example}")


def _inspect(file: File, options: Options) -> Picture:
    """Reads a file's headers and takes its checksum."""
    stream: Any
    with file.open() as stream:
        wanted = 1 if options.frames == "first" else None
        found = list(islice(frames(stream, options), wanted))
        if not found:
            raise ValueError("it is damaged, or has only thumbnails, as a camera's raw file")
        if len(found) > 1 and not options.frames:
            raise RefusalError(
                f"it is a stack or animation of {len(found)} frames; set `frames` to all, which "
                "makes each an image, or to first"
            )
        stream.seek(0)
        checksum = hashlib.file_digest(stream, "sha256").digest()
    pixels = sum(max(frame.pixels, math.prod(options.size or ())) for frame in found)
    is_8_bit = all(frame.is_8_bit for frame in found)
    return Picture(file, checksum, len(found), pixels > _LARGE_PIXELS, is_8_bit, found[0].sides)


def _why_skipped(error: Exception, file: File, options: Options) -> str:
    """Returns why a file is skipped. Raises if the error should stop the whole load instead."""
    if isinstance(error, MemoryError):
        raise MemoryError(f"out of memory while reading {file.name}") from error
    # A transient I/O error must not be cached as a skipped file.
    is_passing = getattr(error, "errno", 0) in (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOSPC)
    if is_passing or (isinstance(error, RefusalError) and not options.lenient):
        raise ValueError(f"{file.name}: {reason(error)}") from error
    return reason(error)


def _write(pictures: list[Picture], options: Options, out: IO[bytes]) -> Notes:
    """Writes the pictures as uint8 images of one shape, and returns the notes for the cache."""
    failed: dict[str, str] = {}
    each_frame = partial(_each_frame, options, failed)
    # High-bit-depth files are decoded twice, since they share a scale found from all their values.
    # So are stacks, since no frame is written unless all of the stack's frames can be read.
    twice = [each for each in pictures if each.frames > 1 or not each.is_8_bit]
    measured = [found for _, found in each_frame(twice, partial(_measure, options)) if found]
    scale = _pixels.find_scale(measured, options) if measured and not options.lenient else None

    def write(channels: int, bar: Any) -> Notes | None:
        """Writes all images. Returns the notes, or `None` once an image needs more `channels`."""
        out.seek(0)
        count, first_name, size = 0, "", (0, 0)
        for name, pixels in each_frame(pictures, partial(_render, scale, options)):
            height, width, own_channels = pixels.shape
            if not count:
                first_name, size = name, (height, width)
                options.check_sides(name, *size)
            if (height, width) != size:
                raise _image_set.NeedsSizeError(
                    f"the images differ in size: {first_name} is {size[0]}x{size[1]} "
                    f"and {name} is {height}x{width}; give a size, such as 64"
                )
            if own_channels > channels:
                return None
            out.write(np.broadcast_to(pixels, (*size, channels)).tobytes())
            del pixels  # Otherwise it would stay in memory while the next is decoded.
            count += 1
            bar.update(count - bar.n)
        return {"shape": (count, *size, channels), "failed": failed, "scale": scale}

    with options.bar(sum(each.frames for each in pictures)) as bar:
        notes = write(1, bar) or write(3, bar)  # The images count as grey until one has colour.
    assert notes
    return notes


def _measure(options: Options, frame: Frame) -> _pixels.Measured | None:
    decoded = frame.decode()
    if frame.is_8_bit:
        return None
    bands = _pixels.picked_bands(decoded.values.shape[2], options, decoded.may_have_alpha)
    return _pixels.measure(decoded.values[np.newaxis], bands)


def _render(deep_scale: _pixels.Range | None, options: Options, frame: Frame) -> Pixels:
    """Returns a frame as uint8. `deep_scale` is black and white for high-bit-depth files."""
    if deep_scale:
        scale = _pixels.BYTES if frame.is_8_bit else deep_scale
    elif not frame.is_8_bit and (own := _measure(options, frame)):  # Lenient mode scales each file.
        scale = (0, 65535) if own[0].name == "uint16" else _pixels.find_scale([own], options)
    else:
        scale = options.value_range or _pixels.BYTES
    return _pixels.render(frame.decode, scale, options)


def _each_frame(
    options: Options, failed: dict[str, str], pictures: list[Picture], work: Callable[[Frame], Any]
) -> Iterator[tuple[str, Any]]:
    """Yields each file's name with `work(frame)`, in order. An unreadable file joins `failed`."""

    def results(picture: Picture) -> Iterator[tuple[str, Any]]:
        try:
            with picture.file.open() as stream:
                for frame in islice(frames(stream, options), picture.frames):
                    yield picture.file.name, work(frame)
        except Exception as error:
            failed[picture.file.name] = _why_skipped(error, picture.file, options)

    pictures = [each for each in pictures if each.file.name not in failed]
    with ThreadPoolExecutor(_THREADS, "gantrain-load") as pool:
        for start in range(0, len(pictures), _BATCH_FILES):
            batch = pictures[start : start + _BATCH_FILES]
            for are_large, group in groupby(batch, lambda each: each.is_large):
                lazy = map(results, group)  # Large files are read in this thread, frame by frame.
                yield from chain.from_iterable(lazy if are_large else pool.map(list, lazy))
