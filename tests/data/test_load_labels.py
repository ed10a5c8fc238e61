"""What a folder's layout means: `dataset.json`, shards, links and run folders."""

import itertools
import json

import pytest

from gantrain.data import load
from tests.data.test_load_folders import PETS, assert_pets, picture, shades, write_folder, write_zip

NAMES = ["a/1.png", "a/é.png", "b/3.png"]


def with_table(folder, table, write=write_folder, prefix=""):
    files = {name: picture(index) for index, name in enumerate(NAMES)}
    files["dataset.json"] = table if isinstance(table, bytes) else json.dumps(table).encode()
    return load(write(folder / "set", {prefix + name: x for name, x in files.items()}))


def pairs(labels, names=NAMES):
    return {"labels": list(zip(names, labels, strict=False))[::-1]}


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize(
    ("table", "classes"),
    [
        (pairs([10, 2, 10]), ("2", "10")),
        (pairs([10.0, 2.0, [10]]), ("2", "10")),
        (pairs(["dog", "cat", "dog"]), ("cat", "dog")),
        (pairs([[0, 1], [1.0, 0.0], [0, 1]]), ("0", "1")),
        (pairs([1, 0, 1, 5], ["./a/1.PNG", "a/e\u0301.png", "b\\3.png", "gone.png"]), ("0", "1")),
        ({"labels": dict(zip(NAMES, [1, 0, 1], strict=True))}, ("0", "1")),
        (json.dumps(pairs([1, 0, 1])).encode("utf-16"), ("0", "1")),
    ],
)
def test_labels_come_from_dataset_json(tmp_path, write, table, classes):
    data = with_table(tmp_path, table, write, "wrapper/")
    assert (data.labels.tolist(), data.classes, data.skipped) == ([1, 0, 1], classes, ())


def test_null_labels_are_none(tmp_path):
    assert with_table(tmp_path, {"labels": None})[1:4] == (None, (), ())


@pytest.mark.parametrize(
    ("table", "why"),
    [
        (b'{"labels": [', "not JSON"),
        (b"", "empty file"),
        (pairs([1, 0]), "no label, starting with b/3.png"),
        (pairs([[0.3, 0.1]] * 3), "whole number"),
        (pairs([1, "cat", 1]), "numbers and others text"),
        (pairs([1, 0, 1, 0], [*NAMES, "a/1.png"]), "two labels"),
    ],
)
def test_an_unusable_dataset_json_gives_no_labels_and_says_why(tmp_path, table, why):
    with pytest.warns(UserWarning, match=f"without labels.*dataset.json.*{why}"):
        data = with_table(tmp_path, table)
    assert (len(data.images), data.labels) == (3, None)
    assert why in dict(data.skipped)["dataset.json"]


@pytest.mark.parametrize("table", [{"title": "Pets"}, {"labels": {"background": 0}}, [1]])
def test_another_tool_s_dataset_json_is_skipped(tmp_path, table):
    data = with_table(tmp_path, table)
    assert (data.classes, list(dict(data.skipped))) == (("a", "b"), ["dataset.json"])


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["00000/img00000999.png", "00001/img00001000.png"], ()),
        (["00000/00999.png", "01000/01000.png"], ()),
        (["00000/00000.png", "00001/00001.png"], ("00000", "00001")),
        (["00000/00000_00000.ppm", "00001/00001_00000.ppm"], ("00000", "00001")),
    ],
)
def test_shards_are_not_classes(tmp_path, names, classes):
    assert load(write_folder(tmp_path, dict.fromkeys(names, picture(1)))).classes == classes


@pytest.mark.parametrize("linked", [False, True])
def test_folders_that_link_to_each_other_are_read_once(tmp_path, linked):
    names = tuple("abcdefghijkl")
    root = write_folder(tmp_path / "real", {f"{x}/1.png": picture(i) for i, x in enumerate(names)})
    for here, there in itertools.permutations(names, 2):
        (root / here / there).symlink_to(root / there)
    if linked:
        (root := tmp_path / "links").mkdir()
        for name in names:
            (root / name).symlink_to(tmp_path / "real" / name)
    data = load(root)
    assert (shades(data), data.classes) == (list(range(12)), names)
    assert dict(data.skipped)["a/b"] == "the same folder as b, which is read once"


def test_links_to_above_the_data_or_to_themselves_lead_nowhere(tmp_path):
    write_folder(tmp_path, {"set/1.png": picture(1), "beside.png": picture(2)})
    (tmp_path / "set/up").symlink_to("..")
    (tmp_path / "set/loop").symlink_to("loop")
    data = load(tmp_path / "set")
    assert (shades(data), list(dict(data.skipped))) == ([1], ["loop", "up"])


@pytest.mark.parametrize("place", [".", "runs/a", "cats"])
def test_what_a_run_writes_is_not_data(tmp_path, place):
    written = ["gantrain.json", "model.ckpt-0.index", "samples/latest.png", "projector/a/1.png"]
    write_folder(tmp_path / place, dict.fromkeys(written, picture(9)))
    write_folder(tmp_path, dict.fromkeys(["runs/compare.json", "runs/compare.png"], picture(9)))
    assert_pets(load(write_folder(tmp_path, PETS)))


def labelled_as(folder, labels):
    table = {"labels": [[f"{i}.bmp", label] for i, label in enumerate(labels)]}
    files = {f"{i}.bmp": picture(i) for i in range(len(labels))}
    return load(write_folder(folder, files | {"dataset.json": json.dumps(table).encode()}))


@pytest.mark.filterwarnings("error")
def test_the_encoding_of_an_accent_makes_no_class_but_a_capital_does(tmp_path):
    data = labelled_as(tmp_path, ["caf\xe9", "cafe\u0301", "A", "a"])
    assert (data.classes, data.labels.tolist()) == (("A", "a", "caf\xe9"), [2, 2, 0, 1])


@pytest.mark.parametrize("other", ["CAT", " cat ", "cat\0"])
def test_a_class_that_is_typed_in_two_ways_is_reported(tmp_path, other):
    with pytest.warns(UserWarning, match="has both .*'cat'"):
        assert set(labelled_as(tmp_path, ["cat", other]).classes) == {"cat", other}
