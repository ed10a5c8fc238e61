"""Reading the data in a pickle, without importing or calling anything that it names."""

import collections
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any


def read_pickle(
    file: IO[bytes],
    stand_ins: Mapping[str, Any],
    persistent: Callable[[Any], Any] | None = None,
) -> Any:
    """Each name in the pickle is looked up in `stand_ins`, and any other is an error."""
    known = {"collections.OrderedDict": collections.OrderedDict, **stand_ins}

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (path := f"{module}.{name}") not in known:
                raise ValueError(f"it names the code {path}, and only plain arrays are read")
            found = known[path]
            # A pickle can set attributes of what it is given, so it gets only a wrapper.
            return (lambda *args: found(*args)) if callable(found) else found

        def persistent_load(self, key: Any) -> Any:
            return persistent(key) if persistent else super().persistent_load(key)

    return Reader(file, encoding="latin1").load()
