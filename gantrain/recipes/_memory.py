"""Refusing settings that cannot fit in memory, before the system kills the process for them."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.faults import fault_in
from gantrain.recipes._recipe import Recipe

_COPIES = 5  # Of each weight: Keras's, the graph's, its gradient, and a slot on both sides.
# How a GPU's lack of memory reads when it is met in a copy, or in cuDNN's choice of a kernel.
_LACK = re.compile("Dst tensor is not initialized|RESOURCE_EXHAUSTED|OUT_OF_MEMORY|ALLOC_FAILED")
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


@contextlib.contextmanager
def explaining_lack(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        lacks = isinstance(error, tf.errors.ResourceExhaustedError) or _LACK.search(error.message)
        if not lacks or fault_in(error):  # TensorFlow has the same error for a full disk.
            raise
        half = recipe.batch_size // 2
        fix = f"try `batch_size` {half}" if half >= 2 else advice(recipe)
        raise MemoryError(
            f"the networks and a batch of {recipe.batch_size} do not fit on the device; {fix}, in "
            "a new `logdir`"
        ) from error


def advice(recipe: Recipe) -> str:
    names = [name for name in ("batch_size", "width", "size") if hasattr(recipe, name)]
    return "lower " + " or ".join(f"`{name}` {getattr(recipe, name)}" for name in names)


def available() -> float:
    """The bytes that the machine has, or that the container or the process may have."""
    if sys.platform == "win32":
        # Windows refuses an allocation that is too large, where other systems kill the process.
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def _activations(model: keras.Model) -> int:
    """The bytes for one example that the gradients need kept: the outputs of weighted layers."""
    inner = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    outputs = [getattr(x, "output", ()) for x in model.layers if x.weights and x not in inner]
    return sum(map(_bytes, keras.tree.flatten(outputs))) + sum(map(_activations, inner))


def _bytes(tensor: Any) -> int:
    return int(math.prod(size or 1 for size in tensor.shape) * tf.as_dtype(tensor.dtype).size)
