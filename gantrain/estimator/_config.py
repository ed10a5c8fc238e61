"""The estimator's settings, under the names that `tf.estimator` gave them."""

import dataclasses
import enum
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from gantrain._graph.workers import TIMEOUT_SECONDS


class SummaryType(enum.IntEnum):
    NONE = 0
    VARIABLES = 1
    IMAGES = 2
    IMAGE_COMPARISON = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """How an estimator runs. `gan_train` and `distributed_train_ops` explain each setting."""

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


class TrainSpec(NamedTuple):
    """The arguments of `GANEstimator.train`, for `train_and_evaluate`."""

    input_fn: Any
    max_steps: int | None = None
    hooks: Sequence[Any] | None = None


class EvalSpec(NamedTuple):
    """The arguments of `GANEstimator.evaluate`, and the least time between two evaluations."""

    input_fn: Any
    steps: int | None = 100
    name: str | None = None
    hooks: Sequence[Any] | None = None
    throttle_secs: float = 600
