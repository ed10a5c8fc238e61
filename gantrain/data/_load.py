"""`load`: from the name or path of a data set to one array of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from gantrain._base.files import user_cache
from gantrain.data._array_files import file_layout, idx_folder_layout, npz_layout
from gantrain.data._arrays import from_arrays
from gantrain.data._cifar import cifar_layout
from gantrain.data._folders import from_files
from gantrain.data._image_set import MAX_PIXELS, ImageSet, Loaded, Options, Size, reason
from gantrain.data._labels import check_distinct
from gantrain.data._listing import list_folder, list_zip
from gantrain.data._named import NAMED, is_named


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

    Folders, zips and arrays over 256 MB are decoded once into a cache and mapped from there, so
    they may be larger than memory. Images are turned upright and converted to sRGB, and
    transparency becomes white. A source that can be read in several ways is refused, with the
    keyword that settles it.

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
        MemoryError: With the name of the file that was being read.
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
    """As `load`, with the identities of the images. It takes any field of `Options`."""
    options = checked_options(**keywords)
    try:
        if is_named(source):
            return from_arrays(NAMED[str(source)](options.progress), options)
        loaded = _from_path(os.path.expanduser(source), options)  # noqa: PTH111  Keeps "" empty.
    except (ValueError, OSError) as error:
        if len(str(error).splitlines()) > 1:  # A file's name may have a line break in it.
            error.args = (reason(error),)
        raise
    except MemoryError as error:
        place = "".join(f"{name} in " for name in getattr(error, "__notes__", ()))
        raise MemoryError(f"out of memory while reading {place}{source}") from error
    if not options.lenient:
        check_distinct(str(source), loaded.data.classes)
    return loaded


def _from_path(source: str, options: Options) -> Loaded:
    path = Path(source)
    if not source or not path.exists():
        raise FileNotFoundError(
            f"'{source}' is not a file, a folder or a known data set ({', '.join(NAMED)})"
        )
    if path.is_dir():
        if layout := cifar_layout(path) or idx_folder_layout(path):
            return from_arrays(layout, options)
        return from_files(path, list_folder(path, options), options)
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file or a folder")
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return from_arrays(cifar_layout(path) or file_layout(path), options)
    try:
        archive = ZipFile(path)
    except (BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: it is truncated or damaged") from error
    with archive:
        if layout := npz_layout(path, archive, options.labels_from):
            return from_arrays(layout, options)
        return from_files(path, list_zip(archive, options), options)


def checked_options(size: Any = None, cache_dir: Any = None, **others: Any) -> Options:
    """Returns the keywords of `load` in one form, whether they came from Python or from JSON."""
    folder = Path(cache_dir or user_cache("data")).expanduser()
    options = Options(None if size is None else _checked_size(size), folder, **others)
    if options.value_range is not None:
        ends = _numbers(options.value_range, "iuf")
        if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(
                f"value_range must be two numbers, the lower first, not {options.value_range!r}"
            )
        options = options._replace(value_range=(float(ends[0]), float(ends[1])))
    if options.bands is not None:
        bands = _numbers(options.bands, "iu")
        if not 1 <= len(bands) <= 4 or min(bands) < 0:
            raise ValueError(f"bands must be 1 to 4 indices from 0, not {options.bands!r}")
        options = options._replace(bands=bands)
    if options.frames not in (None, "first", "all"):
        raise ValueError(f"frames must be 'first' or 'all', not {options.frames!r}")
    if not isinstance(options.labels_from, str | None):
        raise ValueError(f"labels_from must be a name, not {options.labels_from!r}")
    return options


def _checked_size(size: Any) -> Size:
    sides = _numbers(size if isinstance(size, tuple | list) else (size, size), "iu")
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"size must be a positive integer or (height, width), not {size!r}")
    height, width = sides
    if height * width > MAX_PIXELS:
        raise ValueError(f"size {height}x{width} is over the limit of {MAX_PIXELS:,} pixels")
    return height, width


def _numbers(given: Any, kinds: str) -> tuple[Any, ...]:
    """Returns Python's numbers, or none unless `given` is a row of one of NumPy's `kinds`."""
    row = np.atleast_1d(given)
    return tuple(row.tolist()) if row.ndim == 1 and row.dtype.kind in kinds else ()
