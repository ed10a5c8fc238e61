"""The estimator's settings, under the names that `tf.estimator` gave them."""

import dataclasses
import enum
import numbers
import os
from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count, check_range
from gantrain._base.graphs import v1
from gantrain._graph.workers import TIMEOUT_SECONDS


class ModeKeys:
    """The values of a network's or an `input_fn`'s `mode` argument."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


class SummaryType(enum.IntEnum):
    """What an estimator adds to TensorBoard, beyond the summaries that every run has.

    Attributes:
        NONE: Nothing.
        VARIABLES: A histogram of each variable.
        IMAGES: Grids of real and generated images.
        IMAGE_COMPARISON: Inputs, generated and real images, for an image-to-image model.
    """

    NONE = 0
    VARIABLES = 1
    IMAGES = 2
    IMAGE_COMPARISON = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """How an estimator runs.

    Args:
        model_dir: The run folder, unless the estimator is given one.
        tf_random_seed: The seed of each graph.
        save_summary_steps: Rounds between summaries. None turns them off.
        save_checkpoints_steps: Rounds between checkpoints.
        save_checkpoints_secs: Seconds between checkpoints, as well.
        keep_checkpoint_max: How many of the newest checkpoints stay. None keeps all.
        session_config: A `tf.compat.v1.ConfigProto`.
        train_distribute: A `tf.distribute` strategy for training.
        eval_distribute: A `tf.distribute` strategy for evaluation.
        timeout_seconds: How long a worker waits for the others within a step.
    """

    model_dir: str | os.PathLike[str] | None = None
    tf_random_seed: int | None = None
    save_summary_steps: int | None = 100
    save_checkpoints_steps: int | None = None
    save_checkpoints_secs: float | None = 600
    keep_checkpoint_max: int | None = 5
    session_config: Any = None
    train_distribute: Any = None
    eval_distribute: Any = None
    timeout_seconds: float = TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        check_path("model_dir", self.model_dir)
        check_kind("tf_random_seed", self.tf_random_seed, numbers.Integral, "a whole number")
        for name in "save_summary_steps", "save_checkpoints_steps", "keep_checkpoint_max":
            check_count(name, getattr(self, name) or 0, minimum=0)
        for name in "save_checkpoints_secs", "timeout_seconds":
            check_range(name, getattr(self, name) or 0, 0)
        check_kind("session_config", self.session_config, v1.ConfigProto, "a `ConfigProto`")
        strategies = tf.distribute.Strategy, v1.distribute.Strategy
        for name in "train_distribute", "eval_distribute":
            check_kind(name, getattr(self, name) or None, strategies, "a `tf.distribute.Strategy`")

    def replace(self, **changes: Any) -> "RunConfig":
        """Returns a copy with these settings changed."""
        return dataclasses.replace(self, **changes)


class TrainSpec(namedtuple("TrainSpec", "input_fn max_steps hooks")):
    """The arguments of `GANEstimator.train`, for `train_and_evaluate`.

    Args:
        input_fn: A data set of `(generator_inputs, real_data)`, or a function that returns one, or
            returns such tensors.
        max_steps: The last global step. With None, it trains until the data ends.
        hooks: `SessionRunHook`s for training.
    """

    def __new__(
        cls, input_fn: Any, max_steps: int | None = None, hooks: Sequence[Any] | None = None
    ) -> "TrainSpec":
        if max_steps is not None:
            check_count("max_steps", max_steps)
        return super().__new__(cls, input_fn, max_steps, as_hooks(hooks))


class EvalSpec(namedtuple("EvalSpec", "input_fn steps name hooks throttle_secs")):
    """The arguments of `GANEstimator.evaluate`, for `train_and_evaluate`.

    Args:
        input_fn: A data set of `(generator_inputs, real_data)`, or a function that returns one, or
            returns such tensors.
        steps: The most batches to evaluate. With None, all of them.
        name: Keeps this evaluation apart from others in TensorBoard.
        hooks: `SessionRunHook`s for evaluation.
        throttle_secs: The least time between two evaluations.
    """

    def __new__(
        cls,
        input_fn: Any,
        steps: int | None = 100,
        name: str | None = None,
        hooks: Sequence[Any] | None = None,
        throttle_secs: float = 600,
    ) -> "EvalSpec":
        if steps is not None:
            check_count("steps", steps)
        check_range("throttle_secs", throttle_secs, 0)
        return super().__new__(cls, input_fn, steps, name, as_hooks(hooks), throttle_secs)


def check_kind(name: str, value: Any, kinds: Any, wanted: str) -> None:
    """Checks the type of a setting that may also be None."""
    if value is not None and not isinstance(value, kinds):
        raise TypeError(f"`{name}` must be {wanted}, not {value!r}.")


def check_path(name: str, value: Any) -> None:
    check_kind(name, value, str | os.PathLike, "a path")


def as_hooks(hooks: Any) -> list[Any] | None:
    if hooks is None:
        return None
    listed = list(hooks) if hasattr(hooks, "__iter__") else None
    if listed is None or not all(hasattr(hook, "before_run") for hook in listed):
        raise TypeError(f"`hooks` must be a list of `SessionRunHook`s, not {hooks!r}.")
    return listed
