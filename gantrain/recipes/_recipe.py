"""What every recipe has: checked settings, and parts for the four steps."""

import dataclasses
import math
import numbers
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import gantrain
from gantrain._base.checks import describe_arguments

DATA = "mnist, mnist-full, fashion-mnist, cifar10, cifar100, images in a folder or zip, or arrays"
OF_THE_DATA = "classes", "fingerprint", "split"  # A run fills these in, and keeps them.
_OF_THE_CLASS = "name", "default_steps"
_FOUND = {
    "classes": "the names of the data's classes, which the run fills in",
    "fingerprint": "a digest of the data, which the run fills in",
    "split": "the rows of the data that are held out, which the run fills in",
    "layout": "each network's arguments, where a file given as `warm_start` has set them",
}


class Option(NamedTuple):
    kind: type
    help: str = ""
    low: float = 0
    high: float = math.inf
    choices: Collection[str] = ()

    def checked(self, value: Any) -> Any:
        """The value as JSON would give it back. The error's text follows the option's name."""
        if self.kind is list:
            sides = value if isinstance(value, list | tuple) else [value, value]
            if len(sides) == 2 and all(self._fits(side, numbers.Integral) for side in sides):
                return list(map(int, sides))
        elif self.kind is tuple:
            parts: Any = value if isinstance(value, list | tuple | range) else [None]
            if all(isinstance(x, numbers.Real) and math.isfinite(x) for x in parts):
                return [int(x) if isinstance(x, numbers.Integral) else float(x) for x in parts]
        elif self.kind is Path:
            if "://" in str(value):
                raise ValueError(f"needs a local path, so download {value} first")
            if isinstance(value, str | os.PathLike) and value != "":
                return str(Path(value).expanduser().absolute())
        elif self.kind in (int, float):
            if self._fits(value, numbers.Integral if self.kind is int else numbers.Real):
                return self.kind(value)
        elif isinstance(value, self.kind) and (not self.choices or value in self.choices):
            return value
        if self.choices and isinstance(value, str):
            raise ValueError(f"cannot be {value!r}; choose from {', '.join(self.choices)}")
        limits = f"from {self.low} to {self.high}"
        limits = f"of at least {self.low}" if self.high == math.inf else limits
        needs = {
            int: f"a whole number {limits}",
            float: f"a number {limits}",
            list: f"a side, or a height and width, {limits}",
            tuple: "a list of numbers, such as 0,1",
            Path: "a path",
            str: "a string",
        }.get(self.kind, self.kind.__name__)
        raise ValueError(f"needs {needs}, not {value!r}")

    def _fits(self, value: Any, kind: type[Any]) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and self.low <= value <= min(self.high, 1e300)


def option(
    default: Any,
    kind: type,
    help: str,
    low: float = 0,
    high: float = math.inf,
    *,
    choices: Collection[str] = (),
) -> Any:
    """Declares a field of a recipe, which is checked, and is a flag of `gantrain train`.

    Args:
        default: Its value, or None for one that `Recipe.defaults` chooses to suit the data.
        kind: `int`, `float`, `bool`, `str`, `pathlib.Path`, `list` for a height and a width, or
            `tuple` for any list of numbers.
        help: What `--help` says about it.
        low: The smallest number that it takes.
        high: The largest number that it takes.
        choices: The texts that it takes, if not any.
    """
    metadata = {Option: Option(kind, help, low, high, choices)}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(kw_only_default=True, frozen_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A frozen dataclass of settings, with a method for each part of a GAN. So is each subclass.

    The fields are the flags of `gantrain train`. `data` may also be an `ImageSet`, or uint8 images
    `[n, height, width, 1 or 3]`. `shape` below is one image's, and `classes` is their number, or 0
    for a run that is not conditional.
    """

    name: ClassVar[str] = "recipe"  # With its version. A subclass without one gets its own.
    default_steps: ClassVar[int] = 6000

    data: Any = option("mnist", object, DATA)
    steps: int | None = option(None, int, "the last global step (default: the recipe's)")
    seconds: float | None = option(None, float, "training time in all, start-up aside")
    seed: int = option(0, int, "for weights, batches and noise", high=2**31 - 1)
    size: Any = option(None, list, "scale and crop to this (default: their own, or 64)", 1, 4096)
    value_range: Any = option(None, tuple, "the stored values of black and white, such as 0,4095")
    bands: Any = option(None, tuple, "the stored channels to load, such as 0 or 2,1,0")
    frames: str | None = option(None, str, "of stacks and animations", choices=("first", "all"))
    labels_from: str | None = option(
        None, str, "the table column or .npz array with the labels, or folders, or none"
    )
    ignore_splits: bool = option(False, bool, "use test and validation folders like any others")
    conditional: bool = option(False, bool, "generate a class on request")
    mirror: bool = option(False, bool, "flip half of the training images from left to right")
    distortion: float | None = option(
        None,
        float,
        "elastic distortion of the training images, as a share of a side (default: the recipe's)",
        high=0.25,
    )
    warm_start: Any = option(None, Path, "a run, or a generator's .safetensors, to start from")
    batch_size: int = option(64, int, "on each replica", 2, 4096)
    held_out: int | None = option(
        None, int, "images kept from training, for evaluation (default: the test split, or a tenth)"
    )
    precision: str = option(
        "float32", str, "of the hidden layers", choices=("float32", "bfloat16", "float16")
    )
    xla: bool = option(False, bool, "compile the networks, for GPUs")
    deterministic: bool = option(False, bool, "slower GPU kernels, which an exact resume needs")
    checkpoint_steps: int | None = option(None, int, "as well as once a minute", low=1)
    keeps_best: bool = option(
        True, bool, "on colour images, score the run with DINOv2 and keep its best generator"
    )
    # These describe the data, once it has been read.
    classes: list[str] | None = None
    fingerprint: str | None = None
    split: dict[str, str] | None = dataclasses.field(default=None, repr=False)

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

    def defaults(self, shape: Sequence[int], count: int) -> dict[str, Any]:
        """The values that suit `count` training images, for fields that are None."""
        return {}

    def fitted(self, shape: Sequence[int], count: int) -> Self:
        """This recipe with its `defaults` filled in, as the parts below need it."""
        chosen = self.defaults(shape, count).items()
        return dataclasses.replace(self, **{k: x for k, x in chosen if getattr(self, k) is None})

    @property
    def dtype(self) -> str | None:
        """The Keras policy that `precision` stands for."""
        return None if self.precision == "float32" else f"mixed_{self.precision}"

    @property
    def images_per_step(self) -> int:
        """`batch_size` times the devices. Read it in a schedule or a loss, as the graph is made."""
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
            raise ValueError("This recipe has choices left open. Use its `fitted(shape, count)`.")
        return gantrain.follow_global_step(
            lambda step: start * tf.math.rsqrt(1 + tf.cast(step, tf.float32) / steps)
        )

    def generator(self, shape: Sequence[int], classes: int) -> Any:
        """A Keras model from normal noise, or `[noise, int32 labels]`, to images in [-1, 1]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `generator`.")

    def discriminator(self, shape: Sequence[int], classes: int) -> Any:
        """A Keras model from images, or `[images, int32 labels]`, to logits."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `discriminator`.")

    def adapt(self, generator: Any, images: Any) -> None:
        """Sets those of a new run's generator weights that come from the data.

        Slices of `images` are uint8 arrays of the training images, in a shuffled order.
        """

    def augmentation(self) -> Any:
        """What `features.augmented` puts in front of the discriminator, or None."""

    def gan_loss(self, model: "gantrain.GANModel") -> "gantrain.GANLoss":
        """Both players' losses. It is called for each device.

        Keep what a loss owns in a `functools.cached_property`, which each run makes anew.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `gan_loss`.")

    def generator_term(self, generator: Any) -> Any:
        """A further loss of the model for the generator, or None. Made once, it may own state."""

    def optimizer(self, player: str) -> Any:
        """A new Keras optimizer for the "generator" or the "discriminator"."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `optimizer`.")

    def schedule(self) -> Any:
        """The `get_hooks_fn` for `gan_train`."""
        return gantrain.get_joint_train_hooks()

    def average_decay(self, step: Any) -> Any:
        """The decay of the generator's average, at a float32 global step."""
        return step / (step + 5)  # It looks back over about the last sixth of the run.


def options_of(recipe: type[Recipe]) -> dict[str, Option]:
    """A field keeps its limits where a subclass gives it only another default."""
    bases = [base for base in reversed(recipe.__mro__) if issubclass(base, Recipe)]
    fields = [field for base in bases for field in dataclasses.fields(base)]
    return {field.name: field.metadata[Option] for field in fields if Option in field.metadata}


def _describe_fields(recipe: type[Recipe]) -> None:
    helps = {name: allowed.help for name, allowed in options_of(recipe).items()}
    describe_arguments(recipe, _FOUND | helps)


_describe_fields(Recipe)
