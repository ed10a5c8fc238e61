"""`load`: from the name or path of a data set to one array of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from gantrain._base.files import user_cache
from gantrain.data._arrays import file_arrays, from_arrays, idx_folder_arrays, npz_arrays
from gantrain.data._folders import from_files
from gantrain.data._image_set import MAX_PIXELS, ImageSet, Loaded, NeedsSizeError, Options, reason
from gantrain.data._labels import check_distinct
from gantrain.data._listing import list_folder, list_zip
from gantrain.data._named import NAMED, cifar_arrays, is_named


def load(
    source: str | os.PathLike[str],
    *,
    size: int | tuple[int, int] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = False,
    value_range: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    frames: str | None = None,
    labels_from: str | None = None,
    ignore_splits: bool = False,
) -> ImageSet:
    """Loads a data set of images as uint8 `[n, height, width, 1 or 3]`, always in one order.

    Folders and zips of images, and any array over 256 MB, are decoded once into a cache and
    memory-mapped, so they may be larger than memory. Images are turned upright and converted to
    sRGB, and transparency becomes white. An ambiguous source raises an error that names the keyword
    argument to set.

    Args:
        source: The string `"mnist"` (the 10,000 shipped digits), `"mnist-full"`,
            `"fashion-mnist"`, `"cifar10"` or `"cifar100"`; or the path of a folder of images
            (sub-folders or a table such as `metadata.csv` give the classes, and `valid/` or
            `test/` beside `train/` is held out), a zip of one, a `.npy`, `.npz` or IDX file, a
            folder of IDX files, or CIFAR's archive.
        size: A side, or `(height, width)`, in pixels. Each image is scaled to cover it, keeping
            its proportions, and cropped to the centre. Without it all must have one size.
        cache_dir: Where the cache is. By default, `gantrain/data` in the user's cache folder.
        progress: Whether to show a progress bar on standard error while decoding.
        value_range: The stored values of black and white, such as `(0, 4095)` for 12-bit scans.
            Values outside it are clipped. By default it is found from the whole source.
        bands: The indices of the stored channels to load: one for grey, or three for red, green
            and blue. A second or fourth is transparency.
        frames: `"first"` or `"all"`: what to load from TIFF stacks and animations.
        labels_from: The table's column or the `.npz` file's array that holds the labels, or
            `"folders"`, or `"none"`.
        ignore_splits: Whether folders named as test or validation data are data like any other.

    Raises:
        ValueError, OSError: With one line that names the file or option. An unreadable file
            among readable ones is no error: it is listed in the result's `skipped`.
    """
    return load_source(
        source,
        size=size,
        cache_dir=cache_dir,
        progress=progress,
        value_range=value_range,
        bands=bands,
        frames=frames,
        labels_from=labels_from,
        ignore_splits=ignore_splits,
    ).data


def load_source(source: str | os.PathLike[str], **keywords: Any) -> Loaded:
    """Like `load`, but also returns the images' hashes, and accepts any field of `Options`."""
    options = checked_options(**keywords)
    path = Path(source).expanduser()
    if not (is_named(source) or (source and (path.is_file() or path.is_dir()))):
        raise FileNotFoundError(
            f"'{source}' is not a file, a folder or a known data set ({', '.join(NAMED)})"
        )
    try:
        if is_named(source):
            return from_arrays(str(source), NAMED[str(source)](options.progress), options)
        loaded = _from_path(path, options)
        if not options.lenient:
            check_distinct(loaded.data.classes)
    except ValueError as error:  # Replace a message's leading "it" with the source's name.
        kind = NeedsSizeError if isinstance(error, NeedsSizeError) else ValueError
        text = reason(error)
        raise kind(f"{source} {text[3:]}" if text[:3] == "it " else f"{source}: {text}") from error
    return loaded


def _from_path(path: Path, options: Options) -> Loaded:
    """Loads a file or folder, detecting its format from its content."""
    name = str(path.resolve())
    if path.is_dir():
        if arrays := cifar_arrays(path) or idx_folder_arrays(path):
            return from_arrays(name, arrays, options)
        return from_files(name, list_folder(path, options), options)
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return from_arrays(name, cifar_arrays(path) or file_arrays(path), options)
    try:
        archive = ZipFile(path)
    except (BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise ValueError("it is truncated or damaged") from error
    with archive:
        if arrays := npz_arrays(archive, options):
            return from_arrays(name, arrays, options)
        return from_files(name, list_zip(archive, options), options)


def checked_options(
    size: Any = None,
    cache_dir: Any = None,
    value_range: Any = None,
    bands: Any = None,
    **others: Any,
) -> Options:
    """Validates and normalizes the keywords of `load`, which may come from Python or JSON."""
    if size is not None:
        size = _numbers(size if isinstance(size, tuple | list) else (size, size), "iu")
        if len(size) != 2 or min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
            raise ValueError(f"size must be a side or (height, width): 1 to {MAX_PIXELS:,} pixels")
    if value_range is not None:
        value_range = tuple(map(float, _numbers(value_range, "iuf")))
        if len(value_range) != 2 or not -np.inf < value_range[0] < value_range[1] < np.inf:
            raise ValueError("value_range must be two numbers, the lower first")
    if bands is not None:
        bands = _numbers(bands, "iu")
        if not 1 <= len(bands) <= 4 or min(bands) < 0:
            raise ValueError("bands must be 1 to 4 indices from 0")
    if others.get("frames") not in (None, "first", "all"):
        raise ValueError("frames must be 'first' or 'all'")
    cache_dir = Path(cache_dir or user_cache("data")).expanduser()
    return Options(size, cache_dir, value_range=value_range, bands=bands, **others)


def _numbers(given: Any, kinds: str) -> tuple[Any, ...]:
    """Returns `given` as a tuple, or () unless it is a scalar or 1-D with a dtype in `kinds`."""
    row = np.atleast_1d(given)
    return tuple(row.tolist()) if row.ndim == 1 and row.dtype.kind in kinds else ()
