"""Reads pickles and PyTorch state dicts as plain data, without running any code that they name."""

import collections
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base import hub

_MAGIC = 0x1950A86A20F9469CFC6C  # PyTorch's legacy format starts with this number, pickled.
_MOST_BYTES = 2**31
_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4"}


def read_pickle(
    file: IO[bytes],
    stand_ins: Mapping[str, Any],
    persistent: Callable[[Any], Any] | None = None,
) -> Any:
    """Unpickles `file`, taking each global that it names from `stand_ins`. Any other raises."""
    known = {"collections.OrderedDict": collections.OrderedDict, **stand_ins}

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (path := f"{module}.{name}") not in known:
                raise ValueError(f"it names the code {path}, and only plain arrays are read")
            found = known[path]
            # A pickle can set attributes on a global, so callables are wrapped to protect them.
            return (lambda *args: found(*args)) if callable(found) else found

        def persistent_load(self, key: Any) -> Any:
            return persistent(key) if persistent else super().persistent_load(key)

    return Reader(file, encoding="latin1").load()


def read_state_dict(path: Path) -> dict[str, NDArray[Any]]:
    """Returns the arrays by name, from a PyTorch state dict file or a safetensors file."""
    with path.open("rb") as file:
        if (start := file.read(9))[8:] == b"{":
            return hub.read_weights(path)
        file.seek(0)
        try:
            if not start.startswith((b"PK", b"\x80")):  # For example, a saved error page.
                raise ValueError("it is neither one of PyTorch's files nor safetensors")
            found = _from_zip(file) if start.startswith(b"PK") else _from_stream(file)
            if not isinstance(found, Mapping) or not all(
                isinstance(x, np.ndarray) for x in found.values()
            ):
                raise ValueError("it holds something other than tensors by name")
        except Exception as error:  # A damaged pickle or zip can raise any exception.
            raise ValueError(f"{path} is not a state dict that can be read: {error}") from error
    return dict(found)


def _from_zip(file: IO[bytes]) -> Any:
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut short")
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as description:
            tensors, storages = _described(description)
        for key, storage in storages.items():
            with archive.open(f"{folder}/data/{key}") as data:
                _fill(storage, data)
    return tensors


def _from_stream(file: IO[bytes]) -> Any:
    """Reads the legacy format: magic number, version, system info, tensors, storage keys, data."""
    if read_pickle(file, {}) != _MAGIC:
        raise ValueError("it is not one of PyTorch's files")
    read_pickle(file, {})
    read_pickle(file, {})
    tensors, storages = _described(file)
    if sorted(keys := read_pickle(file, {})) != sorted(storages):
        raise ValueError("it lacks the data of a tensor")
    for key in keys:
        file.read(8)  # Skips the storage's length, which is already known.
        _fill(storages[key], file)
    return tensors


def _described(file: IO[bytes]) -> tuple[Any, dict[str, NDArray[Any]]]:
    """Returns the tensors, and the flat storages that they are views of, still to be filled."""
    storages: dict[str, NDArray[Any]] = {}

    def storage(reference: Any) -> NDArray[Any]:
        _, kind, key, _, length, *view = reference
        if any(view) or sum(x.nbytes for x in storages.values()) + 8 * length > _MOST_BYTES:
            raise ValueError("it is over 2 GB, or older than PyTorch 0.4")
        if key not in storages:
            storages[key] = np.empty(length, _TYPES[kind])
        return storages[key]

    def tensor(flat: NDArray[Any], offset: int, shape: Any, strides: Any, *_: Any) -> NDArray[Any]:
        steps = [step * flat.itemsize for step in strides]
        # NumPy checks that the view lies within the buffer.
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps)

    stand_ins = {
        "torch._utils._rebuild_tensor_v2": tensor,
        "torch._utils._rebuild_parameter": lambda data, *_: data,
        **{f"torch.{kind}Storage": kind for kind in _TYPES},
    }
    return read_pickle(file, stand_ins, storage), storages


def _fill(storage: NDArray[Any], file: IO[bytes]) -> None:
    if len(data := file.read(storage.nbytes)) < storage.nbytes:
        raise ValueError("it is cut short")
    storage[:] = np.frombuffer(data, storage.dtype)
