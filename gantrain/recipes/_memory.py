"""Refusing settings that cannot fit in memory, before the system kills the process for them."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gantrain.recipes._recipe import Recipe

_COPIES = 5  # Of each weight: Keras's, the graph's, its gradient, and a slot on both sides.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def check_memory(recipe: Recipe, passes: list[Any]) -> None:
    """Compares a low estimate with all the memory there is. A GPU reports its own lack."""
    if tf.config.get_visible_devices("GPU"):
        return
    models = [model for model in passes if isinstance(model, keras.Model)]
    weights = {id(weight): weight for model in models for weight in model.weights}
    needed = _COPIES * sum(map(_bytes, weights.values()))
    needed += recipe.batch_size * sum(map(_activations, models))
    if needed > (limit := available()):
        raise MemoryError(
            f"training needs at least {needed / 1e9:.1f} GB of memory, and there are "
            f"{limit / 1e9:.1f} GB; {advice(recipe)}"
        )


def advice(recipe: Recipe) -> str:
    names = [name for name in ("batch_size", "width", "size") if hasattr(recipe, name)]
    return "lower " + " or ".join(f"`{name}` {getattr(recipe, name)}" for name in names)


def available() -> float:
    """The bytes that the machine has, or that the container or the process may have."""
    if sys.platform == "win32":
        return math.inf  # It refuses an allocation, where the others kill the process.
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def _activations(model: keras.Model) -> int:
    """The bytes for one example that the gradients need kept: the outputs of weighted layers."""
    outputs = [getattr(layer, "output", ()) for layer in model.layers if layer.weights]
    return sum(map(_bytes, keras.tree.flatten(outputs)))


def _bytes(tensor: Any) -> int:
    return int(math.prod(size or 1 for size in tensor.shape) * tf.as_dtype(tensor.dtype).size)
