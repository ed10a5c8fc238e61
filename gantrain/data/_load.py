"""`load`: from the name or path of a data set to one array of images."""

import os
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from gantrain._base.files import user_cache
from gantrain.data._arrays import from_arrays
from gantrain.data._cifar import from_cifar
from gantrain.data._folders import from_files
from gantrain.data._image_set import MAX_PIXELS, ImageSet, Options, Size, naming_memory, reason
from gantrain.data._labels import warn_of_alike
from gantrain.data._layouts import file_layout, idx_folder_layout, is_npz, npz_layout
from gantrain.data._listing import list_folder, list_zip
from gantrain.data._named import NAMED, is_named


def load(
    source: str | os.PathLike[str],
    *,
    size: int | tuple[int, int] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> ImageSet:
    """Loads a data set of images as uint8 `[n, height, width, 1 or 3]`, always in one order.

    Folders, zips and arrays over 256 MB are decoded once into a cache and mapped from there, so
    they may be larger than memory. Images are turned upright and converted to sRGB, and
    transparency becomes white.

    Args:
        source: The string `"mnist"` (the 10,000 shipped digits), `"mnist-full"`,
            `"fashion-mnist"`, `"cifar10"` or `"cifar100"`; or the path of a folder of images
            (sub-folders or a `dataset.json` give the classes, and `valid/` or `test/` beside
            `train/` is held out), a zip of one, a `.npy`, `.npz` or IDX file, a folder of IDX
            files, or CIFAR's archive.
        size: A side, or `(height, width)`, in pixels. Each image is scaled to cover it, keeping
            its proportions, and cropped to the centre. Without it all must have one size.
        cache_dir: Where the cache is. By default, `gantrain/data` in the user's cache folder.
        progress: Whether to show a progress bar on standard error while decoding.

    Raises:
        ValueError, OSError: With one line that names the file or option. An unreadable file
            among readable ones is no error: it is listed in the result's `skipped`.
        MemoryError: With the name of the file that was being read.
    """
    return load_fitting(source, size, cache_dir, progress)


def load_fitting(
    source: str | os.PathLike[str],
    size: int | tuple[int, int] | None,
    cache_dir: str | os.PathLike[str] | None,
    progress: bool,
    max_side: int | None = None,
    first_rules: bool = False,
) -> ImageSet:
    """As `load`. Images over `max_side` are refused at the first, before they fill the cache."""
    cache = cache_dir or user_cache("data")
    options = Options(_checked(size), Path(cache).expanduser(), progress, max_side, first_rules)
    try:
        with naming_memory(str(source)):
            if is_named(source):
                return NAMED[str(source)](options)
            found = _from_path(os.path.expanduser(source), options)  # noqa: PTH111  Keeps "" empty.
    except (ValueError, OSError) as error:
        if len(str(error).splitlines()) > 1:  # A file's name may have a line break in it.
            error.args = (reason(error),)
        raise
    warn_of_alike(str(source), found.classes)
    return found


def _from_path(source: str, options: Options) -> ImageSet:
    path = Path(source)
    if not source or not path.exists():
        raise FileNotFoundError(
            f"'{source}' is not a file, a folder or a known data set ({', '.join(NAMED)})"
        )
    if (
        (path.is_dir() or path.is_file())
        and not options.first_rules
        and (cifar := from_cifar(path, options))
    ):
        return cifar
    if path.is_dir():
        if layout := idx_folder_layout(path):
            return from_arrays(layout, options)
        return from_files(path, list_folder(path, options), options)
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file or a folder")
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return from_arrays(file_layout(path), options)
    with _open_zip(path) as archive:
        if is_npz(archive):
            return from_arrays(npz_layout(path, archive), options)
        return from_files(path, list_zip(path, archive), options)


def _open_zip(path: Path) -> ZipFile:
    try:
        return ZipFile(path)
    except (BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: it is truncated or damaged") from error


def _checked(size: int | tuple[int, int] | None) -> Size | None:
    if size is None:
        return None
    sides = size if isinstance(size, tuple | list) else (size, size)
    whole = all(np.issubdtype(type(side), np.integer) for side in sides)
    if len(sides) != 2 or not whole or min(sides) < 1:
        raise ValueError(f"size must be a positive integer or (height, width), not {size!r}")
    height, width = map(int, sides)
    if height * width > MAX_PIXELS:
        raise ValueError(f"size {height}x{width} is over the limit of {MAX_PIXELS:,} pixels")
    return height, width
