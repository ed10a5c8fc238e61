"""How a recipe's run uses the devices that it finds."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config

from gantrain._base import devices

# Signs of a GPU out of memory in other errors, from a copy or from cuDNN's choice of a kernel.
_LACK = re.compile("Dst tensor is not initialized|RESOURCE_EXHAUSTED|OUT_OF_MEMORY|ALLOC_FAILED")


def strategy() -> tf.distribute.Strategy | None:
    """Returns a strategy for TF_CONFIG's cluster, or else for several local GPUs, or else None."""
    if os.environ.get("TF_CONFIG"):
        return _cluster()
    return tf.distribute.MirroredStrategy() if devices.gpu_count() > 1 else None


def for_each_device(recipe: Any) -> Any:
    """Returns the recipe with a per-device `batch_size`, dividing it if `split_batch` is set."""
    if not recipe.split_batch:
        return recipe
    with tf.Graph().as_default():
        count = replicas.num_replicas_in_sync if (replicas := strategy()) else 1
    if recipe.batch_size % count or (count > 1 and recipe.batch_size < 2 * count):
        raise ValueError(
            f"a batch of {recipe.batch_size} cannot be divided evenly among {count} devices, with "
            "2 or more for each; use fewer devices, or give a new run a `batch_size` per device"
        )
    return dataclasses.replace(recipe, batch_size=recipe.batch_size // count, split_batch=False)


@functools.cache
def _cluster() -> tf.distribute.Strategy:
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error


def device_names() -> list[str]:
    """Returns the names of the devices that a run uses, such as "GPU:0 (Tesla T4)", or "CPU"."""
    gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [f"GPU:{i} ({gpu.get('device_name', 'unknown')})" for i, gpu in enumerate(gpus)] or [
        "CPU"
    ]


@contextlib.contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """Turns op determinism on if `wanted`, and restores the process-wide setting afterwards."""
    with contextlib.ExitStack() as stack:
        if wanted and not config.is_op_determinism_enabled():
            config.enable_op_determinism()
            stack.callback(config.disable_op_determinism)
        yield


@contextlib.contextmanager
def explaining_out_of_memory(batch_size: int) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        lacks = isinstance(error, tf.errors.ResourceExhaustedError) or _LACK.search(error.message)
        if not lacks:
            raise
        fix = (
            f"try `batch_size` {batch_size // 2}" if batch_size >= 4 else "lower `width` or `size`"
        )
        raise MemoryError(
            f"the networks and a batch of {batch_size} do not fit on the device; {fix}, in a new "
            "`logdir`"
        ) from error
