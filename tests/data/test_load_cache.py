"""The cache changes no result, and touches nothing but its own entries."""

import errno
import itertools
import os

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from gantrain.data import _arrays, _folders, load
from gantrain.data._image_set import NeedsSizeError
from gantrain.data._load import load_source
from tests.data.test_load_folders import PETS, assert_pets, picture, shades, write_folder, write_zip


@pytest.fixture
def pets(tmp_path):
    return write_folder(tmp_path / "pets", PETS)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_an_entry_that_is_cut_anywhere_is_mended(pets, cache):
    expected = load(pets, cache_dir=cache).skipped
    path = next(cache.rglob("pixels"))
    whole = path.read_bytes()
    for damaged in [*(whole[:end] for end in range(0, len(whole), 13)), whole[1:], b"x" + whole]:
        path.write_bytes(damaged)
        assert_pets(data := load(pets, cache_dir=cache))
        assert data.skipped == expected


def test_each_way_of_reading_has_its_own_entry(pets, cache):
    for _ in range(2):
        assert shades(load(pets, cache_dir=cache, value_range=(0, 51))) == [5, 10, 15, 20, 25, 30]
        assert shades(load(pets, cache_dir=cache, bands=[3])) == [255] * 6
        assert_pets(load(pets, cache_dir=cache))


def test_a_change_that_no_date_shows_is_noticed(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(_arrays, "_IN_MEMORY_BYTES", 0)
    # A second write through a map changes none of the file's dates.
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (1, 8, 8))
    file = np.memmap(write_folder(tmp_path / "set", {"a.bmp": picture(0)}) / "a.bmp")
    for shade in 7, 9:
        array[:] = file[-16:] = shade
        for source in "a.npy", "set":
            assert shades(load(tmp_path / source, cache_dir=cache)) == [shade]


def test_a_zip_that_is_damaged_later_loses_that_member(tmp_path, cache):
    path = write_zip(tmp_path / "a.zip", {"a.bmp": picture(1), "b.bmp": picture(77)}, 0)
    assert shades(load(path, cache_dir=cache)) == [1, 77]
    path.write_bytes(path.read_bytes().replace(bytes([77] * 16), bytes(16)))
    assert shades(load(path, cache_dir=cache)) == [1]


def test_a_passing_fault_is_not_remembered(pets, cache, monkeypatch):
    frames, opened = _folders.frames, itertools.count()

    def failing(stream, *args):
        if stream.name.endswith("z.png") and next(opened):  # Its header is read, and no more.
            raise OSError(errno.EIO, "Input/output error")
        return frames(stream, *args)

    with monkeypatch.context() as patch:
        patch.setattr(_folders, "frames", failing)
        with pytest.raises(ValueError, match=r"pets: cats/z.png: Input/output error"):
            load(pets, cache_dir=cache)
    assert_pets(load(pets, cache_dir=cache))


def test_cached_images_can_still_be_too_large(pets, cache):
    load(pets, cache_dir=cache)
    with pytest.raises(NeedsSizeError, match="4x4"):
        load_source(pets, cache_dir=cache, max_side=3)


@pytest.mark.parametrize("place", [".", "cats"])
def test_the_cache_may_share_a_folder_with_the_images(pets, cache, place):
    write_folder(pets, {f"{'ab' * 8}/{name}": b"old" for name in ["pixels", "notes.json"]})
    before = {path: path.read_bytes() for path in pets.rglob("*") if path.is_file()}
    for cache_dir in pets / place, pets / place, cache:
        assert_pets(load(pets, cache_dir=cache_dir))
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_cache_that_cannot_be_written_serves_what_it_has(pets, cache, monkeypatch):
    def refuse(_):
        raise OSError(errno.EROFS, "Read-only file system")

    load(pets, cache_dir=cache)
    monkeypatch.setattr("gantrain._base.cache.FileLock", refuse)
    assert_pets(load(pets, cache_dir=cache))
    with pytest.raises(OSError, match=r"cannot cache .*pets in .*cache: Read-only"):
        load(pets, size=2, cache_dir=cache)


def test_a_disk_that_fills_is_named_and_left_clean(pets, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"in .*cache: No space left"):
        load(pets, cache_dir=cache)
    assert {path.name for path in cache.glob("*/*")} <= {"lock"}


def test_a_lack_of_memory_names_the_file(tmp_path, cache, monkeypatch):
    def exhausted(_):
        raise MemoryError

    Image.new("L", (4, 4)).save(tmp_path / "map.png")
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", exhausted)
    with pytest.raises(MemoryError, match=r"out of memory while reading map\.png"):
        load(tmp_path, cache_dir=cache)
