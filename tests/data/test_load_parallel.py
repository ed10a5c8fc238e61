"""Many cores and a mapped file give the same images, in bounded memory."""

import pickle
import re
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gantrain import data
from gantrain.data import _folders, _mapped, _parallel, load
from tests.data.test_inputs import draws
from tests.data.test_load_folders import picture, shades, write_folder, write_zip


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(_parallel, "cores", lambda: 4)


@pytest.mark.parametrize("write", [write_folder, write_zip])
def test_all_cores_decode_at_once_and_the_order_stays(tmp_path, monkeypatch, write):
    decode, together, waited = _folders.decode, threading.Barrier(4, timeout=20), []

    def later_ones_first(*args):
        if threading.current_thread() is not threading.main_thread():
            waited.append(together.wait())
            time.sleep(0.002 * (3 - waited[-1]))
        return decode(*args)

    monkeypatch.setattr(_folders, "decode", later_ones_first)
    files = {f"{i:02}.bmp": picture(i, 100) if i % 7 else b"text" for i in range(41)}
    loaded = load(write(tmp_path / "set", files))
    assert shades(loaded) == [i for i in range(41) if i % 7]
    assert len(waited) == 40  # The first comes alone.
    assert [name for name, _ in loaded.skipped] == [f"{i:02}.bmp" for i in range(0, 40, 7)]


def test_what_is_under_way_fits_the_budget_or_is_alone(monkeypatch):
    monkeypatch.setattr(_parallel, "SHARED_BYTES", 100)
    sizes, held, seen = [10, 60, 60, 30, 500, 500, 5, 5, 99, 1] * 3, [], []

    def work(size):
        held.append(size)
        seen.append(held.copy())
        return size

    for size, expected in zip(_parallel.in_order(work, sizes, int), sizes, strict=True):
        time.sleep(0.002)
        assert size == expected
        held.remove(size)
    assert all(sum(each) <= 100 or len(each) == 1 for each in seen)


def test_an_error_stops_the_threads(tmp_path):
    write_folder(tmp_path, {f"{i:02}.bmp": picture(0, 4 + i) for i in range(50)})
    with pytest.raises(ValueError, match=r"00\.bmp is 4x4 and 01\.bmp is 5x5"):
        load(tmp_path)
    assert not [each for each in threading.enumerate() if each.name.startswith("gantrain-load")]


def test_a_large_file_acts_as_any_array(tmp_path, monkeypatch):
    monkeypatch.setattr(_mapped, "_RESIDENT_BYTES", 0)
    plain = np.random.RandomState(0).randint(0, 256, (9, 5, 4, 3), np.uint8)
    for index, pixels in enumerate(plain):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    images, rows = load(tmp_path).images, np.array([7, -1, 7, 0])
    assert isinstance(images, np.memmap)
    assert not images.flags.writeable
    for use in [
        lambda x: x[rows],
        lambda x: x[2:][::-1][rows[:0]],
        lambda x: x[rows.reshape(2, 2)],
        lambda x: x[rows, 1:, ..., 0],
        lambda x: x[[1, 2]],
        lambda x: x[np.arange(9) > 4],
        lambda x: x.reshape(-1)[rows],
        lambda x: x[1, 2, 3, 0],
        lambda x: x / 127.5 - 1,
        lambda x: x.mean(),
        lambda x: list(x),
        lambda x: pickle.loads(pickle.dumps(x))[rows],
    ]:
        np.testing.assert_array_equal(use(images), use(plain), strict=True)
    assert (type(images.max()), type(images + 1)) == (np.uint8, np.ndarray)
    with pytest.raises(IndexError):
        images[np.array([9])]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads what is resident from /proc.")
def test_an_epoch_leaves_little_of_the_file_resident(tmp_path, monkeypatch):
    monkeypatch.setattr(_mapped, "_RESIDENT_BYTES", 2**22)
    folder = write_folder(tmp_path / "set", {f"{i}.bmp": picture(i, 512) for i in range(128)})
    images = load(folder, cache_dir=tmp_path / "cache").images

    def resident():
        maps = Path("/proc/self/smaps").read_text()
        return 1024 * int(re.search(rf"{re.escape(str(tmp_path))}.*?Rss: *(\d+)", maps, re.S)[1])

    for use in [
        lambda: [image.max() for image in images],
        lambda: images[1:][np.arange(127)],
        lambda: draws(lambda: data.batches(images, 8, seed=0), 16),
    ]:
        use()
        assert resident() < images.nbytes / 3
    np.asarray(images).max()  # The measure does see a plain pass over the file.
    assert resident() == images.nbytes


def test_loads_that_overlap_keep_their_warnings_and_restore_the_settings(tmp_path, monkeypatch):
    decode, limits = _folders.decode, []
    begun, may_end = ([threading.Event(), threading.Event()] for _ in range(2))

    def held(*args):
        turn = int(begun[0].is_set())
        begun[turn].set()
        assert may_end[turn].wait(20)
        limits.append(Image.MAX_IMAGE_PIXELS)
        return decode(*args)

    monkeypatch.setattr(_folders, "decode", held)
    folders = [write_folder(tmp_path / name, {"a.bmp": picture(1)}) for name in "ab"]
    warnings.simplefilter("error")
    before, loads = (list(warnings.filters), Image.MAX_IMAGE_PIXELS), []
    with ThreadPoolExecutor(2) as pool:
        for folder, event in zip(folders, begun, strict=True):
            loads.append(pool.submit(load, folder))
            assert event.wait(20)
        with pytest.raises(UserWarning):
            warnings.warn("the program's own", stacklevel=1)
        for event, loading in zip(may_end, loads, strict=True):
            event.set()
            assert shades(loading.result()) == [1]
    assert limits == [125_000_000] * 2
    assert (warnings.filters, Image.MAX_IMAGE_PIXELS) == before


def test_a_thread_that_cannot_start_names_the_data(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MemoryError, match=r"of threads while reading .*pets"):
        load(write_folder(tmp_path / "pets", {"a.bmp": picture(1), "b.bmp": picture(2)}))
