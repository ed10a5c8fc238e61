"""Python's and NumPy's plain values as JSON, with their types, so that reading runs no code."""

import json
from typing import Any

import numpy as np


def dumps(value: Any) -> bytes:
    return json.dumps(_tagged(value)).encode()


def loads(text: bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        is_array = isinstance(value, np.ndarray)
        return {"numpy": [value.ravel().tolist(), value.dtype.str, value.shape, is_array]}
    if type(value) is dict:
        return {"dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if type(value) in (list, tuple):
        return {type(value).__name__: list(map(_tagged, value))}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"holds a {type(value).__name__}, which cannot be stored. Use numbers, text, NumPy arrays, "
        "lists, tuples and dicts."
    )


def _untagged(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag == "numpy":
        values, dtype, shape, is_array = content
        array = np.array(values, dtype).reshape(shape)
        return array if is_array else array[()]
    return {"dict": dict, "list": list, "tuple": tuple}[tag](content)
