"""Folders and zips that are split into images to train on and images to hold out."""

import json

import pytest

from gantrain.data import load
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
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("train2017", "val2017"),
        ("TrainImages", "TestImages"),
        ("trainset", "hold-out"),
        ("training data/train", "training data/eval"),
        ("my_test/train", "my_test/val"),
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
    assert data.skipped == (("test", "unused, as the validation images are held out"),)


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
    ("names", "classes"),
    [
        (["cats/train/a.png", "dogs/train/a.png", "cats/test/a.png"], ("cats", "dogs")),
        (["trainA/a.png", "trainB/a.png", "testA/a.png"], ("trainA", "trainB")),
        (["train/invalid/a.png", "train/valid/a.png", "test/valid/a.png"], ("invalid", "valid")),
        (["train/contest/a.png", "train/valley/a.png", "val/a.png"], ("contest", "valley")),
    ],
)
def test_classes_around_a_split(tmp_path, names, classes):
    data = load(write_folder(tmp_path, files(*names)))
    assert (shades(data), held(data), data.classes) == ([0, 1], [2], classes)


def test_a_loose_picture_beside_the_parts_is_listed_and_needs_no_size(tmp_path):
    data = load(write_folder(tmp_path, files("train/a", "test/a") | {"cover.png": picture(9, 7)}))
    assert (shades(data), held(data), list(dict(data.skipped))) == ([0], [1], ["cover.png"])


@pytest.mark.parametrize(
    ("names", "why"),
    [
        (["train/a.png", "test/a.png", "extra/a.png"], "extra/a.png"),
        (["test/a.png", "valid/a.png"], "test/a.png"),
        (["a.png", "test_images/a.png"], "a.png"),
        (["cats/a.png", "cats/val/a.png", "dogs/a.png"], "cats/a.png"),
        (["train/a.png", "train/val/a.png", "test/a.png"], "train/val/a.png"),
        (["train/a.png", "train/val/a.png", "bus/a.png"], "bus/a.png"),
    ],
)
def test_an_unclear_split_is_refused_unless_splits_are_ignored(tmp_path, names, why):
    with pytest.raises(ValueError, match=f"whether {why} is .*`ignore_splits`"):
        load(write_folder(tmp_path, files(*names)))
    data = load(tmp_path, ignore_splits=True)
    assert (len(data.images), data.held_out) == (len(names), None)


def test_test_images_load_when_they_are_all_there_is(tmp_path):
    write_folder(tmp_path, files("test/a.png") | {"README": b"text", "tests/a.py": b"pass"})
    assert shades(load(tmp_path)) == shades(load(tmp_path / "test")) == [0]


@pytest.mark.parametrize("above", ["", "all/"])
def test_the_test_images_never_stand_in_for_unreadable_training_images(tmp_path, above):
    contents = files(f"{above}test/cats/a.png") | {f"{above}Train/cats/b.png": b"no", "a.txt": b"x"}
    with pytest.raises(ValueError, match=r"unclear whether .*test/cats"):
        load(write_folder(tmp_path, contents))
