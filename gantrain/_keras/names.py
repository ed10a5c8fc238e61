"""Op names that sort alike, however many layers the process has made before.

TensorFlow's graph optimizer sorts the terms of a sum by name, and their order sets the rounding.
`dense_10` sorts before `dense_9`, so the second run of a sweep could round otherwise than its own
resume in a new process. One more underscore for each further digit keeps the order of making.
"""

import keras


def sortable(layer: keras.Layer) -> str:
    """The layer's name, with `dense__10` for Keras's own `dense_10`."""
    stem, _, number = layer.name.rpartition("_")
    kind = type(layer).__name__.lower().replace("_", "")
    is_automatic = number.isdecimal() and stem.replace("_", "") == kind
    return f"{stem}{'_' * len(number)}{number}" if is_automatic else str(layer.name)
