"""Faults of the machine, as an `OSError` that names the cause and the path."""

import contextlib
import errno
import os
from collections.abc import Iterator

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_OTHERS = "EACCES", "EPERM", "EROFS", "EIO", "ESTALE", "ENOMEM", "EMFILE", "ENFILE", "ENAMETOOLONG"
_CODES = [*NO_ROOM, *(getattr(errno, name) for name in _OTHERS)]


def fault_in(error: BaseException) -> int | None:
    """The `errno` behind an error, if the machine is at fault. TensorFlow gives only its text."""
    if isinstance(error, OSError) and error.errno in _CODES:
        return error.errno
    return next((code for code in _CODES if os.strerror(code) in str(error)), None)


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blames `path` for a fault of the machine within the block, whichever library met it.

    TensorFlow calls a file that is too large an `OutOfRangeError`, which would pass for the end
    of the data.
    """
    try:
        yield
    except Exception as error:
        if (code := fault_in(error)) is None:
            raise
        raise OSError(code, os.strerror(code), os.fspath(path)) from error
