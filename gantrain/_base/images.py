"""Converts and resizes images, and tiles a batch of them into one picture."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin


def is_images(shape: Any) -> bool:
    """Whether a shape is `[n, height, width, 1 or 3]`."""
    return bool(len(shape) == 4 and shape[3] in (1, 3))


def to_uint8(images: Any, value_range: tuple[float, float]) -> NDArray[np.uint8]:
    low, high = value_range
    scaled = (np.asarray(images, np.float32) - low) * (255 / ((high - low) or 1))
    pixels: NDArray[np.uint8] = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
    return pixels


def resized(pixels: NDArray[np.uint8], sides: Any) -> NDArray[np.uint8]:
    """Resizes one image `[height, width, 1 or 3]` to `sides`, (height, width), bicubically."""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(picture.resize(tuple(sides)[::-1], Image.Resampling.BICUBIC)))


def with_channels(pixels: NDArray[np.uint8], channels: int) -> NDArray[np.uint8]:
    """Converts one image `[height, width, 1 or 3]` to 1 channel (grey) or 3 channels (RGB)."""
    if pixels.shape[2] > channels:
        return np.atleast_3d(np.asarray(Image.fromarray(pixels).convert("L")))
    return np.broadcast_to(pixels, (*pixels.shape[:2], channels))


def tile(images: Any, rows: int, columns: int, library: Any = np) -> Any:
    """Tiles `[rows * columns, h, w, c]` into `[rows * h, columns * w, c]`, in NumPy or TF."""
    height, width, channels = images.shape[1:]
    cells = library.reshape(images, [rows, columns, height, width, channels])
    by_line = library.transpose(cells, [0, 2, 1, 3, 4])
    return library.reshape(by_line, [rows * height, columns * width, channels])


def grid(pixels: NDArray[np.uint8], columns: int | None = None) -> Image.Image:
    """Lays uint8 `[n, height, width, 1 or 3]` out row by row, by default in a square."""
    if not is_images(pixels.shape):
        raise ValueError(f"Images must be [n, height, width, 1 or 3], not {list(pixels.shape)}.")
    columns = columns or math.ceil(math.sqrt(len(pixels)))
    padded = np.pad(pixels, [(0, -len(pixels) % columns), (0, 0), (0, 0), (0, 0)])
    picture = tile(padded, len(padded) // columns, columns)
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def png(picture: Image.Image, software: str = "") -> bytes:
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    if software:
        notes.add_text("Software", software)
    picture.save(file, "PNG", pnginfo=notes)
    return file.getvalue()
