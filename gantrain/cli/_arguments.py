"""The commands and their options."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from gantrain.cli._console import plain
from gantrain.cli._settings import DEFAULT_STEPS, LOSSES, Settings


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could clash with tomorrow's option.
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {plain(message)}\n")


def _number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high and math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        wanted = "a whole number" if kind is int else "a number"
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise argparse.ArgumentTypeError(f"needs {wanted} {limits}, not {text!r}")

    return parse


def _size(low: int, high: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        found = re.fullmatch(
            r"([0-9]{1,9})(?:[xX\N{MULTIPLICATION SIGN}]([0-9]{1,9}))?", text.strip()
        )
        sides = [int(found[1]), int(found[2] or found[1])] if found else [0]
        if not all(low <= side <= high for side in sides):
            raise argparse.ArgumentTypeError(f"needs N or HxW, from {low} to {high}, not {text!r}")
        return sides

    return parse


def _loss(text: str) -> str:
    if (name := text.strip().lower().replace("-", "_")) not in LOSSES:
        raise argparse.ArgumentTypeError(f"unknown loss {text!r}; choose from {', '.join(LOSSES)}")
    return name


def _losses(text: str) -> list[str]:
    return list(dict.fromkeys(map(_loss, text.split(","))))


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("needs a path")
    return Path(text).expanduser()


_SEED = _number(int, 0, 2**31 - 1)
_DATA = "mnist, mnist-full, fashion-mnist, a folder or zip of images, .npy, .npz or IDX files"


def _add_training(command: argparse.ArgumentParser) -> None:
    """Each default is None, which stands for the run folder's setting, or else `Settings`'s."""
    add, default = command.add_argument, Settings()
    add("--logdir", type=_path, required=True, metavar="DIR", help="the run folder")
    add("--data", metavar="NAME|PATH", help=f"{_DATA} (default: {default.data})")
    add(
        "--steps",
        type=_number(int, 0),
        metavar="N",
        help=f"the last global step (default: {DEFAULT_STEPS}, or none with --seconds)",
    )
    add(
        "--seconds",
        type=_number(float, 0),
        metavar="S",
        help="training time in all, start-up aside",
    )
    add("--seed", type=_SEED, metavar="N", help="for weights, batches and noise (default: 0)")
    add(
        "--size",
        type=_size(16, 128),
        metavar="N|HxW",
        help="scale and crop the images (default: their own size if it fits, else 64)",
    )
    add("--conditional", action="store_true", default=None, help="generate a class on request")
    add(
        "--batch-size",
        type=_number(int, 2, 4096),
        metavar="N",
        help=f"on each replica (default: {default.batch_size})",
    )
    add(
        "--width",
        type=_number(int, 1, 512),
        metavar="N",
        help=f"the networks' channels (default: {default.width})",
    )
    add(
        "--learning-rate",
        type=_number(float, 0),
        metavar="R",
        help="before its decay (default: to suit the loss and size)",
    )
    add(
        "--penalty",
        type=_number(float, 0),
        metavar="W",
        help="the gradient penalty's first weight (default: to suit the loss and size)",
    )
    add(
        "--augment",
        action=argparse.BooleanOptionalAction,
        help="adaptive augmentation (default: under 5,000 images)",
    )
    add(
        "--held-out",
        type=_number(int, 0),
        metavar="N",
        help="images kept from training, for evaluation (default: the test split, or a tenth)",
    )
    add(
        "--precision",
        choices=["float32", "bfloat16", "float16"],
        help="of the hidden layers; 16 bits need hardware that has them (default: float32)",
    )
    add("--xla", action="store_true", default=None, help="compile the networks, for GPUs")
    add("--checkpoint-steps", type=_number(int, 1), metavar="N", help="as well as once a minute")


def _add_scoring(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--extractor",
        choices=["mnist", "dinov2", "raw"],
        help="default: mnist for MNIST, else dinov2 if installed, else raw",
    )
    add(
        "--samples",
        type=_number(int, 10, 100_000),
        metavar="N",
        help="how many to score (default: 1,000 to 10,000)",
    )
    add("--json", action="store_true", help="print JSON")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="gantrain", description="Train a GAN on images, then sample and score it.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, of_run: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if of_run:
            added.add_argument("logdir", type=_path, metavar="DIR", help="the run folder")
        return added

    train = command("train", "Train, or resume the run in a folder.")
    _add_training(train)
    train.add_argument(
        "--loss", type=_loss, metavar="NAME", help=f"{', '.join(LOSSES)} (default: {Settings.loss})"
    )

    add = command("sample", "Write samples of a run's generator.", of_run=True).add_argument
    add("--count", type=_number(int, 1, 1_000_000), default=100, metavar="N", help="default: 100")
    add("--seed", type=_SEED, default=0, metavar="N", help="default: 0")
    add("--label", metavar="L", help="a class's name or number (default: each in turn)")
    add(
        "--interpolate",
        type=_number(int, 2),
        metavar="K",
        help="spread the samples along a path through K latents",
    )
    add(
        "--out",
        type=_path,
        required=True,
        metavar="FILE.npy|FILE.png|FOLDER",
        help="an array, a grid, or a PNG file for each sample",
    )

    _add_scoring(command("evaluate", "Score a run's generator against its data.", of_run=True))

    add = command("export", "Write a run's generator for use elsewhere.", of_run=True).add_argument
    add(
        "--out",
        type=_path,
        required=True,
        metavar="PATH",
        help="FILE.keras, or a SavedModel folder",
    )

    add = command("report", "Describe a run in one HTML page.", of_run=True).add_argument
    add("--out", type=_path, metavar="FILE.html", help="default: report.html in the run folder")

    compare = command("compare", "Train several losses under one budget, and score them.")
    _add_training(compare)
    _add_scoring(compare)
    compare.add_argument(
        "--losses", type=_losses, required=True, metavar="A,B,C", help=", ".join(LOSSES)
    )
    compare.add_argument(
        "--seeds",
        type=_number(int, 1, 1000),
        default=3,
        metavar="N",
        help="runs of each loss (default: 3)",
    )

    add = command("data", "Show what the loader makes of a data set.").add_argument
    add("data", metavar="PATH", help=_DATA)
    add("--size", type=_size(1, 16_384), metavar="N|HxW", help="scale and crop the images")
    add("--out", type=_path, metavar="FILE.npy", help="write them as one uint8 array")
    return root
