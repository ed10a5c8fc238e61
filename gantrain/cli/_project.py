"""`gantrain project`"""

import re
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gantrain._base.images import grid, png, to_uint8
from gantrain._base.outputs import check_output, is_own, mark, outputs
from gantrain.cli._arrays import npy_header
from gantrain.cli._console import plain, show
from gantrain.cli._runs import (
    check_outside,
    class_number,
    image_generator,
    require_run,
    settings_of,
)
from gantrain.cli._value_range import value_range
from gantrain.data._folders import is_deep, read_picture
from gantrain.data._load import load_source
from gantrain.data._named import is_named
from gantrain.recipes._dataset import reading_options
from gantrain.recipes._recipe import Recipe

_KIND = "projection"
# Without `--label`, every class is tried if there are at most this many.
_MOST_CLASSES = 20


def run(args: Namespace) -> None:
    require_run(args.logdir)
    out = args.out or (Path() if args.url else args.logdir) / "projection.png"
    settings = settings_of(args.logdir)
    if out.suffix.lower() != ".png":
        raise ValueError(f"--out {out} must be a .png file")
    for path in out, out.with_suffix(".npy"):
        check_outside(path, args.image)
        check_output(path, _KIND)
    check_outside(out, settings.data if settings and args.out else None)
    # A picture that cannot be read fails now, before TensorFlow's slow import.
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
    with outputs([out, out.with_suffix(".npy")], _KIND) as (picture_file, latent_file):
        picture_file.write_bytes(png(grid(both, 2), mark(_KIND)))
        latent_file.write_bytes(npy_header(_KIND, latent.shape, "<f4") + latent.tobytes())
    label = "" if labels is None else f", as class {classes[labels[best]]},"
    error = 255 / abs(white - black) * np.sqrt(found.distances[best])
    show(
        plain(
            f"Wrote {out} and its latent, {out.with_suffix('.npy').name}. "
            f"The picture{label} is off by {error:.1f} of 255 (root mean square)."
        )
    )


def _search(generator: Any, image: NDArray[Any], labels: Any, steps: int) -> Any:
    """Projects the image once for each label. StyleGAN2's styles reach more than its noise."""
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
    """A picture gets the scale of the run's data, unless only one of the two has 8 bits."""
    if not settings or is_own(path, "sample"):  # A sample has 8 bits, whatever the data had.
        return {}
    deep = is_deep(path)
    scale: Any = settings.value_range if deep else None  # This serves if the data is gone.
    if settings.data and not is_named(settings.data) and (deep or settings.value_range):
        with suppress(ValueError, OSError):
            data = load_source(settings.data, size=settings.size, **reading_options(settings))
            is_alike = deep == bool(data.deep_scale)
            scale = (data.deep_scale or settings.value_range) if is_alike else None
    return {"value_range": scale, "bands": settings.bands}


def _read(path: Path, shape: Any, options: dict[str, Any]) -> NDArray[np.uint8]:
    """Upright, scaled and cropped as training images are."""
    try:
        pixels = read_picture(path, (shape[0], shape[1]), **options)
    except ValueError as error:
        # Here `--value-range` is the generator's, and there is no `--bands`.
        way_on = "; save it as an 8-bit grey or RGB picture"
        raise ValueError(re.sub(r"; set `(value_range|bands)`.*", way_on, str(error))) from error
    coloured = Image.fromarray(np.broadcast_to(pixels, (*shape[:2], 3)))
    return np.asarray(coloured.convert("L" if shape[2] == 1 else "RGB")).reshape(shape)
