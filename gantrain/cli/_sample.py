"""`gantrain sample`, `gantrain project`, `gantrain apply` and `gantrain export`"""

import itertools
import math
import re
import sys
import zipfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gantrain
from gantrain._base.images import grid, png, to_uint8, with_channels
from gantrain._base.outputs import check_output, is_own, mark, output, output_folder, outputs
from gantrain.cli._console import plain, say, show, start_tensorflow
from gantrain.cli._runs import (
    TRANSLATES,
    class_number,
    image_generator,
    load_generator,
    npy_header,
    own_task,
    require_run,
    settings_of,
    task_of,
    write_array,
)
from gantrain.data._folders import is_deep, read_picture
from gantrain.data._load import load_source
from gantrain.data._named import is_named
from gantrain.recipes._dataset import reading_options
from gantrain.recipes._images import Recipe
from gantrain.recipes._scoring import RANGE, generate, images_at_once
from gantrain.recipes._settings import check_outside, read

_MAX_GRID_PIXELS = 100_000_000
_KIND = "sample"
_PROJECTION = "projection"
# Without `--label`, every class is tried if there are at most this many.
_MOST_CLASSES = 20


def value_range(args: Namespace, settings: Recipe | None, generator: Any) -> tuple[float, float]:
    """Returns the generator's values for black and white.

    They come from the flag, or else the recipe, the run's record, or the range of its samples.
    """
    from gantrain._loop.value_range import range_of_samples, stored_range  # Imports TensorFlow.

    if args.value_range:
        black, white = args.value_range
        return black, white
    if known := RANGE if settings else stored_range(args.logdir):
        return known
    count = images_at_once(generator.outputs[0].shape[1:], 256)
    latents = np.random.RandomState(0).randn(count, *generator.inputs[0].shape[1:])
    samples = np.asarray(generator(latents.astype(np.float32), training=False), np.float32)
    if (found := range_of_samples(samples)) is None:
        raise ValueError(
            f"{args.logdir} did not record the range of its images, and its samples run from "
            f"{samples.min():.3g} to {samples.max():.3g}; give the values of black and white, as "
            "in --value-range -1,1"
        )
    say("the run did not record its range; its samples span --value-range {},{}".format(*found))
    return found


def sample(args: Namespace) -> None:
    require_run(args.logdir)
    if task_of(args.logdir) == "translation":
        raise ValueError(TRANSLATES.format(args.logdir))
    if task := own_task(args):
        _write_own_samples(args, *task[:3])
        return
    _check_out(args.out)
    if (args.interpolate or 0) > args.count:
        raise ValueError(f"--interpolate {args.interpolate} needs a --count of at least that")
    settings = settings_of(args.logdir)
    check_outside(args.out, settings.data if settings else None)
    labels = _labels(args, settings)
    generator = image_generator(args, labels is not None)
    random = np.random.RandomState(args.seed)
    latents = random.randn(args.interpolate or args.count, *generator.inputs[0].shape[1:])
    black_and_white = value_range(args, settings, generator)
    from gantrain.networks._latents import interpolating, mixing, truncated

    if args.mix:
        generator = mixing(generator, args.mix, args.truncation)
        # In the grid, a row shares its coarse styles and a column its fine ones.
        places = np.divmod(np.arange(args.count), math.ceil(math.sqrt(args.count)))
        latents = latents[np.stack(places, 1)]
    elif args.interpolate:
        generator, latents = interpolating(generator, latents, labels, args.count, args.truncation)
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
    _show_written(args.count, "sample", args.out)


def _write_own_samples(args: Namespace, recipe: Any, data: Any, generator: Any) -> None:
    if args.label or args.interpolate or args.mix or args.truncation != 1 or args.value_range:
        raise ValueError(
            f"{recipe.name} draws no images, and takes only --count, --seed and --step"
        )
    check_outside(args.out, recipe.data)
    content = recipe.sample(generator, data, args.count, args.seed)
    if not isinstance(content, str | bytes):
        raise TypeError(
            f"{recipe.name}'s `sample` must return a file's content, as str or bytes, and not "
            f"a {type(content).__name__}"
        )
    # The format may have no comment to hold gantrain's checksum, so a hidden file beside it does.
    with outputs([args.out], _KIND, args.out.with_name(f".{args.out.name}.sha256")) as (file,):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    _show_written(args.count, "sample", args.out)


def _show_written(count: int, noun: str, out: Path) -> None:
    show(plain(f"Wrote {count:,} {noun}{'s' * (count != 1)} to {out}"))


def _check_out(out: Path) -> None:
    if out.suffix.lower() in (".npy", ".png"):
        if out.is_dir():
            raise IsADirectoryError(f"--out {out} is a folder")
        check_output(out, _KIND)
    elif out.is_dir():
        files = [path for path in out.iterdir() if not path.name.startswith(".")]
        # A renamed sample still has a valid checksum, but the user means to keep it.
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


def project(args: Namespace) -> None:
    require_run(args.logdir)
    out = args.out or (Path() if args.url else args.logdir) / "projection.png"
    settings = settings_of(args.logdir)
    if out.suffix.lower() != ".png":
        raise ValueError(f"--out {out} must be a .png file")
    for path in out, out.with_suffix(".npy"):
        check_outside(path, args.image)
        check_output(path, _PROJECTION)
    check_outside(out, settings.data if settings and args.out else None)
    # Read the picture first, so that a bad file fails before TensorFlow's slow import.
    options = _reading_options(args.image, settings)
    _read(args.image, (8, 8, 3), options)

    classes = (settings.classes or []) if settings and settings.conditional else []
    number = class_number(args, settings)
    if number is None and len(classes) > _MOST_CLASSES:
        raise ValueError(f"this run has {len(classes)} classes; give the picture's with --label")
    labels = np.array(range(len(classes)) if number is None else [number]) if classes else None
    generator = image_generator(args, bool(classes))
    picture = _read(args.image, generator.outputs[0].shape[1:], options)
    black, white = value_range(args, settings, generator)
    found = _search(generator, black + picture[None] / 255 * (white - black), labels, args.steps)

    best = int(np.argmin(found.distances))
    both = np.stack([picture, to_uint8(found.images[best], (black, white))])
    latent = found.latents[best : best + 1].astype("<f4")
    with outputs([out, out.with_suffix(".npy")], _PROJECTION) as (picture_file, latent_file):
        picture_file.write_bytes(png(grid(both, 2), mark(_PROJECTION)))
        latent_file.write_bytes(npy_header(_PROJECTION, latent.shape, "<f4") + latent.tobytes())
    label = "" if labels is None else f", as class {classes[labels[best]]},"
    error = 255 / abs(white - black) * np.sqrt(found.distances[best])
    show(
        plain(
            f"Wrote {out} and its latent, {out.with_suffix('.npy').name}. "
            f"The picture{label} is off by {error:.1f} of 255 (root mean square)."
        )
    )


def _search(generator: Any, image: NDArray[Any], labels: Any, steps: int) -> Any:
    """Projects the image once per label. StyleGAN2 searches W+, which fits more images than Z."""
    from gantrain.networks._latents import halves, project

    images = image.repeat(1 if labels is None else len(labels), 0)
    if not (parts := halves(generator)):
        return project(generator, images, labels=labels, steps=steps)
    mapping, synthesis = parts
    noise = np.random.RandomState(0).randn(256, generator.inputs[0].shape[1]).astype(np.float32)
    if labels is None:
        return project(synthesis, images, candidates=mapping(noise), steps=steps)
    found = [
        project(synthesis, image, candidates=mapping([noise, np.full(256, label)]), steps=steps)
        for label in labels
    ]
    return type(found[0])(*map(np.concatenate, zip(*found, strict=True)))


def _reading_options(path: Path, settings: Recipe | None) -> dict[str, Any]:
    """Returns the `bands` and `value_range` with which to read a picture like the run's data.

    The data's range is not used if only one of the picture and the data has 8 bits.
    """
    if not settings or is_own(path, "sample"):  # A sample has 8 bits, whatever the data had.
        return {}
    deep = is_deep(path)
    scale: Any = settings.value_range if deep else None  # The fallback if the data is gone.
    if settings.data and not is_named(settings.data) and (deep or settings.value_range):
        with suppress(ValueError, OSError):
            data = load_source(settings.data, size=settings.size, **reading_options(settings))
            is_alike = deep == bool(data.deep_scale)
            scale = (data.deep_scale or settings.value_range) if is_alike else None
    return {"value_range": scale, "bands": settings.bands}


def _read(path: Path, shape: Any, options: dict[str, Any]) -> NDArray[np.uint8]:
    """Reads a picture, and rotates, scales and crops it as the training images were."""
    try:
        pixels = read_picture(path, (shape[0], shape[1]), **options)
    except ValueError as error:
        # Replace the loader's advice, since `project` has no flags for reading the picture.
        way_on = "; save it as an 8-bit grey or RGB picture"
        raise ValueError(re.sub(r"; set `(value_range|bands)`.*", way_on, str(error))) from error
    return with_channels(pixels, shape[2])


def apply(args: Namespace) -> None:
    require_run(args.logdir)
    start_tensorflow()
    options = {"step": args.step, "value_range": args.value_range, "progress": sys.stderr.isatty()}
    count = len(gantrain.recipes.apply(args.logdir, args.input, args.out, **options))
    _show_written(count, "picture", args.out)


def export(args: Namespace) -> None:
    require_run(args.logdir)
    if args.out.suffix.lower() in (".onnx", ".tflite"):
        raise ValueError(
            "an export is a .keras file or a SavedModel folder; export a folder, and convert that "
            "with tf2onnx or tf.lite.TFLiteConverter"
        )
    data = None
    with suppress(ValueError, FileNotFoundError):  # An export needs no intact settings.
        data = read(args.logdir).get("data")
    check_outside(args.out, data)
    start_tensorflow()
    from gantrain._store.export import load, write

    model, inputs, _ = load(args.logdir, step=args.step)
    write(load_generator(args)[0] if args.best else model, inputs, args.out)
    show(plain(f"Wrote {args.out}{', a SavedModel folder' if args.out.is_dir() else ''}"))
    if not args.out.is_dir():
        with zipfile.ZipFile(args.out) as archive:
            if b'"gantrain>' in archive.read("config.json"):
                say("to load its gantrain layers, first run `from gantrain import networks`")
