"""Reading TensorFlow's checkpoint files, and telling damage from a fault of the machine."""

import collections
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from gantrain._base.faults import fault_in, naming

ENDINGS = ".index", ".data-00000-of-00001"


class DamagedError(OSError):
    """The files can be read, and are wrong or missing."""


def values(prefix: str) -> Iterator[tuple[str, Any]]:
    """A checkpoint's values, each checked against its checksum."""
    try:
        reader = tf.train.load_checkpoint(prefix)
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype != tf.variant:
                yield name, reader.get_tensor(name)
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        code = fault_in(error) or errno.ENOMEM
        raise OSError(code, os.strerror(code), prefix) from error
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        # TensorFlow may call a file that it cannot reach a missing one, so Python tries too.
        for file in (Path(prefix + ending) for ending in ENDINGS):
            if os.path.lexists(file):
                with naming(file), file.open("rb") as opened:
                    while opened.read(2**20):
                        pass
        if fault := fault_in(error):
            raise OSError(fault, os.strerror(fault), prefix) from error
        raise DamagedError(str(error)) from error


def check_written(prefix: str) -> None:
    """Reads a new checkpoint back, since TensorFlow misses some failed writes."""
    try:
        collections.deque(values(prefix), maxlen=0)
    except DamagedError:
        # TensorFlow gave no cause. Appending to the same files in Python raises it, such as a full
        # disk.
        for ending in ENDINGS:
            with Path(prefix + ending).open("ab") as file:
                file.write(bytes(2**16))
        raise
