"""Image files, decoded on all cores into the cache."""

import errno
import hashlib
import io
import itertools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gantrain._base.files import digest
from gantrain.data._cache import Notes, cached, check_room
from gantrain.data._decoding import Frame, frames, pillow_settings
from gantrain.data._image_set import (
    ImageSet,
    Loaded,
    NeedsSizeError,
    Options,
    Pixels,
    RefusalError,
    Size,
    hashes,
    identified,
    reason,
)
from gantrain.data._labels import label_files
from gantrain.data._listing import File, open_file
from gantrain.data._pixels import check_alpha, render
from gantrain.data._scale import BYTES, Measured, Range, find_ranges, kind, measure
from gantrain.data._splits import find_split

_BATCH_BYTES = 500_000_000  # For the files that are decoded together. A larger one goes alone.
_BATCH_FILES = 256
_PIECE_BYTES = 2**22


class Picture(NamedTuple):
    """An image file that has not been decoded yet."""

    file: File
    checksum: bytes
    frames: int  # How many are loaded.
    memory: float  # About what decoding them takes, in bytes.
    is_8_bit: bool


def from_files(source: Path, files: list[File], options: Options) -> Loaded:
    """Returns the images among `files`, which are those of the folder or zip `source`."""
    if not files:
        raise ValueError(f"{source} holds no images: it has no files, hidden ones aside")
    pictures, skipped = {}, {}
    with pillow_settings():
        for file in files:
            try:
                pictures[file.name] = _inspect(file, options)
            except Exception as error:
                skipped[file.name] = _why_skipped(error, source, file, options)
        train, held_out, unused = find_split(source, list(pictures), list(skipped), options)
        _require_images(source, train, held_out, skipped)
        used = [pictures[name] for name in train + held_out]
        content = digest([(each.file.name, each.checksum) for each in used])
        write = partial(_write, source, used, options)
        images, notes = cached(str(source.resolve()), content, options, write)
    skipped |= notes["failed"]
    train, held_out = ([x for x in part if x not in skipped] for part in (train, held_out))
    _require_images(source, train, held_out, skipped)
    options.check_sides(f"{train[0]} in {source}", *images.shape[1:3])
    rows = [(name, frame) for name in train + held_out for frame in range(pictures[name].frames)]
    count = sum(pictures[name].frames for name in train)
    others = [file for file in files if file.name not in pictures]
    labels, classes, tables = label_files(source, [x for x, _ in rows[:count]], others, options)
    reasons = sorted((skipped | tables | unused).items(), key=lambda item: item[0].casefold())
    left_out = tuple((name, why) for name, why in reasons if why)
    data = ImageSet(images[:count], labels, classes, left_out, images[count:] if held_out else None)
    return identified(data, hashes(pictures[name].checksum + i.to_bytes(8) for name, i in rows))


def read_picture(path: Path, size: Size, **keywords: Any) -> Pixels:
    """Returns the first frame of one file, as `load` would with `value_range` and `bands`."""
    options, out = Options(size, None, frames="first", **keywords), io.BytesIO()
    with pillow_settings():
        try:
            picture = _inspect(File(path.name, partial(open_file, path)), options)
            if failed := _write(path.parent, [picture], options, out)["failed"]:
                raise ValueError(failed[path.name])
        except Exception as error:  # Decoders raise all kinds on a damaged file.
            raise ValueError(f"cannot read the picture {path}: {reason(error)}") from error
    return np.frombuffer(out.getvalue(), np.uint8).reshape(*size, -1)


def _require_images(
    source: Path, train: list[str], held_out: list[str], skipped: dict[str, str]
) -> None:
    if not train:
        name, why = next(iter(skipped.items()))
        raise ValueError(
            f"{source} holds no readable {'training ' if held_out else ''}images: "
            f"{len(skipped)} skipped, starting with {name} ({why})"
        )


def _inspect(file: File, options: Options) -> Picture:
    with file.open() as stream:
        most = 1 if options.frames == "first" else None
        found = itertools.islice(frames(stream, options.size), most)
        memory, are_8_bit = zip(*((x.memory, x.is_8_bit) for x in found), strict=True)
        if len(memory) > 1 and not options.frames:
            raise RefusalError(
                f"it is a stack or animation of {len(memory)} frames; set `frames` to all, which "
                "makes each an image, or to first"
            )
        return Picture(file, _checksum(stream), len(memory), sum(memory), all(are_8_bit))


def _checksum(stream: Any) -> bytes:
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").digest()


def _why_skipped(error: Exception, source: Path, file: File, options: Options) -> str:
    """Decoders raise all kinds on a damaged file. What is not damage stops the whole load."""
    if isinstance(error, MemoryError):
        error.add_note(file.name)
        raise error
    # A passing fault of the machine must not leave a gap in the cache.
    is_passing = getattr(error, "errno", 0) in (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOSPC)
    if is_passing or (isinstance(error, RefusalError) and not options.lenient):
        raise ValueError(f"{file.name} in {source}: {reason(error)}") from error
    return reason(error)


def _write(source: Path, pictures: list[Picture], options: Options, out: IO[bytes]) -> Notes:
    failed: dict[str, str] = {}
    each_frame = partial(_each_frame, source, options, failed)
    # Files of over 8 bits are decoded twice, since the values of all decide the scale of each.
    deep = [each for each in pictures if not each.is_8_bit and not options.lenient]
    measured = [found for _, found in each_frame(deep, partial(_measure, options)) if found]
    ranges = find_ranges(str(source), measured, options)
    names: list[str] = []
    total, doubts, size, channels = sum(each.frames for each in pictures), {}, (0, 0), 0
    sound = [each for each in pictures if each.file.name not in failed]
    with options.bar(total) as bar:
        for name, result in each_frame(sound, partial(_render, ranges, options)):
            bar.update()
            if not result:  # Any earlier frames of that file go too.
                while names[-1:] == [name]:
                    names.pop()
                out.truncate(out.seek(len(names) * math.prod(size) * channels))
                continue
            (height, width, own_channels), doubt = result[0].shape, result[1]
            if not names:
                size, channels = (height, width), 0
                options.check_sides(f"{name} in {source}", height, width)
            if (height, width) != size:
                raise NeedsSizeError(
                    f"the images in {source} differ in size: {names[0]} is {size[0]}x{size[1]} "
                    f"and {name} is {height}x{width}; give a size, such as 64"
                )
            if own_channels > channels:  # At the first image, and at the first in colour.
                channels = own_channels
                needed = total * height * width * channels - out.tell()
                check_room(str(source), needed, options.cache_dir)
                _grey_to_colour(out)
            out.write(np.ascontiguousarray(np.broadcast_to(result[0], (*size, channels))).data)
            names.append(name)
            if doubt:
                doubts[name] = doubt
            del result  # Otherwise it would stay in memory while the next is decoded.
    check_alpha(str(source), doubts, len(set(names)), options)
    return {"shape": (len(names), *size, channels), "failed": failed}


def _measure(options: Options, frame: Frame) -> Measured | None:
    if frame.is_8_bit:
        return None
    decoded = frame.decode()
    return measure(decoded.values[np.newaxis], options, decoded.may_have_alpha)


def _render(ranges: dict[str, Range], options: Options, frame: Frame) -> tuple[Pixels, str | None]:
    if frame.is_8_bit:  # Beside deeper files, `value_range` is meant for those.
        return render(frame.decode, BYTES if ranges else options.value_range or BYTES, options)
    if options.lenient and (own := _measure(options, frame)):  # Releases scaled each by itself.
        ranges = find_ranges("the file", [own], options) | {"16-bit": (0, 65535)}
    return render(frame.decode, ranges[kind(frame.dtype)], options)


def _each_frame(
    source: Path,
    options: Options,
    failed: dict[str, str],
    pictures: list[Picture],
    work: Callable[[Frame], Any],
) -> Iterator[tuple[str, Any]]:
    """Yields a file's name and `work(frame)`, in order. One that is `failed` ends with `None`."""

    def results(picture: Picture) -> Iterator[tuple[str, Any]]:
        file = picture.file
        try:
            with file.open() as stream:
                for frame in itertools.islice(frames(stream, options.size), picture.frames):
                    yield file.name, work(frame)
                if _checksum(stream) != picture.checksum:
                    raise OSError(errno.ESTALE, "it changed while it was being read; try again")
        except Exception as error:
            failed[file.name] = _why_skipped(error, source, file, options)
            yield file.name, None

    with ThreadPoolExecutor(cores(), "gantrain-load") as pool:
        for batch in _batches(pictures, 10 * math.prod(options.size or (0,))):
            if len(batch) == 1:  # Frame by frame, since a stack may not fit in memory.
                yield from results(batch[0])
            else:
                yield from itertools.chain.from_iterable(pool.map(list, map(results, batch)))


def _batches(pictures: list[Picture], result_bytes: int) -> list[list[Picture]]:
    """The first picture often shows that the whole is to be refused, so it comes alone."""
    batches: list[list[Picture]] = []
    held = 0.0
    for picture in pictures:
        needed = picture.memory + picture.frames * result_bytes
        if len(batches) < 2 or held + needed > _BATCH_BYTES or len(batches[-1]) == _BATCH_FILES:
            batches.append([])
            held = 0
        batches[-1].append(picture)
        held += needed
    return batches


def cores() -> int:
    """Returns how many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _grey_to_colour(out: IO[bytes]) -> None:
    """Triples each byte in `out`, last first so that none is overwritten unread."""
    length = out.tell()
    for start in reversed(range(0, length, _PIECE_BYTES)):
        out.seek(start)
        grey = np.frombuffer(out.read(min(_PIECE_BYTES, length - start)), np.uint8)
        out.seek(start * 3)
        out.write(grey.repeat(3).tobytes())
    out.seek(0, os.SEEK_END)
