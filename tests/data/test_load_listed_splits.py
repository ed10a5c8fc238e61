"""Splits that a table or an array records, and images that must not vanish or be misread."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gantrain.data import load
from tests.data.test_load_folders import shades, write_folder
from tests.data.test_load_splits import files, held

IMAGES = np.random.RandomState(0).randint(0, 256, (6, 16, 20), np.uint8)
FLAT = files(*(f"images/{name}.png" for name in "abcdef"))


def table(heading, values, prefix=""):
    rows = (f"{prefix}{name}.png,cat,{x}" for name, x in zip("abcdef", values, strict=True))
    return "\n".join([f"file,label,{heading}", *rows]).encode()


SPLIT = table("part", ["train"] * 3 + ["dev", "test", "extra"])


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": SPLIT},
        {"data.csv": SPLIT},
        {"metadata.csv": SPLIT, "dataset.json": b'{"labels": null}'},
        {"labels.csv": table("is_valid", [False] * 4 + [True] * 2)},
        {"labels.csv": table("Split", [0, 0, 0, 1, 2, 2], "/home/pets/images/")},
        {"train.csv": b"id,label\na,0\nb,1\nc,0\nd,1", "test.csv": b"id\ne\nf"},
        {"val.txt": b"images/e.png\n"},
    ],
)
def test_a_split_in_any_table_is_refused(tmp_path, tables):
    source = write_folder(tmp_path / "set", FLAT | tables)
    for labels_from in None, "none":
        with pytest.raises(ValueError, match=r"marks some of the images .* `ignore_splits`"):
            load(source, labels_from=labels_from)
    assert len(load(source, labels_from="none", ignore_splits=True).images) == 6


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": table("text", ["a train", "a test", "b", "c", "d", "e"])},
        {"metadata.csv": table("test_result", "++--+-")},
        {"metadata.csv": table("split", ["train"] * 6)},
        {"test.csv": table("split", ["test"] * 6)},
    ],
)
def test_other_tables_are_no_split(tmp_path, tables):
    assert len(load(write_folder(tmp_path / "set", FLAT | tables)).images) == 6


def test_tables_may_repeat_the_split_of_the_folders(tmp_path):
    tables = {"train.csv": b"id,label\n0,a\n1,b", "test.csv": b"id\n0"}
    content = files("train/0.png", "train/1.png", "test/0.png") | tables
    data = load(write_folder(tmp_path / "set", content))
    assert (shades(data), held(data), data.classes) == ([0, 1], [2], ("a", "b"))


@pytest.mark.parametrize("above", ["pets/", "/home/me/pets/", "C:\\Pets\\", "../pets/"])
def test_a_tables_paths_may_start_above_it(tmp_path, above):
    rows = f"file,label\n{above}x/a.png,dog\n{above}y/a.png,cat\n{above}gone/a.png,ant"
    content = files("x/a.png", "y/a.png") | {"metadata.csv": rows.encode()}
    data = load(write_folder(tmp_path / "pets", content))
    assert (data.classes, data.labels.tolist()) == (("cat", "dog"), [1, 0])


@pytest.mark.parametrize("ending", ["A", "a", "img", "image", "sets", "split", "dir"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_word_may_be_joined_to_the_mark(tmp_path, ending, case):
    content = files(case(f"train{ending}/a.png"), case(f"test{ending}/a.png"))
    data = load(write_folder(tmp_path / "set", content))
    assert (shades(data), held(data), data.classes) == ([0], [1], ())


@pytest.mark.parametrize(
    "split",
    [
        {"split": np.array(["train"] * 4 + ["test"] * 2)},
        {"part": np.array([b"train"] * 4 + [b"test"] * 2)},
        {"split": np.array(["train"] * 4 + ["test"] * 2, object)},
        {"is_test": np.arange(6) > 3},
        {"test_idx": np.array([4, 5])},
    ],
)
def test_a_split_in_an_array_is_refused(tmp_path, split):
    np.savez(path := tmp_path / "a.npz", images=IMAGES, labels=np.arange(6), **split)
    with pytest.raises(ValueError, match=r"marks some of the images .* `ignore_splits`"):
        load(path)
    assert len(load(path, ignore_splits=True).images) == 6


@pytest.mark.parametrize("labels_from", [None, "none"])
def test_no_array_of_images_vanishes(tmp_path, labels_from):
    np.savez(path := tmp_path / "a.npz", IMAGES[:4], np.arange(4), IMAGES[4:], x_val=IMAGES)
    assert set(dict(load(path, labels_from=labels_from).skipped)) == {"arr_2", "x_val"}
    np.savez(path, *np.split(IMAGES, 3))
    with pytest.raises(ValueError, match="join the images into one array"):
        load(path, labels_from=labels_from)


def test_the_bands_of_a_plainly_written_tiff_are_no_frames(tmp_path):
    (folder := tmp_path / "set").mkdir()
    last = IMAGES.transpose(1, 2, 0)
    for stored in IMAGES, last:
        tifffile.imwrite(folder / "a.tif", stored)
        assert_array_equal(load(folder, bands=[5, 0, 2]).images, last[None][..., [5, 0, 2]])
    with pytest.raises(ValueError, match="it has 6 bands"):
        load(folder, frames="all")
