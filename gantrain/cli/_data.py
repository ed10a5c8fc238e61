"""`gantrain data` and `gantrain cache`"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from gantrain._base.cache import ENTRY, FILES
from gantrain._base.files import user_cache
from gantrain.cli._console import plain, say, show
from gantrain.cli._runs import before_loading, write_array
from gantrain.data._cache import describe
from gantrain.recipes._dataset import load, reading_options
from gantrain.recipes._settings import check_outside


def data(args: Namespace) -> None:
    if args.out and (args.out.suffix.lower() != ".npy" or args.out.is_dir()):
        raise ValueError(f"--out {args.out} must be a .npy file")
    if args.out:
        check_outside(args.out, args.data)
    before_loading(args.data)
    images, labels, classes, skipped, held_out = load(args.data, args.size, **reading_options(args))
    lines = [f"images: {len(images)}", f"shape: {'x'.join(map(str, images.shape[1:]))}"]
    lines += [] if held_out is None else [f"held out: {len(held_out)}"]
    lines.append(f"classes: {len(classes)}")
    if labels is not None:
        lines += [
            f"  {name}: {n}"
            for name, n in zip(classes, np.bincount(labels, minlength=len(classes)), strict=True)
        ]
    lines += [f"skipped: {len(skipped)}", *(f"  {name}: {reason}" for name, reason in skipped)]
    show("\n".join(map(plain, lines)))
    if args.out:
        batches = (images[i : i + 64] for i in range(0, len(images), 64))
        write_array(args.out, "data set", images.shape, batches)


def cache(args: Namespace) -> None:
    lines, total = [], 0
    for part, title in ("data", "decoded images"), ("eval", "evaluation statistics"):
        lines.append(f"{title}: {user_cache(part)}")
        for entry, files in _entries(user_cache(part)):
            length = sum(map(_length, files))
            line = f"  {_size(length):>6}  {describe(entry) if part == 'data' else entry.name}"
            if not args.clear or _remove(entry, files):
                lines.append(line)
                total += length
    lines.append(f"{'removed' if args.clear else 'total'}: {_size(total)}")
    if (runs := user_cache("runs")).is_dir():  # A copy may hold work that was never uploaded.
        length = sum(_length(path) for path in runs.rglob("*") if path.is_file())
        lines.append(f"copies of runs in object storage, never cleared: {_size(length)} in {runs}")
    show("\n".join(map(plain, lines)))


def _entries(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yields each cache entry with the files that gantrain wrote there, which excludes symlinks."""
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if ENTRY.fullmatch(entry.name) and entry.is_dir() and not entry.is_symlink():
            try:
                named = [path for path in entry.iterdir() if FILES.fullmatch(path.name)]
                files = [path for path in named if path.is_file() and not path.is_symlink()]
            except OSError as error:
                say(f"cannot read {entry}: {error.strerror}")
                continue
            if files:
                yield entry, files


def _remove(entry: Path, files: list[Path]) -> bool:
    lock = entry / "lock"
    try:
        with FileLock(lock, timeout=0):
            for path in set(files) - {lock}:
                path.unlink(missing_ok=True)
    except Timeout:
        say(f"kept {entry}, which another process is writing")
        return False
    except OSError as error:
        say(f"kept {entry}: {error.strerror}")
        return False
    lock.unlink(missing_ok=True)
    with suppress(OSError):  # The folder may hold files that gantrain did not write.
        entry.rmdir()
    return True


def _length(path: Path) -> int:
    with suppress(FileNotFoundError):  # Another process may have just replaced the file.
        return path.stat().st_size
    return 0


def _size(length: int) -> str:
    return str(tqdm.format_sizeof(length, "B")) if length >= 1000 else f"{length}B"
