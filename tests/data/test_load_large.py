"""Large pictures go in strips, to the same pixels as Pillow gives for the whole."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from gantrain.data import _decoding, _upright, load
from tests.data.test_load_folders import write_zip


@pytest.fixture
def in_strips(monkeypatch):
    monkeypatch.setattr(_decoding, "_WHOLE_PIXELS", 0)
    monkeypatch.setattr(_upright, "STRIP_PIXELS", 500)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "I;16"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_strips_change_no_pixel(tmp_path, in_strips, mode, orientation):
    random = np.random.RandomState(orientation)
    values = random.randint(0, 256, (*random.randint(20, 200, 2), 4), np.uint8)
    image = Image.fromarray(values).convert("L" if mode == "I;16" else mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    saved = Image.fromarray(np.uint16(image) * 257) if mode == "I;16" else image
    saved.save(tmp_path / "a.png", exif=exif)
    image.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    whole = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    for size in None, (16, 16), (7, 31), (230, 90):
        expected = ImageOps.fit(whole, size[::-1], Image.Resampling.LANCZOS) if size else whole
        assert (load(tmp_path, size=size).images[0] == np.asarray(expected)).all()


def test_strips_suit_any_proportions(tmp_path, in_strips):
    random = np.random.RandomState(0)
    for index in range(60):
        image = Image.fromarray(random.randint(0, 256, random.randint(5, 100, 2), np.uint8))
        image.save(tmp_path / f"{index:02}.png")
    for size in (11, 23), (49, 7):
        for path, pixels in zip(
            sorted(tmp_path.iterdir()), load(tmp_path, size=size).images, strict=True
        ):
            with Image.open(path) as image:
                expected = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
            np.testing.assert_array_equal(pixels[..., 0], expected)


def test_floats_have_one_scale_for_all_strips(tmp_path, in_strips):
    ramp = np.arange(256, dtype=np.float32)[:, np.newaxis].repeat(200, axis=1)
    Image.fromarray(ramp).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(load(tmp_path).images[0, ..., 0], ramp)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.parametrize(
    "exif", [b"Exif\0\0rubbish!", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0I"]
)
def test_damaged_exif_is_passed_over(tmp_path, name, exif):
    Image.new("L", (8, 6), 255).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(load(tmp_path).images, np.full((1, 6, 8, 1), 255))


def test_a_file_whose_decoder_needs_too_much_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(_decoding, "MAX_DECODER_BYTES", 5 * 500**2)
    for name in "a.png", "b.webp":
        Image.new("RGB", (500, 500)).save(tmp_path / name)
    ((name, why),) = load(tmp_path).skipped
    assert (name, "of memory to decode" in why) == ("b.webp", True)


PEAK = """
import re, sys
from pathlib import Path
from gantrain.data import _parallel, load

_parallel.SHARED_BYTES = 2 * 10**8  # Too little for two of these pictures.

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

before = peak()
load(sys.argv[1], size=64), load(sys.argv[1])
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_memory_holds_one_copy_of_one_picture(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "a.jpg", "b.jpg", "c.jpg":
        Image.new("RGB", (5000, 5000), "teal").save(tmp_path / name, exif=exif)
    run = subprocess.run([sys.executable, "-c", PEAK, tmp_path], capture_output=True, check=True)
    assert int(run.stdout) < 6 * 5000**2


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif"])
def test_a_large_picture_in_a_zip_can_be_scaled(tmp_path, in_strips, name):
    Image.new("L", (40, 30), 90).save(tmp_path / name)
    path = write_zip(tmp_path / "a.zip", {name: (tmp_path / name).read_bytes()})
    np.testing.assert_array_equal(load(path, size=8).images, np.full((1, 8, 8, 1), 90))
