"""What a folder's layout means: tables, shards, links and run folders."""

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
        (pairs(["dog", 7, "dog"]), ("7", "dog")),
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
        (b'{"labels": [', "Expecting value"),
        (b"", "empty file"),
        (pairs([1, 0]), "no label for b/3.png"),
        (pairs([[0.3, 0.1]] * 3), "whole number"),
        (pairs([1, 0, 1, 0], [*NAMES, "a/1.png"]), "two labels"),
    ],
)
def test_an_unusable_dataset_json_is_refused_with_the_way_on(tmp_path, table, why):
    with pytest.raises(ValueError, match=f"set: dataset.json: .*{why}.*`labels_from`"):
        with_table(tmp_path, table)
    assert load(tmp_path / "set", labels_from="folders").classes == ("a", "b")
    assert load(tmp_path / "set", labels_from="none").labels is None


def with_csv(folder, text, name="metadata.csv", **options):
    files = {name: picture(index) for index, name in enumerate(NAMES)}
    return load(write_folder(folder, files | {name: text.encode()}), **options)


CSV = "file_name,label\na/1.png,oak\na/é.png,ash\nb/3.png,oak\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", CSV),
        ("Metadata.CSV", "\ufeff" + CSV.replace("\n", "\r\n").replace("label", "Label")),
        ("labels.csv", CSV.replace(",", ";")),
        ("labels.tsv", CSV.replace(",", "\t")),
        ("train.csv", CSV.replace(",", " , ").replace("/", "\\").replace("\n", "\n,\n\n")),
        ("labels.csv", "Trees of 2024\n\n" + CSV + "gone.png,elm\n"),
        ("labels.csv", CSV.partition("\n")[2]),
        ("trainLabels.csv", "id,class\n1,oak\né,ash\n3,oak"),
        ("metadata.csv", ',label,note,path\n1,oak,"a, b",1.PNG\n2,ash,,é.png\n3,oak,,3.png'),
        (
            "metadata.jsonl",
            "\n".join(
                json.dumps({"file_name": name, "label": label})
                for name, label in zip(NAMES, ["oak", "ash", "oak"], strict=True)
            ),
        ),
    ],
)
def test_labels_come_from_a_table_as_people_save_it(tmp_path, name, text):
    data = with_csv(tmp_path, text, name)
    assert (data.labels.tolist(), data.classes, data.skipped) == ([1, 0, 1], ("ash", "oak"), ())


def test_a_table_s_numbers_sort_as_numbers(tmp_path):
    assert with_csv(tmp_path, CSV.replace("oak", "10.0").replace("ash", "2")).classes == ("2", "10")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (CSV.replace("ash", ""), "no label for a/é.png"),
        (CSV + "a/1.png,elm", "two labels"),
        (CSV.replace("oak", "0.5").replace("ash", "1"), "fractions"),
        (CSV.replace("label", "species"), "no column called label"),
        (CSV.replace("3.png,oak", "3.png,Oak"), "both 'Oak' and 'oak'"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, why):
    with pytest.raises(ValueError, match=f"{why}.*`labels_from`"):
        with_csv(tmp_path, text)


def test_another_column_can_be_named(tmp_path):
    text = CSV.replace("label", "Tree species")
    assert with_csv(tmp_path, text, labels_from="tree_species").classes == ("ash", "oak")
    with pytest.raises(ValueError, match=r"'genus', but no table"):
        load(tmp_path, labels_from="genus")


@pytest.mark.parametrize("labels_from", [None, "folders", "none"])
@pytest.mark.parametrize("name", ["metadata.csv", "splits.csv"])
def test_a_table_s_test_rows_are_never_trained_on_unasked(tmp_path, name, labels_from):
    text = "file,label,Split\na/1.png,oak,Train\na/é.png,ash,val\nb/3.png,oak,train\n"
    with pytest.raises(ValueError, match=f"{name} marks some .*`ignore_splits`"):
        with_csv(tmp_path, text, name, labels_from=labels_from)
    assert len(load(tmp_path, labels_from=labels_from, ignore_splits=True).images) == 3


def test_a_table_may_repeat_the_split_of_the_folders(tmp_path):
    files = dict.fromkeys(["train/1.png", "train/2.png", "test/3.png"], picture(1))
    table = b"file,label,split\n1.png,valid,train\n2.png,forged,train\n3.png,valid,test"
    data = load(write_folder(tmp_path, files | {"metadata.csv": table}))
    assert (data.labels.tolist(), len(data.held_out)) == ([1, 0], 1)


def test_a_table_of_captions_is_listed(tmp_path):
    files = {"a.png": picture(1), "metadata.csv": b"file_name,text\na.png,A grey square"}
    data = load(write_folder(tmp_path, files))
    assert (data.labels, "`labels_from`" in dict(data.skipped)["metadata.csv"]) == (None, True)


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
    assert dict(data.skipped)["a/b"].startswith("a link to a folder that is read already")


def test_links_to_above_the_data_or_to_themselves_lead_nowhere(tmp_path):
    write_folder(tmp_path, {"set/1.png": picture(1), "beside.png": picture(2)})
    (tmp_path / "set/up").symlink_to("..")
    (tmp_path / "set/loop").symlink_to("loop")
    data = load(tmp_path / "set")
    assert (shades(data), list(dict(data.skipped))) == ([1], ["loop", "up"])


@pytest.mark.parametrize("place", [".", "runs/a", "cats"])
def test_what_a_run_writes_is_not_data(tmp_path, place):
    written = [
        "gantrain.json",
        "model.ckpt-0.index",
        "samples/latest.png",
        "projector/a/1/sprite.png",
    ]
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


@pytest.mark.parametrize("other", ["CAT", " cat ", "cat."])
def test_a_class_that_is_typed_in_two_ways_is_refused(tmp_path, other):
    with pytest.raises(ValueError, match=r"has both .*'cat'"):
        labelled_as(tmp_path, ["cat", other])


@pytest.mark.parametrize("write", [write_folder, write_zip])
def test_a_run_hides_none_of_the_user_s_pictures(tmp_path, write):
    mine = ["damaged/1.png", "projector/1.png", "recordings/1.png", "samples/1.png"]
    its = ["gantrain.json", "damaged/model.ckpt-5.index", "samples/0000005.png"]
    data = load(write(tmp_path / "set", dict.fromkeys(mine + its, picture(1))))
    assert (data.classes, data.skipped) == (("damaged", "projector", "recordings", "samples"), ())
    assert len(data.images) == 4
