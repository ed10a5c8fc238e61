"""`load_domains`: the inputs and targets of image-to-image translation, with their file names."""

import os
import posixpath
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gantrain.data._folders import Picture, decoded, inspected, require_images
from gantrain.data._image_set import Options, Rows, Skipped, hashes, reason
from gantrain.data._listing import File, find_split, listed, mark, wrapper_length
from gantrain.data._load import checked_options

_PART = "(?P<part>train(?:ing)?|val(?:id|idation)?|test)"
_SIDE = "(?:(?P<a>a|inputs?)|b|targets?)"
# As in trainA/, train_A/, train/A/, A/train/ and A/. What follows is the picture's own name.
_FOLDERS = [
    re.compile(f"{folders}/(?P<name>.*)", re.IGNORECASE)
    for folders in (f"{_PART}[/_ -]?{_SIDE}", f"{_SIDE}/{_PART}", f"(?P<part>){_SIDE}")
]
_NARROWEST = 1.8  # Least width / height of a side-by-side pair. A single photo has at most 16:9.

# Indexed as [side A or B][training or test]. In paired data, partners have the same dict key.
_Found = list[list[dict[str, Picture]]]


class Pictures(NamedTuple):
    """Images and the files that they came from.

    Attributes:
        images: uint8 `[n, height, width, 1 or 3]`, which are read from disk when they are indexed.
        names: Each file's path in the source.
        ids: uint64 `[n]`, a hash of each file's bytes.
    """

    images: Any
    names: tuple[str, ...]
    ids: NDArray[np.uint64]

    def take(self, rows: Any) -> "Pictures":
        """Returns the pictures with the given row numbers."""
        rows = np.asarray(rows, np.int64)
        return Pictures(Rows(self.images, rows), tuple(self.names[i] for i in rows), self.ids[rows])


class Domains(NamedTuple):
    """What `load_domains` returns. In paired data, an input and its target have the same row.

    Attributes:
        inputs: The `Pictures` to translate in training.
        targets: The `Pictures` that the translations should look like.
        test_inputs: The source's validation or test inputs, which may be empty.
        test_targets: The source's validation or test targets.
        skipped: A `(name, reason)` pair for each file that was not loaded.
        input_range: The stored values of black and white, if the inputs have over 8 bits.
    """

    inputs: Pictures
    targets: Pictures
    test_inputs: Pictures
    test_targets: Pictures
    skipped: Skipped = ()
    input_range: Sequence[float] | None = None


def load_domains(
    source: str | os.PathLike[str],
    layout: Literal["paired", "unpaired", "single"],
    *,
    size: int | tuple[int, int] = 128,
    reverse: bool = False,
    **options: Any,
) -> Domains:
    """Loads the two sides of a translation task. Each is grey or colour on its own.

    Args:
        source: A folder or a zip.
        layout: `"unpaired"` needs a folder for each side, as `trainA/` and `trainB/`, or `A/` and
            `B/`, with an optional `testA/` and `testB/`. `"paired"` needs such folders with equal
            file names, or files with A on the left and B on the right. With `"single"`, each
            picture is its own target.
        size: A side, or `(height, width)`. Each picture, or each half of one, is scaled to cover
            it and cropped to the centre.
        reverse: Whether B is the input, and A the target.
        **options: `cache_dir`, `progress`, `bands`, `frames="first"` and `value_range`, as for
            `load`. `value_range` applies only to a side that has files of over 8 bits.
    """
    if layout not in ("paired", "unpaired", "single") or options.get("frames") == "all":
        raise ValueError("`layout` must be paired, unpaired or single, and `frames` not all.")
    reading, path = checked_options(size=size, **options), Path(source).expanduser()
    with listed(path, reading) as files:
        try:
            return _load(str(path.resolve()), files, layout, reverse, reading)
        except ValueError as error:
            raise ValueError(f"{source}: {reason(error)}") from error


def has_two_domains(source: Any) -> bool:
    """Whether a source has folders like trainA/ and trainB/, which cannot be meant as classes."""
    path = Path(source).expanduser()
    if not (path.is_dir() or zipfile.is_zipfile(path)):
        return False
    with listed(path, checked_options()) as files:
        found = (re.search(r"(?:^|/)train[_ -]?([ab])/", file.name.lower()) for file in files)
        return len({match[1] for match in found if match}) == 2


def _load(source: str, files: list[File], layout: str, reverse: bool, options: Options) -> Domains:
    pictures, skipped = inspected(files, options)
    found = None if layout == "single" else _in_two_folders(pictures, skipped, layout == "paired")
    halves = [0, 1] if layout == "paired" and not found else [None, None]
    if layout == "unpaired" and not found:
        raise ValueError("unpaired pictures go in two folders, such as trainA/ and trainB/")
    found = found or _in_one_folder(pictures, skipped, layout, options)

    sides = []
    for side, (parts, half) in enumerate(zip(found, halves, strict=True)):
        require_images(parts[0], skipped)
        used = [picture for part in parts for picture in part.values()]
        scale = None if all(x.is_8_bit for x in used) else options.value_range
        key = source if layout == "single" else f"{source} ({layout}, {'AB'[side]})"
        images, notes = decoded(key, used, options._replace(half=half, value_range=scale))
        skipped |= notes["failed"]
        read = [x for x in used if x.file.name not in notes["failed"]]
        names = tuple(x.file.name for x in read)
        sides.append((Pictures(images, names, hashes(x.checksum for x in read)), notes["scale"]))

    chosen = []
    for parts, others, (whole, _) in zip(found, found[::-1], sides, strict=True):
        rows = {name: row for row, name in enumerate(whole.names)}
        for part, other in zip(parts, others, strict=True):
            partners = part if layout == "unpaired" else other
            keys = [
                k
                for k in part
                if skipped.keys().isdisjoint(x[k].file.name for x in (part, partners))
            ]
            chosen.append(whole.take([rows[part[key].file.name] for key in keys]))
    a, test_a, b, test_b = chosen
    require_images(a.names and b.names, skipped)
    in_order = (b, a, test_b, test_a) if reverse else (a, b, test_a, test_b)
    return Domains(*in_order, tuple(sorted(skipped.items())), sides[reverse][1])


def _in_two_folders(
    pictures: dict[str, Picture], skipped: dict[str, str], is_paired: bool
) -> _Found | None:
    start, unplaced = wrapper_length(list(pictures)), []
    sides: list[dict[Any, dict[str, Picture]]] = [{}, {}]
    for name, picture in pictures.items():
        if not (found := next(filter(None, (x.fullmatch(name[start:]) for x in _FOLDERS)), None)):
            unplaced.append(name)
            continue
        part = sides[not found["a"]].setdefault(mark(found["part"]) or "train", {})
        key = posixpath.splitext(found["name"])[0].casefold() if is_paired else name
        if key in part:
            raise ValueError(f"{part[key].file.name} and {name} have one stem, so rename one")
        part[key] = picture
    if not all(sides):
        return None
    skipped |= dict.fromkeys(unplaced, "unused, as it lies in neither side's folder")
    held_out, unused = ("valid", "test") if any("valid" in x for x in sides) else ("test", None)
    for picture in (x for side in sides for x in side.get(unused, {}).values()):
        skipped[posixpath.dirname(picture.file.name)] = "unused, as there are validation pictures"
    a, b = ([side.get("train", {}), side.get(held_out, {})] for side in sides)
    for part_a, part_b in zip(a, b, strict=True) if is_paired else ():
        _keep_pairs(part_a, part_b, skipped)
    return [a, b]


def _keep_pairs(a: dict[str, Picture], b: dict[str, Picture], skipped: dict[str, str]) -> None:
    """Keeps in `a` and `b` only the pictures with a partner of the same size, in the same order."""
    for key in sorted(a | b):
        first, second = a.pop(key, None), b.pop(key, None)
        if first and second and first.sides == second.sides:
            a[key], b[key] = first, second
        elif first and second:
            sizes = ("{}x{}".format(*picture.sides) for picture in (first, second))
            skipped[first.file.name] = "it is {1}, but {0} is {2}".format(second.file.name, *sizes)
        elif lone := first or second:
            skipped[lone.file.name] = "the other side has no picture of that name"


def _in_one_folder(
    pictures: dict[str, Picture], skipped: dict[str, str], layout: str, options: Options
) -> _Found:
    *parts, unused = find_split(list(pictures), list(skipped), options)
    skipped |= unused
    for name, picture in pictures.items():
        (height, width), (rows, columns) = picture.sides, options.size or (0, 0)
        if layout == "paired" and (width % 2 or width < _NARROWEST * height):
            skipped[name] = (
                f"{height}x{width} is not two pictures side by side; pairs of any shape can go in "
                "A/ and B/ under equal names"
            )
        if layout == "single" and (height < rows or width < columns):
            skipped[name] = (
                f"{height}x{width} is smaller than `size`, and would be a blurred target"
            )
    return [[{name: pictures[name] for name in part if name not in skipped} for part in parts]] * 2
