"""What every recipe has: settings, and parts for the four steps."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import gantrain
from gantrain._base.docstrings import describe_arguments
from gantrain.recipes._options import Option, option

DATA = "mnist, mnist-full, fashion-mnist, cifar10, cifar100, images in a folder or zip, or arrays"
_OF_THE_CLASS = "name", "default_steps"
_FOUND = {
    "classes": "the names of the data's classes, which the run fills in",
    "fingerprint": "a digest of the data, which the run fills in",
    "split": "the rows of the data that are held out, which the run fills in",
    "layout": "each network's arguments, where a file given as `warm_start` has set them",
}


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
