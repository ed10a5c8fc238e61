"""What every recipe has: checked settings, and a method for each of the four steps."""

import dataclasses
import functools
import os
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

import gantrain
from gantrain._base.checks import describe_arguments
from gantrain._base.files import digest
from gantrain.recipes._loss_pairs import NAMES, LossPair, functions_of
from gantrain.recipes._options import Option, option

OF_THE_DATA = "classes", "fingerprint", "split"  # A run fills these in from its data.
_OF_THE_CLASS = "name", "default_steps"
_FOUND = {
    "classes": "the names of the data's classes, which the run fills in",
    "fingerprint": "a digest of the data, which the run fills in",
    "split": "the rows of the data that are held out, which the run fills in",
    "channels": "the channel counts of the inputs and of the targets, which the run fills in",
    "input_range": "the values of black and white in inputs of over 8 bits, which the run fills in",
    "layout": "each network's arguments, where a `warm_start` or an earlier release has set them",
}


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRecipe:
    """A frozen dataclass of settings, with a method for each step. So is each subclass.

    The fields are the flags of `gantrain train`. This class knows nothing of images. A task of your
    own needs `load`, `network`, `inputs` and `optimizer`, and usually `score` and `sample`.
    """

    name: ClassVar[str] = "recipe"  # Includes the version. Unnamed subclasses get "parent+Class".
    default_steps: ClassVar[Any] = 6000  # None, where the steps depend on the data.
    _task: ClassVar[str] = "other"  # Stored in the run, for commands that get no `--recipe`.

    data: Any = option(None, object, "the data to train on")
    loss: Any = option(
        None, LossPair, "the adversarial loss, as your FILE.py:NAME or by name", choices=NAMES
    )
    steps: int | None = option(None, int, "train until this global step (default: by recipe)")
    seconds: float | None = option(
        None, float, "stop after this many seconds of training over all resumes, without start-up"
    )
    seed: int = option(0, int, "the random seed for weights, batches and noise", high=2**31 - 1)
    batch_size: int = option(64, int, "examples in a batch, per device", 2, 4096)
    split_batch: bool | None = option(
        None,
        bool,
        "take the batch size as the total over all devices"
        " (default: only when a paper's preset sets the batch size)",
    )
    precision: str = option(
        "float32", str, "the hidden layers' precision", choices=("float32", "bfloat16", "float16")
    )
    xla: bool = option(False, bool, "compile the networks with XLA, for speed on GPUs")
    deterministic: bool = option(
        False, bool, "on a GPU, use slower, deterministic kernels, so that a resume is exact"
    )
    checkpoint_steps: int | None = option(
        None, int, "save a checkpoint every N steps, as well as once a minute", low=1
    )
    keep_checkpoints: int = option(5, int, "keep the newest N checkpoints, or all of them if 0")
    score_steps: int = option(1000, int, "log quick scores of the generator every N steps", low=1)
    fingerprint: str | None = None

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = f"{cls.name}+{cls.__name__}"
        # Without an annotation, a subclass's `width = 32` would be ignored.
        inherited = {field.name for field in dataclasses.fields(cls)}
        cls.__annotations__ |= dict.fromkeys(vars(cls).keys() & inherited, Any)
        # With an annotation, `name: str = "mine"` would become a setting.
        cls.__annotations__ |= dict.fromkeys(vars(cls).keys() & _OF_THE_CLASS, ClassVar)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        _describe_fields(cls)

    def __post_init__(self) -> None:
        for name, allowed in options_of(type(self)).items():
            if (value := getattr(self, name)) is not None or getattr(type(self), name) is not None:
                try:
                    object.__setattr__(self, name, allowed.checked(value))
                except ValueError as error:
                    raise ValueError(f"`{name}` {error}") from None

    @property
    def dtype(self) -> str | None:
        """The Keras policy that `precision` stands for."""
        return None if self.precision == "float32" else f"mixed_{self.precision}"

    @property
    def images_per_step(self) -> int:
        """The global batch size, `batch_size` times the devices. Read it as the graph is built."""
        from gantrain._base.graphs import per_graph  # These import TensorFlow.
        from gantrain._graph.counters import Counters

        return self.batch_size * per_graph(Counters).replicas

    @staticmethod
    def decaying(start: float | None, steps: int) -> Any:
        """The schedule `start / √(1 + global step / steps)`, for a learning rate or a loss weight.

        It does not depend on the total steps, so a run can be extended.
        """
        import tensorflow as tf

        if start is None:
            raise ValueError("A setting is still None. Use the recipe's `fitted(shape, count)`.")
        return gantrain.follow_global_step(
            lambda step: start * tf.math.rsqrt(1 + tf.cast(step, tf.float32) / steps)
        )

    @functools.cached_property
    def adversarial_losses(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The generator's and discriminator's functions for `loss`, by default `modified`."""
        return functions_of(self.loss or "modified")

    def load(self) -> Any:
        """Returns the data, in any form. A resume is refused if its arrays or strings differ."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `load`.")

    def network(self, player: str, data: Any) -> Any:
        """A new Keras model for the "generator" or the "discriminator"."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `network`.")

    def inputs(self, data: Any) -> tuple[Any, Any]:
        """Returns one device's `(generator_inputs, real_data)` tensors, from `gantrain.data`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `inputs`.")

    def gan_model(self, generator: Any, discriminator: Any, inputs: Any, real: Any) -> Any:
        """Returns the model tuple. It is called once for each device."""
        return gantrain.gan_model(generator, discriminator, real, inputs)

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        """Returns both players' `adversarial_losses`. A subclass adds its own terms to them.

        It is called once for each device. So create a loss's layers and variables in a
        `functools.cached_property`, which the devices share and each run makes anew.
        """
        return gantrain.gan_loss(model, *self.adversarial_losses, add_summaries=False)

    def generator_term(self, generator: Any) -> Any:
        """Returns an extra generator loss `fn(model)` or None. Made once, `fn` may own state."""

    def optimizer(self, player: str) -> Any:
        """A new Keras optimizer for the "generator" or the "discriminator"."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `optimizer`.")

    def train_ops(self, build: Callable[[], tuple[Any, Any]]) -> "gantrain.GANTrainOps":
        """The train ops, on all devices. `build()` returns one device's `(model, loss)`."""
        import keras

        from gantrain.recipes._machine import strategy

        optimizers = [self.optimizer("generator"), self.optimizer("discriminator")]
        if self.precision == "float16":
            optimizers = list(map(keras.optimizers.LossScaleOptimizer, optimizers))
        if replicas := strategy():
            return gantrain.distributed_train_ops(replicas, build, *optimizers)
        return gantrain.gan_train_ops(*build(), *optimizers)

    def schedule(self) -> Any:
        """The `get_hooks_fn` for `gan_train`."""
        return gantrain.get_joint_train_hooks()

    def average_decay(self, step: Any) -> Any:
        """Returns the decay of the generator's exponential moving average (EMA).

        `step` is the global step, as a float32 tensor.
        """
        return step / (step + 5)  # The EMA spans about the last sixth of the run.

    def hooks(self, averaged: Any, data: Any) -> list[Any]:
        """Returns extra hooks for `gan_train`. `averaged` is the EMA generator."""
        return []

    def score(self, generator: Any, data: Any) -> Mapping[str, float]:
        """The generator's metrics by name, for `gantrain evaluate` and `compare`.

        An `eval.Scores` can also hold a `held_out` baseline: what real data scores.
        """
        return {}

    def quick_score(self, generator: Any, data: Any) -> Mapping[str, float]:
        """Returns the metrics to log every `score_steps` and at the end. By default, `score`'s."""
        return self.score(generator, data)

    def sample(self, generator: Any, data: Any, count: int, seed: int) -> str | bytes:
        """The content of the file that `gantrain sample` writes, for a task without images."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `sample`.")

    def _prepare(self, logdir: Path | None) -> tuple[Any, Self]:
        """Returns the data, and this recipe with the settings that depend on it."""
        data, source = self.load(), self.data
        if self.fingerprint not in (None, fingerprint := digest(*_contents(data))):
            raise ValueError(f"`data` {source} is not what this run was trained on")
        if isinstance(source, str | os.PathLike) and os.path.exists(source):  # noqa: PTH110
            source = str(Path(source).absolute())  # A resume may start in another folder.
        return data, dataclasses.replace(self, data=source, fingerprint=fingerprint)

    def _start(self, generator: Any, discriminator: Any, data: Any) -> float:
        """Sets a new run's weights. Returns the seconds of that which count as training."""
        return 0

    def _record(self, logdir: Path, data: Any) -> None:
        """Writes what a run folder must hold about the data, beside the settings."""


def _contents(data: Any) -> Iterator[Any]:
    """Yields the arrays, numbers and strings in nested containers, namespaces and dataclasses."""
    if isinstance(data, np.ndarray) and data.dtype != object:
        yield data
    elif isinstance(data, str | bytes | int | float | np.generic):
        yield data.item() if isinstance(data, np.generic) else data
    elif isinstance(data, Mapping):
        yield from _contents(list(data.items()))
    elif isinstance(data, list | tuple | np.ndarray):
        yield from (content for part in data for content in _contents(part))
    elif isinstance(data, types.SimpleNamespace) or dataclasses.is_dataclass(data):
        yield from _contents(vars(data))


def options_of(recipe: type[BaseRecipe]) -> dict[str, Option]:
    """Returns a recipe's options by name. Overriding just a default keeps the option's limits."""
    bases = [base for base in reversed(recipe.__mro__) if issubclass(base, BaseRecipe)]
    fields = [field for base in bases for field in dataclasses.fields(base)]
    return {field.name: field.metadata[Option] for field in fields if Option in field.metadata}


def _describe_fields(recipe: type[BaseRecipe]) -> None:
    helps = {name: allowed.help for name, allowed in options_of(recipe).items()}
    describe_arguments(recipe, _FOUND | helps)


_describe_fields(BaseRecipe)
