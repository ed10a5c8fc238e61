"""Placement of ops on the host CPU or a GPU, and the configuration that every session uses."""

from contextlib import AbstractContextManager

import tensorflow as tf
from tensorflow.python.framework import config as tf_config


def gpu_count() -> int:
    return len(tf.config.list_logical_devices("GPU")) if tf.config.get_visible_devices("GPU") else 0


def on_host() -> AbstractContextManager[None]:
    """Puts new ops and variables on the CPU of whichever machine they would have gone to."""
    return tf.device("/device:CPU:0")  # type: ignore[no-any-return]


def session_config(given: tf.compat.v1.ConfigProto | None = None) -> tf.compat.v1.ConfigProto:
    """Returns the `tf.config` settings as a `ConfigProto`, overridden by the fields of `given`."""
    with tf.__internal__.eager_context.eager_mode():
        config = tf.__internal__.eager_context.get_config()
    config.MergeFrom(given or tf.compat.v1.ConfigProto())
    rewriter = config.graph_options.rewrite_options
    if not config.device_count["GPU"]:
        # Further passes of the graph optimizer delay the start, and help only a GPU's step.
        rewriter.meta_optimizer_iterations = rewriter.meta_optimizer_iterations or rewriter.ONE
        rewriter.memory_optimization = rewriter.memory_optimization or rewriter.NO_MEM_OPT
    # The arithmetic optimizer joins additions into `AddN` ops, whose rounding depends on thread
    # timing. A GPU needs it to remove transposes, so keeps it unless op determinism is on.
    is_exact = not config.device_count["GPU"] or tf_config.is_op_determinism_enabled()
    if is_exact and not rewriter.arithmetic_optimization:
        rewriter.arithmetic_optimization = rewriter.OFF
    return config
