"""Names for the parts of a nest, and for things that share one."""

from collections.abc import Iterable
from typing import Any

import keras


def named(name: str, nest: Any) -> dict[str, Any]:
    """Each tensor of a nest, under `name` and its path in the nest."""
    return {
        "/".join(filter(None, [name, *map(str, path)])): leaf
        for path, leaf in keras.tree.flatten_with_path(nest)
        if leaf is not None
    }


def numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which a name that comes again gets `_1`, `_2` and so on."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        key, count = name, 0
        while key in found:
            count += 1
            key = f"{name}_{count}"
        found[key] = value
    return found
