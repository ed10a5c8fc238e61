"""Runs an image-to-image generator on arrays and files of any size."""

import itertools
import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import is_zipfile

import numpy as np
from PIL import Image
from tqdm import tqdm

from gantrain._base.images import grid, is_images, png, to_uint8, with_channels
from gantrain._base.outputs import check_output, mark, output
from gantrain._store.remote import local
from gantrain.data._folders import inspected, read_picture
from gantrain.data._image_set import Pixels
from gantrain.data._listing import File, listed, open_file
from gantrain.data._load import checked_options
from gantrain.recipes import _settings
from gantrain.recipes._dataset import log

_KIND = "translation"
_JPEG = ".jpg", ".jpeg"
_SMALLEST = 32  # Smaller images are padded, since a network's reflection padding may exceed them.
# In output pixels: the distance between tiles, the context margin on each side of a tile, and the
# width of the cross-fade between neighbouring tiles.
_STRIDE, _MARGIN, _FADE = 768, 128, 64


class _Translator:
    """Applies a generator to one uint8 image at a time, in overlapping tiles if it is large."""

    def __init__(self, generator: Any, value_range: Sequence[float] = (-1, 1)) -> None:
        shapes = [x.shape for x in getattr(generator, "inputs", None) or ()]
        if len(shapes) != 1 or not is_images(shapes[0]) or any(shapes[0][1:3]):
            raise ValueError(
                "this needs a generator that takes images of any size, as from "
                "`keras.Input([None, None, 3])`; for one that takes noise, use `sample`"
            )
        self._channels, (self._black, self._white) = shapes[0][3], value_range
        self._generator, self._run = generator, _traced(generator)
        probe = self._whole(np.zeros([_SMALLEST, _SMALLEST, self._channels], np.uint8), self._run)
        self._scale, self._output_channels = len(probe) // _SMALLEST, probe.shape[2]
        if not self._scale or probe.shape[:2] != (self._scale * _SMALLEST,) * 2:
            raise ValueError("the generator's output must be a whole multiple of its input's size")

    def _scaled(self, image: Pixels) -> Any:
        return image[None].astype(np.float32) * ((self._white - self._black) / 255) + self._black

    def _whole(self, image: Pixels, run: Any) -> Pixels:
        lack = [(0, max(_SMALLEST - side, 0)) for side in image.shape[:2]]
        made = run(padded := self._scaled(np.pad(image, [*lack, (0, 0)], "edge")))[0]
        height, width = (side * len(made) // padded.shape[1] for side in image.shape[:2])
        return to_uint8(made, (self._black, self._white))[:height, :width]

    def __call__(self, image: Pixels) -> Pixels:
        from gantrain.networks._pix2pix import with_statistics_of

        image = with_channels(image, self._channels)
        if all(len(self._tiles(side)) == 1 for side in image.shape[:2]):
            return self._whole(image, self._run)
        with with_statistics_of(self._scaled(_mosaic(image)), self._generator) as has_changed:
            return self._in_tiles(image, _traced(self._generator) if has_changed else self._run)

    def _in_tiles(self, image: Pixels, run: Any) -> Pixels:
        scale = self._scale
        height, width = (scale * side for side in image.shape[:2])
        result = np.zeros([height, width, self._output_channels], np.uint8)
        tiles = itertools.product(*map(self._tiles, image.shape[:2]))
        for (rows, down), (columns, across) in tiles:
            made = self._whole(image[rows, columns], run)[: len(down), : len(across)]
            top, left = rows.start * scale, columns.start * scale
            place = result[top : top + len(down), left : left + len(across)]
            share = np.outer(down, across)[..., None]
            place[:] = np.round(share * made + (1 - share) * place)
        return result

    def _tiles(self, length: int) -> list[tuple[slice, Any]]:
        """Returns each tile's input slice along one axis, and its output's blending weights."""
        stride, margin = (-(-x // (16 * self._scale)) * 16 for x in (_STRIDE, _MARGIN))
        tiles = []
        for start in range(0, max(length - 2 * margin, 1), stride):
            stop = min(start + stride + 2 * margin, length)
            # The far margin is used only until the next tile has faded in.
            unused = 0 if stop == length else margin * self._scale - _FADE // 2
            inside = np.arange((stop - start) * self._scale - unused, dtype=np.float32)
            rising = (inside - margin * self._scale) / _FADE + 0.5
            tiles.append((slice(start, stop), rising.clip(0 if start else 1, 1)))
        return tiles


def _traced(generator: Any) -> Any:
    """Returns the generator as a `tf.function`, which frees activations that eager Keras keeps."""
    import tensorflow as tf

    signature = [tf.TensorSpec([1, None, None, generator.inputs[0].shape[3]])]
    return tf.function(partial(generator, training=False), signature, autograph=False)


def _mosaic(image: Pixels) -> Pixels:
    """Returns a mosaic of 8x8 patches of 64 pixels, sampled evenly across the image."""
    starts = ((np.arange(8)[:, None] + 0.5) * side / 8 - 32 for side in image.shape[:2])
    rows, columns = ((start.astype(int) + np.arange(64)).ravel() for start in starts)
    return np.asarray(image.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))


def translate(generator: Any, images: Any) -> Pixels:
    """Returns the translations of uint8 `images` `[n, height, width, 1 or 3]`, as such an array.

    Images are translated one at a time. A result of over 1,024 pixels is made in overlapping tiles.

    Args:
        generator: What `recipes.train` or `load_generator` returned for a `Translation`.
        images: All of one size. They are converted to grey or colour if the generator needs that.
    """
    if not is_images(getattr(images, "shape", ())) or images.dtype != np.uint8 or not len(images):
        raise ValueError("`images` must be a uint8 array [n, height, width, 1 or 3].")
    translator = _Translator(generator)
    return np.stack([translator(images[row]) for row in range(len(images))])


def apply(
    logdir: str | os.PathLike[str],
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    step: int | None = None,
    value_range: Sequence[float] | None = None,
    progress: bool = False,
) -> list[Path]:
    """Translates picture files as `gantrain apply` does, and returns the paths that it wrote.

    Args:
        logdir: The run folder of a `Translation`, or its URL.
        source: A picture, or a folder or zip of them. A file that cannot be read is logged.
        out: A folder, or for one picture a `.png` or `.jpg` file. A JPEG keeps its name, and any
            other picture becomes a PNG. Only gantrain's own, unchanged results are ever replaced.
        step: The global step of any checkpoint that the run has kept, in place of the newest.
        value_range: For a run of your own four steps, the generator's values for black and white.
        progress: Whether to show a progress bar on standard error.
    """
    import gantrain

    folder, source, out = local(logdir), Path(source).expanduser(), Path(out).expanduser()
    stored = _settings.read(folder) if (folder / "settings.json").exists() else {}
    if not stored and value_range is None:
        raise ValueError(
            f"{logdir} is not a recipe's run, so give its generator's black and white as "
            "`value_range`, such as -1,1"
        )
    _settings.check_outside(out, stored.get("data"), "the output")
    reading = {"bands": stored.get("bands"), "frames": stored.get("frames")}
    is_file = source.is_file() and not is_zipfile(source)
    alone = nullcontext([File(source.name, partial(open_file, source))])
    with alone if is_file else listed(source, checked_options()) as files:
        pictures, skipped = inspected(files, checked_options(**reading, lenient=True))
        names = _destinations(list(pictures), source, out, is_file)
        generator = gantrain.load_generator(logdir, step=step)
        translator, written = _Translator(generator, value_range or (-1, 1)), []
        for name, picture in tqdm(pictures.items(), "Translating", disable=not progress):
            scale = None if picture.is_8_bit else stored.get("input_range")
            try:
                pixels = read_picture(picture.file, None, value_range=scale, **reading)
            except ValueError as error:
                skipped[name] = str(error.__cause__)
                continue
            _save(grid(translator(pixels)[None]), names[name])
            written.append(names[name])
    for name, why in skipped.items():  # Drop the loader's advice, which is about training flags.
        log.warning("skipped %s: %s", name, why.partition("; set `")[0])
    if not written:
        raise ValueError(f"{source} holds no picture that can be read")
    return written


def _destinations(names: list[str], source: Path, out: Path, is_file: bool) -> dict[str, Path]:
    """Returns each picture's output path. All paths are checked before any file is written."""
    is_named = is_file and out.suffix.lower() in (".png", *_JPEG)
    if not is_named and (out.is_file() or (out.suffix[1:].isalpha() and not out.is_dir())):
        raise ValueError(f"{out} must be a folder, or for one picture a .png or .jpg file")
    paths: dict[str, Path] = {}
    taken: dict[str, str] = {}
    for name in names:
        keeps_name = PurePosixPath(name).suffix.lower() in (".png", *_JPEG)
        path = out if is_named else out / name if keeps_name else (out / name).with_suffix(".png")
        if path.resolve().is_relative_to(source.resolve()) or (
            path.exists() and is_file and path.samefile(source)
        ):
            raise ValueError(f"{path} would overwrite or add to the input; write somewhere else")
        if (other := taken.setdefault(str(path).casefold(), name)) != name:
            raise ValueError(f"{other} and {name} would both become {path}; rename one")
        check_output(path, _KIND)
        paths[name] = path
    return paths


def _save(picture: Image.Image, path: Path) -> None:
    with output(path, _KIND) as partial_file:
        if path.suffix.lower() in _JPEG:
            picture.save(partial_file, "JPEG", quality=95, subsampling=0, comment=mark(_KIND))
        else:
            partial_file.write_bytes(png(picture, mark(_KIND)))
