"""The argument parser, and the formatting of errors as one line that names the flags."""

import argparse
import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import gantrain
from gantrain.cli._console import plain
from gantrain.cli._own_code import own_recipe, place_in_own_code
from gantrain.cli._runs import DEFAULT_RECIPE, flags
from gantrain.data._image_set import READING_OPTIONS
from gantrain.recipes._images import DATA
from gantrain.recipes._loss_pairs import LossPair
from gantrain.recipes._options import Option
from gantrain.recipes._recipe import BaseRecipe, options_of
from gantrain.recipes._settings import catalogue

_RUN = "the run folder, or its s3:// or gs:// URL"
_METAVARS = {
    int: "N",
    float: "X",
    list: "N|HxW",
    tuple: "X,...",
    str: "NAME",
    LossPair: "NAME|FILE.py:NAME",
    object: "NAME|PATH",
    Path: "PATH",
}
_EXPLAINED = ValueError, OSError, RuntimeError, ImportError, FloatingPointError


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Abbreviations are off, since one that works today could clash with a future flag.
        super().__init__(**options, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Makes "-1,1" a value, not a flag.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {plain(message)}\n")


def with_flags(message: object) -> str:
    """Returns the message with each `setting` that it names written as a --flag."""
    names = "|".join([*flags(), "logdir", "recipe"])
    return re.sub(f"`({names})`", lambda found: _flag(found[1]), str(message))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parsed(*options: Option) -> Callable[[str], Any]:
    """Returns an argparse type that accepts a value if any of the `options` does."""

    def parsed(text: str) -> Any:
        messages = []
        # The widest range goes first, so that it is the one an error names.
        for option in sorted(options, key=lambda option: -option.high):
            try:
                return option.checked(value_of(option, text))
            except ValueError as error:
                messages.append(str(error))
        raise argparse.ArgumentTypeError(messages[0])

    return parsed


def value_of(option: Option, text: str) -> Any:
    """Parses text as the option's type. Invalid text is returned as is, for `checked` to report."""

    def loosely(choice: str) -> str:
        return choice.strip().lower().replace("-", "_")

    with contextlib.suppress(ValueError):
        if option.kind in (int, float):
            return option.kind(text)
        if option.kind is bool:
            return {"true": True, "false": False}.get(text.lower(), text)
        if option.kind is tuple:
            numbers = map(float, text.split(","))
            return [int(number) if number.is_integer() else number for number in numbers]
        if option.kind is list:
            sides = [int(side) for side in re.split(r"[xX\N{MULTIPLICATION SIGN}]", text)]
            return sides * 2 if len(sides) == 1 else sides
    return next((choice for choice in option.choices if loosely(choice) == loosely(text)), text)


def _number(low: int, high: float = math.inf) -> dict[str, Any]:
    return {"type": _parsed(Option(int, "", low, high)), "metavar": "N"}


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(part.strip() for part in text.split(",")))


def _varied(text: str) -> tuple[str, list[str]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(
            f"needs a setting and its values, as in width=8,16, not {text!r}"
        )
    return name.strip().lstrip("-").replace("-", "_"), _listed(values)


def _value_range(text: str) -> list[float]:
    if len(ends := _parsed(Option(tuple))(text)) != 2:
        raise argparse.ArgumentTypeError(f"needs two numbers, such as 0,1, not {text!r}")
    return list(map(float, ends))


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("needs a path")
    return Path(text).expanduser()


def _run_folder(text: str) -> Path | str:
    return text.rstrip("/") if "://" in text else _path(text)


def _add_training(
    command: argparse.ArgumentParser, own: type[BaseRecipe] | None, without: str = ""
) -> None:
    """Adds the training flags. Each defaults to None: the run's setting, or else the recipe's."""
    add = command.add_argument
    known = "the training recipe: " + ", ".join(catalogue())
    add("--logdir", type=_run_folder, required=True, metavar="DIR", help=_RUN)
    add("--recipe", metavar="NAME", help=f"{known}, or FILE.py:CLASS (default: {DEFAULT_RECIPE})")
    _add_settings(command, [name for name in flags(own) if name != without], own)


def _add_settings(
    command: argparse.ArgumentParser, names: Iterable[str], own: type[BaseRecipe] | None = None
) -> None:
    add, takers = command.add_argument, flags(own)
    for name in names:
        recipes = takers[name]
        options = [options_of(recipe)[name] for recipe in recipes]
        kind, text = options[0].kind, options[0].help.replace("%", "%%")
        if choices := dict.fromkeys(choice for option in options for choice in option.choices):
            text += f": {', '.join(choices)}"
        defaults = {getattr(recipe, name) for recipe in recipes}
        if kind is not bool and None not in defaults:
            text += f" (default: {defaults.pop() if len(defaults) == 1 else 'by recipe'})"
        if not own and len(recipes) < len(catalogue()):
            text += f"; for {', '.join(recipe.name for recipe in recipes)}"
        if kind is bool:
            add(_flag(name), action=argparse.BooleanOptionalAction, help=text)
        elif any(set(option.choices) != set(choices) for option in options):
            # The choices differ by recipe, so the value is checked once the recipe is known.
            parsed = functools.partial(value_of, Option(kind, choices=choices))
            add(_flag(name), type=parsed, metavar=_METAVARS[kind], help=text)
        else:
            add(_flag(name), type=_parsed(*options), metavar=_METAVARS[kind], help=text)


def _add_scoring(command: argparse.ArgumentParser, of_run: bool = True) -> None:
    add = command.add_argument
    default = "mnist for MNIST, else dinov2" if of_run else "inception"
    extractor = f"the feature extractor for the metrics (default: {default})"
    add("--extractor", choices=["mnist", "dinov2", "inception", "raw"], help=extractor)
    add(
        "--weights",
        metavar="PATH|NAME",
        help="the extractor's weights: Inception's file, or a DINOv2 such as facebook/dinov2-large",
    )
    add("--resize", choices=["bilinear", "bicubic"], help="Inception's resizer (default: bilinear)")
    if of_run:
        add("--samples", **_number(10, 100_000), help="samples to score (default: by extractor)")
        add("--real-samples", **_number(10, 10**9), help="how many real images to score against")
    add("--k", **_number(1, 100), help="nearest neighbours for precision and recall (default: 5)")
    add("--json", action="store_true", help="print the results as JSON")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parses the arguments. A user's `--recipe` class supplies the flags, and is `own_recipe`."""
    early = _Parser(add_help=False, prog="gantrain")
    early.add_argument("--recipe", default="")
    name = early.parse_known_args(argv)[0].recipe
    own = own_recipe(name) if ":" in name else None
    return parser(own).parse_args(argv, argparse.Namespace(own_recipe=own))


def parser(own: type[BaseRecipe] | None = None) -> argparse.ArgumentParser:
    root = _Parser(prog="gantrain", description="Train a GAN on images, then sample and score it.")
    debug: dict[str, Any] = {"action": "store_true", "help": "show the traceback of an error"}
    root.add_argument("--debug", **debug)
    root.add_argument("--version", action="version", version=f"gantrain {gantrain.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, of_run: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--debug", **debug, default=argparse.SUPPRESS)
        if of_run:
            count = "+" if name == "report" else None
            added.add_argument("logdir", type=_run_folder, nargs=count, metavar="DIR", help=_RUN)
            added.add_argument(
                "--recipe", metavar="FILE.py:CLASS", help="the run's recipe, if it is yours"
            )
            which = added.add_mutually_exclusive_group().add_argument
            which("--step", **_number(0), help="use this step's checkpoint (default: the newest)")
            if name in ("sample", "project", "evaluate", "export"):
                which("--best", action="store_true", help="use the run's best-scoring generator")
        return added

    def out(metavar: str, required: bool = True) -> dict[str, Any]:
        return {"type": _path, "metavar": metavar, "required": required}

    value_range: dict[str, Any] = {
        "type": _value_range,
        "metavar": "BLACK,WHITE",
        "help": "the generator's values for black and white (default: as in the run's real images)",
    }
    _add_training(command("train", "Train, or resume the run in a folder."), own)

    sample = command("sample", "Write samples of a run's generator.", of_run=True)
    add, arrange = sample.add_argument, sample.add_mutually_exclusive_group().add_argument
    add("--value-range", **value_range)
    add("--count", **_number(1, 1_000_000), default=100, help="how many samples (default: 100)")
    add("--seed", **_number(0, 2**31 - 1), default=0, help="the latents' seed (default: 0)")
    add(
        "--label",
        metavar="L",
        help="the class, by name or index"
        " (default: each in turn, or the first with --interpolate or --mix)",
    )
    arrange("--interpolate", **_number(2), help="spread the samples along a path through N latents")
    arrange(
        "--mix",
        **_number(1),
        help="StyleGAN2 style mixing: each row shares the first N styles, and each column the rest",
    )
    psi = _parsed(Option(float, low=-10, high=10))
    add(
        "--truncation",
        type=psi,
        metavar="X",
        default=1,
        help="the truncation psi: below 1, samples are more typical and less varied (default: 1)",
    )
    add(
        "--out",
        **out("FILE.npy|FILE.png|FOLDER"),
        help="a uint8 array, a PNG grid, or a folder of PNGs; any file for a recipe without images",
    )

    add = command("project", "Find the latent that reproduces a picture.", of_run=True).add_argument
    add("image", type=_path, metavar="IMAGE", help="the picture file to reproduce")
    add("--value-range", **value_range)
    add("--label", metavar="L", help="the class, by name or index (default: the best fit)")
    add("--steps", **_number(0, 1_000_000), default=300, help="optimization steps (default: 300)")
    add(
        "--out",
        **out("FILE.png", False),
        help="the picture beside its reconstruction; the latent goes to FILE.npy (default: "
        "projection.png in the run folder)",
    )

    add = command("apply", "Translate pictures with a run's generator.", of_run=True).add_argument
    add("input", type=_path, metavar="INPUT", help="a picture, or a folder or zip of them")
    add("--out", **out("FOLDER|FILE"), help="the output folder, or a file for one picture")
    value_range["help"] = "the generator's values for black and white, if no recipe trained it"
    add("--value-range", **value_range)

    evaluate = command("evaluate", "Score a run's generator against its data.", of_run=True)
    _add_scoring(evaluate)
    evaluate.add_argument(
        "--real", **out("FILE.npz", False), help="stored mu and sigma to use in place of the data"
    )
    save = {**out("FILE.npz", False), "help": "save the real features' mean and covariance"}
    evaluate.add_argument("--save-statistics", **save)

    size = _parsed(Option(list, low=1, high=16_384))
    score = command("score", "Compare two sets of images, with FID by default.")
    add = score.add_argument
    add("real", metavar="REAL", help=f"the real images: {DATA}; or a .npz of mu and sigma")
    add("fake", metavar="FAKE", nargs="?", help="the generated images to score")
    _add_scoring(score, of_run=False)
    add("--size", type=size, metavar="N|HxW", help="scale and crop both sets to this many pixels")
    _add_settings(score, READING_OPTIONS)
    add(
        "--metrics",
        type=lambda text: text.split(","),
        metavar="A,B",
        help="the metrics: frechet (FID), kernel (KID), classes (Inception Score), "
        "precision_recall (default: the first three)",
    )
    add("--save-statistics", **save)

    add = command("export", "Write a run's generator for use elsewhere.", of_run=True).add_argument
    add("--out", **out("PATH"), help="where to write: FILE.keras, or a SavedModel folder")

    add = command(
        "report", "Write an HTML report on one run, or one that compares several.", of_run=True
    ).add_argument
    add(
        "--out",
        **out("FILE.html", False),
        help="the page to write (default: report.html in the run folder, or in the current folder "
        "for a URL or several runs)",
    )

    compare = command("compare", "Train each combination of losses and settings, and score them.")
    _add_training(compare, own, without="loss")
    _add_scoring(compare)
    add = compare.add_argument
    add(
        "--losses",
        type=_listed,
        default=[],
        metavar="A,B,C",
        help="the losses to compare, each as for train's --loss; the first is the baseline",
    )
    add(
        "--vary",
        type=_varied,
        action="append",
        default=[],
        metavar="SETTING=A,B",
        help="a setting and its values to try, such as learning-rate=0.002,0.006; may be repeated",
    )
    add("--seeds", **_number(1, 1000), default=3, help="seeds per combination (default: 3)")

    data = command("data", "Show a data set's image count, shape, classes and skipped files.")
    add = data.add_argument
    add("data", metavar="PATH", help=f"the data set: {DATA}")
    add("--size", type=size, metavar="N|HxW", help="scale and crop the images to this many pixels")
    _add_settings(data, READING_OPTIONS)
    add("--out", **out("FILE.npy", False), help="save the loaded images as one uint8 array")

    command("check", "Test training on this machine's best device, and describe the machine.")

    add = command("cache", "Show the cache of decoded images and statistics.").add_argument
    add("--clear", action="store_true", help="delete the cached images and statistics")
    return root


def one_line(error: Exception) -> str:
    return _described(error) + place_in_own_code(error)


def _described(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    # TensorFlow's errors are recognized by class name, since importing it takes seconds. Their
    # message has a stack trace, and the cause comes last, before the name of the node.
    is_op_error = any(kind.__name__ == "OpError" for kind in type(error).__mro__)
    text = str(getattr(error, "message", error) if is_op_error else error)
    if is_op_error:
        lines = [line.strip() for line in text.partition("[[")[0].splitlines() if line.strip()]
        text = "".join(lines[-1:] if text.startswith("Graph execution error") else lines[:1])
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return with_flags(f"out of memory: {text}" if text else "out of memory")
    if text and (is_op_error or isinstance(error, _EXPLAINED)):
        return with_flags(text)
    return f"{type(error).__name__}: {text}".removesuffix(": ") + "; --debug shows where"
