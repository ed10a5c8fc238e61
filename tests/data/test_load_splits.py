"""Folders and zips that are split into images to train on and images to hold out."""

import json

import pytest

from gantrain.data import load
from gantrain.data._load import load_fitting
from tests.data.test_load_folders import picture, shades, write_folder, write_zip

pytestmark = pytest.mark.filterwarnings("error")


def files(*names):
    return {name: picture(shade) for shade, name in enumerate(names)}


def held(data):
    return data.held_out[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train", "valid"),
        ("Train", "TEST"),
        ("all/TRAIN", "all/Val"),
        ("train", "validation"),
        ("training", "testing"),
        ("Training", "Test"),
    ],
)
def test_the_other_part_is_held_out(tmp_path, write, train, other):
    names = f"{train}/cats/a.png", f"{other}/ants/a.png", f"{train}/dogs/a.png", f"{other}/b.png"
    source = write(tmp_path / "set", files(*names) | {"README": b"text"})
    for _ in range(2):
        data = load(source)
        assert (shades(data), held(data)) == ([0, 2], [1, 3])
        assert (data.classes, data.labels.tolist()) == (("cats", "dogs"), [0, 1])
        assert [name for name, _ in data.skipped] == ["README"]


def test_of_three_parts_the_test_images_are_left_alone(tmp_path):
    data = load(write_folder(tmp_path, files("train/a.png", "valid/a.png", "test/a.png")))
    assert (shades(data), held(data), data.labels) == ([0], [1], None)
    assert data.skipped == (("test", "unused, as valid/ is held out"),)


@pytest.mark.parametrize(
    ("table", "prefix"), [("dataset.json", "train/"), ("train/dataset.json", "")]
)
def test_a_table_need_only_label_the_training_images(tmp_path, table, prefix):
    labels = json.dumps({"labels": [[f"{prefix}a.png", "y"], [f"{prefix}b.png", "x"]]}).encode()
    write_folder(tmp_path, files("train/a.png", "train/b.png", "test/a.png") | {table: labels})
    data = load(tmp_path)
    assert (data.classes, data.labels.tolist(), held(data)) == (("x", "y"), [1, 0], [2])


def test_trains_may_be_a_class(tmp_path):
    data = load(write_folder(tmp_path, files("bus/a.png", "train/a.png")))
    assert (data.classes, data.held_out) == (("bus", "train"), None)


@pytest.mark.parametrize(
    ("names", "why"),
    [
        (["train/a.png", "test/a.png", "extra/a.png"], "extra/ lies beside test/ and train/"),
        (["train/a.png", "test/a.png", "cover.png"], "cover.png lies beside"),
        (["train/a.png", "val/a.png", "valid/a.png"], "both val/ and valid/"),
        (["test/a.png", "valid/a.png"], "no images in a train/"),
        (["cats/train/a.png", "cats/test/a.png", "dogs/train/a.png"], "inside the classes"),
    ],
)
def test_an_unclear_split_is_all_data_and_says_so(tmp_path, names, why):
    with pytest.warns(UserWarning, match=why):
        data = load(write_folder(tmp_path, files(*names)))
    assert (len(data.images), data.held_out) == (len(names), None)


def test_the_first_rules_know_no_split(tmp_path):
    load(write_folder(tmp_path, files("train/a.png", "test/a.png")))
    data = load_fitting(tmp_path, None, None, False, first_rules=True)
    assert (shades(data), data.classes, data.held_out) == ([1, 0], ("test", "train"), None)


@pytest.mark.parametrize("above", ["", "all/"])
def test_the_test_images_never_stand_in_for_unreadable_training_images(tmp_path, above):
    contents = files(f"{above}test/cats/a.png") | {f"{above}Train/cats/b.png": b"no", "a.txt": b"x"}
    with pytest.raises(ValueError, match="readable images in test/, but none in Train/"):
        load(write_folder(tmp_path, contents))
