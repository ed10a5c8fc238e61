"""`gantrain sample`"""

import itertools
import math
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gantrain._base.images import grid, png
from gantrain._base.outputs import check_output, mark, output, output_folder
from gantrain.cli._arrays import write_array
from gantrain.cli._console import plain, show
from gantrain.cli._runs import (
    check_outside,
    class_number,
    image_generator,
    require_run,
    settings_of,
)
from gantrain.cli._value_range import value_range
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._sampling import generate

_MAX_GRID_PIXELS = 100_000_000
_KIND = "sample"


def run(args: Namespace) -> None:
    require_run(args.logdir)
    _check_out(args.out)
    settings = settings_of(args.logdir)
    check_outside(args.out, settings.data if settings else None)
    labels = _labels(args, settings)
    generator = image_generator(args, labels is not None)
    latents = _latents(args, generator.inputs[0].shape[1:])
    black_and_white = value_range(args, settings, generator)
    from gantrain.networks._latents import mixing, truncated

    if args.mix:
        generator = mixing(generator, args.mix, args.truncation)
        # In the grid, a row shares its coarse styles and a column its fine ones.
        places = np.divmod(np.arange(args.count), math.ceil(math.sqrt(args.count)))
        latents = latents[np.stack(places, 1)]
    elif args.truncation != 1:
        generator = truncated(generator, args.truncation)
    batches = generate(generator, latents, labels, black_and_white)
    shape = (args.count, *generator.outputs[0].shape[1:])

    if args.out.suffix.lower() == ".npy":
        write_array(args.out, _KIND, shape, batches)
    elif args.out.suffix.lower() == ".png":
        if np.prod(shape[:3]) > _MAX_GRID_PIXELS:
            raise ValueError(f"--count {args.count} is too many for one picture; write a folder")
        with output(args.out, _KIND) as partial:
            partial.write_bytes(png(grid(np.concatenate(list(batches))), mark(_KIND)))
    else:
        with output_folder(args.out, _KIND) as folder:
            for number, image in enumerate(itertools.chain.from_iterable(batches)):
                picture = png(grid(image[None]), mark(_KIND))
                (folder / f"sample_{number:06}.png").write_bytes(picture)
    show(plain(f"Wrote {args.count:,} sample{'s' * (args.count != 1)} to {args.out}"))


def _check_out(out: Path) -> None:
    if out.suffix.lower() in (".npy", ".png"):
        if out.is_dir():
            raise IsADirectoryError(f"--out {out} is a folder")
        check_output(out, _KIND)
    elif out.is_dir():
        files = [path for path in out.iterdir() if not path.name.startswith(".")]
        # A sample that the user has renamed is unchanged, and yet is to stay.
        if any(not re.fullmatch(r"sample_\d{6}\.png", f.name) for f in files):
            raise FileExistsError(f"--out {out} holds other files; choose a new or empty folder")
    elif out.exists() or out.suffix[1:].isalpha():
        raise ValueError(f"--out {out} must be a .npy file, a .png file or a folder")


def _labels(args: Namespace, settings: Recipe | None) -> NDArray[np.int64] | None:
    if (number := class_number(args, settings)) is not None:
        return np.full(args.count, number)
    if settings is None or not settings.conditional:
        return None
    return np.arange(args.count) % (
        1 if args.interpolate or args.mix else len(settings.classes or ())
    )


def _latents(args: Namespace, shape: tuple[int, ...]) -> NDArray[Any]:
    random = np.random.RandomState(args.seed)
    if not args.interpolate:
        return random.randn(args.count, *shape)
    if args.interpolate > args.count:
        raise ValueError(f"--interpolate {args.interpolate} needs a --count of at least that")
    keys = random.randn(args.interpolate, *shape)
    positions = np.linspace(0, len(keys) - 1, args.count)
    index = np.minimum(positions.astype(int), len(keys) - 2)
    # A mix by cosine and sine stays standard normal, where a straight line would shrink.
    angles = ((positions - index) * np.pi / 2).reshape(-1, *[1] * len(shape))
    mixed: NDArray[Any] = np.cos(angles) * keys[index] + np.sin(angles) * keys[index + 1]
    return mixed
