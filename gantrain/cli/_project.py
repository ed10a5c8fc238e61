"""`gantrain project`"""

from argparse import Namespace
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
from gantrain.data._folders import read_picture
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
    _read(args.image, (8, 8, 3), settings)

    classes = (settings.classes or []) if settings and settings.conditional else []
    number = class_number(args, settings)
    if number is None and len(classes) > _MOST_CLASSES:
        raise ValueError(f"this run has {len(classes)} classes; give the picture's with --label")
    labels = np.array(range(len(classes)) if number is None else [number]) if classes else None
    generator = image_generator(args, bool(classes))
    picture = _read(args.image, generator.outputs[0].shape[1:], settings)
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


def _read(path: Path, shape: Any, settings: Recipe | None) -> NDArray[np.uint8]:
    """Upright, scaled and cropped as training images are."""
    options = {}
    if settings and not is_own(path, "sample"):  # A sample has 8 bits, whatever the data had.
        options = {"value_range": settings.value_range, "bands": settings.bands}
    pixels = read_picture(path, (shape[0], shape[1]), **options)
    coloured = Image.fromarray(np.broadcast_to(pixels, (*shape[:2], 3)))
    return np.asarray(coloured.convert("L" if shape[2] == 1 else "RGB")).reshape(shape)
