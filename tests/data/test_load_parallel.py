"""Many cores give the same images as one, in bounded memory."""

import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from gantrain.data import _folders, _pixels, load
from tests.data.test_load_folders import picture, shades, write_folder, write_zip


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(_folders, "_THREADS", 4)


@pytest.mark.parametrize("write", [write_folder, write_zip])
def test_all_cores_decode_at_once_and_the_order_stays(tmp_path, monkeypatch, write):
    decode, together, waited = _pixels.render, threading.Barrier(4, timeout=20), []

    def later_ones_first(*args):
        if threading.current_thread() is not threading.main_thread():
            waited.append(together.wait())
            time.sleep(0.002 * (3 - waited[-1]))
        return decode(*args)

    monkeypatch.setattr(_pixels, "render", later_ones_first)
    files = {f"{i:02}.bmp": picture(i, 100) if i % 7 else b"text" for i in range(38)}
    loaded = load(write(tmp_path / "set", files))
    assert shades(loaded) == [i for i in range(38) if i % 7]
    assert len(waited) == 32
    assert [name for name, _ in loaded.skipped] == [f"{i:02}.bmp" for i in range(0, 40, 7)]


def test_an_error_stops_the_threads(tmp_path):
    write_folder(tmp_path, {f"{i:02}.bmp": picture(0, 4 + i) for i in range(50)})
    with pytest.raises(ValueError, match=r"00\.bmp is 4x4 and 01\.bmp is 5x5"):
        load(tmp_path)
    assert not [each for each in threading.enumerate() if each.name.startswith("gantrain-load")]


def test_loads_at_once_leave_pillow_as_it_was(tmp_path):
    folders = [write_folder(tmp_path / str(i), {"a.bmp": picture(i)}) for i in range(8)]
    before = list(warnings.filters), Image.MAX_IMAGE_PIXELS
    with ThreadPoolExecutor(4) as pool:
        assert [shades(data) for data in pool.map(load, folders)] == [[i] for i in range(8)]
    assert (warnings.filters, Image.MAX_IMAGE_PIXELS) == before


PEAK = """
import re, sys
from pathlib import Path
from gantrain.data import load

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

before = peak()
load(sys.argv[1])
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_large_pictures_take_under_16_bytes_a_pixel_of_one(tmp_path):
    """That is 4 GB at the limit of 250 megapixels."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "a.jpg", "b.jpg":
        Image.new("RGB", (5000, 5000), "teal").save(tmp_path / name, exif=exif)
    run = subprocess.run([sys.executable, "-c", PEAK, tmp_path], capture_output=True, check=True)
    assert int(run.stdout) < 16 * 5000**2
