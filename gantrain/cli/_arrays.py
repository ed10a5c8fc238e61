"""An array as a `.npy` file, written batch by batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.outputs import mark, output


def write_array(
    path: Path,
    kind: str,
    shape: tuple[int, ...],
    batches: Iterator[NDArray[Any]],
    dtype: str = "|u1",
) -> None:
    # The header is a Python literal, so the mark can follow it as a comment. The format wants the
    # data to start at a multiple of 64 bytes, of which 10 come before the header.
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }} # {mark(kind)}"
    header += " " * (-(len(header) + 11) % 64) + "\n"
    with output(path, kind, _same_values) as partial, partial.open("wb") as file:
        file.write(np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode())
        for batch in batches:
            file.write(batch.tobytes())


def _same_values(*paths: Path) -> bool:
    old, new = (np.load(path, mmap_mode="r") for path in paths)
    return (old.dtype, old.shape) == (new.dtype, new.shape) and all(map(np.array_equal, old, new))
