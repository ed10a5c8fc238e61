"""The estimator's settings, under `tf.estimator`'s names, and its model families."""

import dataclasses
import enum
import os
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gantrain
from gantrain._base.checks import check_count, check_range
from gantrain._graph.network import Network
from gantrain._graph.workers import TIMEOUT_SECONDS
from gantrain._steps.cyclegan import cyclegan_loss, cyclegan_model
from gantrain._steps.loss import gan_loss
from gantrain._steps.model import acgan_model, gan_model, infogan_model
from gantrain._steps.stargan import as_translator, stargan_loss, stargan_model
from gantrain._tuples import directions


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
        save_checkpoints_secs: Seconds between checkpoints. Both intervals apply.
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
        return super().__new__(cls, input_fn, max_steps, hooks)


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
        return super().__new__(cls, input_fn, steps, name, hooks and list(hooks), throttle_secs)


def _generate(generator: Any, inputs: Any) -> Any:
    return Network(generator, "Generator")(inputs)


def _summarize(model: Any, summaries: list[str]) -> None:
    for summary in summaries:
        for side in directions(model):
            getattr(gantrain.eval, summary)(side)


def _summarize_stargan(model: Any, summaries: list[str]) -> None:
    """Adds summaries. Both image types show an input, its translation and its reconstruction."""
    if any("image" in summary for summary in summaries):
        gantrain.eval.add_stargan_image_summaries(model)
    _summarize(model, [summary for summary in summaries if "image" not in summary])


class Family(NamedTuple):
    model: Callable[[Any, Any, Any, Any], Any]  # Takes both networks, inputs and real data.
    loss: Callable[..., Any] = gan_loss
    generate: Callable[[Any, Any], Any] = _generate  # Takes the generator and `predict`'s inputs.
    summarize: Callable[[Any, list[str]], None] = _summarize  # Takes `eval` functions' names.


FAMILIES: dict[Any, Family] = {
    gan_model: Family(lambda g, d, inputs, real: gan_model(g, d, real, inputs)),
    acgan_model: Family(lambda g, d, inputs, real: acgan_model(g, d, real, inputs, inputs[-1])),
    infogan_model: Family(
        lambda g, d, inputs, real: infogan_model(g, d, real, *inputs),
        generate=lambda g, inputs: _generate(g, [*inputs[0], *inputs[1]]),
    ),
    cyclegan_model: Family(
        cyclegan_model,
        cyclegan_loss,
        lambda g, x: Network(g[0] if isinstance(g, tuple) else g, "ModelX2Y/Generator")(x),
    ),
    stargan_model: Family(
        lambda g, d, domains, real: stargan_model(g, d, real, domains),
        stargan_loss,
        lambda g, inputs: Network(as_translator(g), "Generator")(*inputs),
        _summarize_stargan,
    ),
}
