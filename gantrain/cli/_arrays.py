"""An array as a `.npy` file, written batch by batch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gantrain._base.outputs import mark, output


def write_array(
    path: Path, kind: str, shape: tuple[int, ...], batches: Iterable[NDArray[np.uint8]]
) -> None:
    with output(path, kind) as partial, partial.open("wb") as file:
        file.write(npy_header(kind, shape, "|u1"))
        for batch in batches:
            file.write(batch.tobytes())


def npy_header(kind: str, shape: tuple[int, ...], dtype: str) -> bytes:
    # The header is a Python literal, so the mark can follow it as a comment. The format wants the
    # data to start at a multiple of 64 bytes, of which 10 come before the header.
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }} # {mark(kind)}"
    header += " " * (-(len(header) + 11) % 64) + "\n"
    return np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header.encode()
