"""What the commands refuse to overwrite or to believe, and how they report a fault."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain.cli import main
from tests.store.limits import size_limit

pytestmark = pytest.mark.unoptimized

TINY = "--width 1 --batch-size 4 --no-augment"


def command(text):
    return main(text.split())


def refused(text, capsys):
    capsys.readouterr()
    assert command(text) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    return line


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    (folder / "photos").mkdir()
    for i, pixels in enumerate(np.random.RandomState(0).randint(0, 256, [12, 16, 16], np.uint8)):
        Image.fromarray(pixels).save(folder / "photos" / f"sample_{i:06}.png")
    assert command(f"train --logdir {folder}/run --data {folder}/photos --steps 0 {TINY}") == 0
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(trained, tmp_path, monkeypatch):
    shutil.copytree(trained / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("sample run --out a.npy", "a.npy"),
        ("sample run --out a.png", "a.png"),
        ("sample run --out a", "a/sample_000000.png"),
        ("report run", "run/report.html"),
        ("data mnist --out a.npy", "a.npy"),
        ("compare --logdir a --losses hinge", "a/compare.md"),
        ("compare --logdir a --losses hinge", "a/compare.json"),
        ("compare --logdir a --losses hinge", "a/compare.png"),
        ("train --logdir a", "a/settings.json"),
    ],
)
def test_a_file_of_the_users_stays(text, name, capsys):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text('{"format": 1}')
    assert name in refused(text, capsys)
    assert Path(name).read_text() == '{"format": 1}'


@pytest.mark.parametrize("out", ["a.npy", "a.png", "a"])
def test_earlier_samples_are_replaced(out):
    for count in (9, 4):
        assert command(f"sample run --count {count} --out {out}") == 0
    if out == "a.png":
        assert Image.open(out).size == (32, 32)
    else:
        assert len(np.load(out) if out == "a.npy" else list(Path(out).iterdir())) == 4


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("sample run --count 2 --out a.npy", "a.npy"),
        ("sample run --count 2 --out a", "a/sample_000001.png"),
        ("project run picture.png --steps 0", "run/projection.npy"),
        ("report run", "run/report.html"),
    ],
)
def test_output_is_replaced_until_it_is_edited(text, name, capsys):
    Image.new("L", (16, 16)).save("picture.png")
    assert (command(text), command(text)) == (0, 0)
    edited = Path(name).read_bytes()[:-1] + b"!"
    Path(name).write_bytes(edited)
    assert name in refused(text, capsys)
    assert Path(name).read_bytes() == edited


def test_a_renamed_sample_stays(capsys):
    assert command("sample run --count 1 --out a") == 0
    Path("a/sample_000000.png").rename("a/favourite.png")
    assert "holds other files" in refused("sample run --out a", capsys)


def test_a_failed_command_leaves_the_earlier_samples(capsys):
    assert command("sample run --count 3 --out a") == 0
    before = {path: path.read_bytes() for path in Path("a").iterdir()}
    with size_limit(100):
        assert "File too large" in refused("sample run --seed 1 --out a", capsys)
    assert {path: path.read_bytes() for path in Path("a").iterdir()} == before


def test_samples_stay_out_of_the_data(trained, capsys):
    Path("link").symlink_to(trained / "photos")
    for out in ("link", "link/new.png"):
        assert "add to the data" in refused(f"sample run --out {out}", capsys)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", "1"),
        ("data", None),
    ],
)
def test_edited_settings_are_refused_by_name(name, value, capsys):
    path = Path("run/settings.json")
    fields = json.loads(path.read_text()) | {name: value}
    path.write_text(json.dumps(fields))
    assert f'"{name}"' in refused("train --logdir run", capsys)


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (MemoryError(), "out of memory"),
        (PermissionError(13, "Permission denied", "a"), "a: Permission denied"),
        (KeyError("k"), "KeyError: 'k'; --debug shows where"),
        (
            tf.errors.UnknownError(None, None, "Graph execution error:\n\nFile x\nWhy\n\t [[a]]"),
            "Why",
        ),
    ],
)
def test_an_error_is_one_line_unless_debugging(error, line, monkeypatch, capsys):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("gantrain._store.export.write", fail)
    assert command("export run --out a") == 1
    assert capsys.readouterr().err == f"gantrain: error: {line}\n"
    for text in ("--debug export run --out a", "export run --out a --debug"):
        assert command(text) == 1
        assert "Traceback" in capsys.readouterr().err


def test_scores_have_the_step_of_their_weights(monkeypatch, capsys):
    score = gantrain.eval.score

    def score_as_a_checkpoint_arrives(*args, **options):
        for file in Path("run").glob("model.ckpt-0.*"):
            shutil.copy(file, file.with_stem("model.ckpt-9"))
        return score(*args, **options)

    monkeypatch.setattr(gantrain.eval, "score", score_as_a_checkpoint_arrives)
    assert command("evaluate run --extractor raw --samples 10 --json") == 0
    assert json.loads(capsys.readouterr().out)["step"] == 0


def test_an_export_stays_out_of_the_data(trained, capsys):
    assert "add to the data" in refused(f"export run --out {trained}/photos/model", capsys)


def test_a_number_is_no_index_where_classes_are_numbers(capsys):
    settings = json.loads((path := Path("run/settings.json")).read_text())
    path.write_text(json.dumps(settings | {"conditional": True, "classes": ["3", "5", "7"]}))
    assert "there are 3, 5, 7" in refused("sample run --label 1 --out a.npy", capsys)


def test_raw_statistics_serve_the_command_that_saved_them(capsys):
    evaluate = "evaluate run --extractor raw --samples 20 --json"
    assert command(f"{evaluate} --save-statistics real.npz") == 0
    capsys.readouterr()
    assert command(f"{evaluate} --real real.npz") == 0
    assert list(json.loads(capsys.readouterr().out)["metrics"]) == ["raw/frechet_distance"]
