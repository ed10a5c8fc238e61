"""Colour profiles, against the formulas that they stand for, and phones' HEIC files."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from gantrain.data import load
from tests.data.test_load_folders import write_zip

pytestmark = pytest.mark.filterwarnings("error")

# From linear RGB to XYZ under D50, as a profile has it.
P3 = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
GAMMA = 1.75
COLOURS = np.random.RandomState(0).randint(40, 216, (24, 32, 3), np.uint8)

# Each is QUARTERS at 48 by 64 pixels. turned.heic is stored on its side, as a phone held upright
# stores it; wide.heic has `profile()`; deep.heic has 10 bits.
HEIC = Path(__file__).parent / "heic"
QUARTERS = np.uint8([[(200, 60, 60), (60, 180, 80)], [(70, 70, 200), (128, 128, 128)]])


def profile(space=b"RGB "):
    """An ICC profile with `GAMMA`, and in colour the primaries of Display P3."""

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(x * 65536) for x in values))

    curve = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(GAMMA * 256))
    white = xyz([0.9642, 1, 0.8249])
    tags = {b"wtpt": white}
    if space == b"GRAY":
        tags[b"kTRC"] = curve
    else:
        for name, column in zip([b"r", b"g", b"b"], P3.T, strict=True):
            tags |= {name + b"XYZ": xyz(column), name + b"TRC": curve}
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", end, len(content))
        end += len(content)
    fields = end, b"\2\x10", b"mntr", space, b"XYZ ", b"acsp", white[8:]
    return struct.pack(">I4x4s4s4s4s12x4s28x12s48x", *fields) + table + b"".join(tags.values())


def in_srgb(pixels):
    linear = (pixels / 255) ** GAMMA
    if pixels.shape[-1] == 3:
        linear = (linear @ (np.linalg.inv(SRGB) @ P3).T).clip(0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
def test_a_profile_is_applied(tmp_path, name):
    Image.fromarray(COLOURS).save(tmp_path / name, icc_profile=profile())
    with Image.open(tmp_path / name) as image:
        stored = np.asarray(image)
    np.testing.assert_allclose(load(tmp_path).images[0], in_srgb(stored), atol=2)


@pytest.mark.parametrize("space", [b"GRAY", b"RGB "])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "P", "I;16"])
def test_grey_stays_grey(tmp_path, space, mode):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    image = Image.fromarray(np.uint16(ramp) * 257 if mode == "I;16" else ramp).convert(mode)
    image.save(tmp_path / "a.png", icc_profile=profile(space))
    images = load(tmp_path).images
    assert images.shape == (1, 16, 16, 1)
    np.testing.assert_allclose(images[0], in_srgb(ramp[..., None]), atol=1)


def test_the_background_comes_after_the_profile(tmp_path):
    image = Image.fromarray(COLOURS)
    image.putalpha(51)
    image.save(tmp_path / "a.png", icc_profile=profile())
    np.testing.assert_allclose(load(tmp_path).images[0], 204 + in_srgb(COLOURS) / 5, atol=1)


def test_a_profile_of_srgb_changes_nothing(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(COLOURS).save(tmp_path / "a.png", icc_profile=srgb)
    np.testing.assert_array_equal(load(tmp_path).images[0], COLOURS)


@pytest.mark.parametrize(
    "content",
    [b"rubbish", profile()[:200], profile(b"CMYK"), profile(b"GRAY")],
    ids=["rubbish", "cut", "CMYK", "grey"],
)
def test_an_unusable_profile_leaves_the_colours_as_stored(tmp_path, content):
    Image.fromarray(COLOURS).save(tmp_path / "a.png", icc_profile=content)
    np.testing.assert_array_equal(load(tmp_path).images[0], COLOURS)


def test_other_decoders_are_imported_only_for_their_files(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "a.jpg")
    code = "import sys, gantrain; gantrain.data.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert {"PIL", "pillow_heif", "tifffile", "imagecodecs"} & set(modules) == {"PIL"}


@pytest.mark.parametrize("zipped", [False, True])
def test_heic_is_upright_and_in_srgb(tmp_path, zipped):
    files = {path.name: path.read_bytes() for path in HEIC.iterdir()}
    data = load(write_zip(tmp_path / "a.zip", files) if zipped else HEIC)
    assert data.images.shape == (3, 48, 64, 3)
    expected = QUARTERS, QUARTERS, in_srgb(QUARTERS)
    np.testing.assert_allclose(data.images[:, 12::24, 16::32], expected, atol=4)
    assert "HEIF" not in Image.OPEN  # The program's own Pillow is as it was.


def test_heic_is_skipped_if_damaged(tmp_path):
    content = Path(shutil.copy(HEIC / "turned.heic", tmp_path)).read_bytes()
    (tmp_path / "cut.heic").write_bytes(content[:-40])
    (tmp_path / "header.heic").write_bytes(content[:100])
    Image.new("RGB", (64, 48)).save(tmp_path / "plain.png")
    assert [name for name, _ in load(tmp_path).skipped] == ["cut.heic", "header.heic"]
