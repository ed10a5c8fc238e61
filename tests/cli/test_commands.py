import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from importlib import metadata
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain.cli import main
from tests import cluster, zoo

pytestmark = pytest.mark.unoptimized

SMALL = ["--width", "2", "--batch-size", "4"]
HOSTILE = "<script>alert(1)<∕script> & é"  # noqa: RUF001


def test_the_version_is_the_installed_one(capsys):
    assert gantrain_("--version") == 0
    assert capsys.readouterr().out == f"gantrain {metadata.version('gantrain')}\n"
    assert gantrain.__version__ == metadata.version("gantrain")


def gantrain_(*args):
    try:
        return main([str(arg) for arg in args])
    except SystemExit as exit:
        return exit.code


def weights(logdir):
    reader = tf.train.load_checkpoint(str(logdir))
    return {
        name: reader.get_tensor(name)
        for name in reader.get_variable_to_shape_map()
        if name != "hooks/seconds"
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name, colour in [("red", "red"), (HOSTILE, "blue")]:
        (folder / name).mkdir()
        for i in range(8):
            Image.new("RGB", (30 + i, 40), colour).save(folder / name / f"{i}.PNG")
    (folder / "red" / "d.jpg").touch()
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("run")
    options = ["--data", photos, "--size", "18x22", "--conditional", "--recipe", "dcgan", *SMALL]
    assert gantrain_("train", "--logdir", logdir, "--steps", 4, *options) == 0
    return logdir, options


def test_help_and_option_errors_do_not_import_tensorflow(photos):
    script = f"""
import contextlib, sys
from gantrain.cli import main
for args in (["--help"], ["train", "--help"], ["train", "--steps", "x"],
             ["data", {str(photos)!r}],
             ["train", "--logdir", "new", "--data", "missing"],
             ["sample", "new", "--out", "a.png"]):
    with contextlib.suppress(SystemExit):
        main(args)
assert not {{"tensorflow", "keras"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.slow
def test_a_real_process_prints_only_its_own_lines(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command = [sys.executable, "-m", "gantrain", "train", "--logdir", tmp_path, "--steps", "2"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["gantrain:", "step"]
    assert done.stdout == f"Step 2. The picture is {tmp_path / 'samples' / 'latest.png'}\n"
    assert Image.open(tmp_path / "samples" / "latest.png").size == (280, 280)


def test_a_resumed_run_takes_its_stored_settings_and_is_the_same_run(run, tmp_path, capsys):
    assert gantrain_("train", "--logdir", tmp_path, "--steps", 2, *run[1]) == 0
    said = capsys.readouterr().err
    assert "skipped red/d.jpg" in said
    assert f"classes: {HOSTILE} (8), red (8)" in said
    assert gantrain_("train", "--logdir", tmp_path, "--steps", 4) == 0
    np.testing.assert_equal(weights(tmp_path), weights(run[0]))


def test_samples(run, tmp_path):
    def sample(name, *options):
        assert gantrain_("sample", run[0], "--out", tmp_path / name, *options) == 0
        return tmp_path / name

    array = np.load(sample("a.npy", "--count", 70, "--seed", 3, "--label", "red"))
    latents = np.random.RandomState(3).randn(70, 64).astype(np.float32)
    expected = gantrain.load_generator(run[0])([latents, np.ones(70, np.int32)])
    assert (array.dtype, array.shape) == (np.uint8, (70, 18, 22, 3))
    np.testing.assert_allclose(array, (np.array(expected) + 1) * 127.5, atol=0.51)
    files = sorted(sample("folder", "--count", 2, "--seed", 3, "--label", 1).iterdir())
    np.testing.assert_array_equal([Image.open(file) for file in files], array[:2])
    assert Image.open(sample("grid.PNG", "--count", 5)).size == (3 * 22, 2 * 18)
    path = np.load(
        sample("path.npy", "--count", 5, "--seed", 3, "--label", "red", "--interpolate", 3)
    )
    np.testing.assert_allclose(path[::2], array[:3], atol=1)


def test_export(run, tmp_path):
    assert gantrain_("export", run[0], "--out", tmp_path / "g.keras") == 0
    assert gantrain_("export", run[0], "--out", tmp_path / "saved") == 0
    inputs = [np.ones([3, 64], np.float32), np.int32([0, 1, 0])]
    expected = keras.models.load_model(tmp_path / "g.keras")(inputs)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(saved.serve(inputs), expected, atol=1e-5)


def test_evaluate(run, capsys):
    assert gantrain_("evaluate", run[0], "--json", "--extractor", "raw", "--samples", 20) == 0
    out, err = capsys.readouterr()
    assert "fewer than 10 held-out images" in err
    result = json.loads(out)
    assert (result["step"], result["protocol"]["num_samples"], result["protocol"]["num_real"]) == (
        4,
        20,
        16,
    )
    assert result["metrics"]["raw/kernel_distance"] > 0


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_names_stay_text(run, tmp_path):
    logdir = shutil.copytree(run[0], tmp_path / "<b>run")
    assert gantrain_("report", logdir) == 0
    page = Page(logdir / "report.html")
    assert HOSTILE in page.text
    assert "<b>run, at step 4" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    sources = sorted(attrs["src"][:14] for _, attrs in page.tags if "src" in attrs)
    assert sources == ["data:image/png"] * 4 + ["data:image/svg"]
    titles = zoo.chart_texts(logdir / "report.html")
    assert {"loss/generator", "loss/discriminator", "logits/real", "logits/generated"} <= titles
    assert {"learning_rate/generator", "learning_rate/discriminator"} <= titles
    assert any("r1_penalty" in title for title in titles)


def test_a_scripts_run_has_a_report_of_its_curves(graph, tmp_path):
    def with_drift(model):
        return gantrain.losses.term("drift", tf.reduce_mean(model.discriminator_real_outputs**2))

    points = gantrain.data.noise([8, 2], seed=0)
    model = gantrain.gan_model(keras.layers.Dense(2), keras.layers.Dense(1), points, points)
    loss = gantrain.gan_loss(model, discriminator_loss_fn=with_drift)
    ops = gantrain.gan_train_ops(model, loss, keras.optimizers.SGD(), keras.optimizers.SGD())
    gantrain.gan_train(ops, tmp_path, hooks=[gantrain.hooks.StopAtStepHook(3)])
    assert gantrain_("report", tmp_path) == 0
    page = Page(tmp_path / "report.html")
    assert "at step 3" in page.text
    assert "loss_terms/drift" in zoo.chart_texts(tmp_path / "report.html")
    assert sum(tag == "h2" for tag, _ in page.tags) == 2  # The curves and the diagnosis.


def test_compare_tabulates_and_resumes(tmp_path, capsys):
    command = [
        "compare",
        "--logdir",
        tmp_path,
        "--losses",
        "hinge,wasserstein",
        "--seeds",
        2,
        "--steps",
        1,
    ]
    command += ["--samples", 200, "--held-out", 9000, "--no-augment", *SMALL]
    assert gantrain_(*command) == 0
    table, err = capsys.readouterr()
    assert "fewer than 10 held-out images" not in err
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[:5]]
    assert [row[0] for row in rows] == ["loss", "---", "hinge", "wasserstein", "held-out real data"]
    column = rows[0].index("mnist/frechet_distance")
    values = [
        run["metrics"]["mnist/frechet_distance"]
        for run in json.loads((tmp_path / "compare.json").read_text())["hinge"]
    ]
    assert rows[2][column] == f"{np.mean(values):.4g} ± {abs(np.subtract(*values)) / 2**0.5:.2g}"
    assert float(rows[4][column]) < min(values) / 5
    before = weights(tmp_path / "hinge" / "seed_0")
    assert gantrain_(*command, "--losses", "hinge", "--seeds", 1) == 0
    np.testing.assert_equal(weights(tmp_path / "hinge" / "seed_0"), before)

    others = "--losses", "hinge,modified", "--steps", 1, *SMALL
    assert gantrain_("compare", "--logdir", tmp_path, *others) == 1
    assert "would differ in --" in capsys.readouterr().err
    assert not (tmp_path / "modified").exists()


@pytest.mark.slow
def test_compare_gives_a_new_run_the_split_of_a_released_one(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "stored" / "b4e4324"
    monkeypatch.chdir(stored)
    shutil.copytree("conditional", tmp_path / "modified" / "seed_0")
    options = "--losses hinge,modified --seeds 1 --steps 3 --extractor raw --samples 10"
    options += " --data photos --conditional --width 1 --batch-size 4 --no-augment"
    assert gantrain_("compare", "--logdir", tmp_path, *options.split()) == 0
    expected = sorted(np.random.RandomState(0).permutation(12)[:3])
    for loss in "hinge", "modified":
        split = gantrain.recipes.stored(tmp_path / loss / "seed_0").split
        assert list(map(int, split["held_out"].split())) == expected


def test_compare_tries_its_extractor_before_training(tmp_path, capsys):
    np.save(tmp_path / "colour.npy", np.random.RandomState(0).rand(20, 16, 16, 3))
    options = "--data", tmp_path / "colour.npy", "--losses", "hinge", "--extractor", "mnist"
    assert gantrain_("compare", "--logdir", tmp_path / "runs", *options) == 1
    assert "choose another extractor" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--recipe", "dcgan", "--loss", "minimax", "--precision", "bfloat16"],
        ["--loss", "least-squares", "--precision", "float16", "--no-augment"],
        ["--recipe", "dcgan", "--loss", "relativistic", "--xla", "--no-augment"],
        ["--recipe", "dcgan", "--loss", "paired_relativistic", "--seconds", "0.2"],
    ],
)
@pytest.mark.slow
def test_other_settings_train(photos, tmp_path, options):
    budget = [] if "--seconds" in options else ["--steps", 2]
    assert (
        gantrain_(
            "train", "--logdir", tmp_path, "--data", photos, "--size", 16, *SMALL, *budget, *options
        )
        == 0
    )
    assert weights(tmp_path)["global_step"] >= 2


def test_data_shows_and_writes_what_the_loader_makes(photos, tmp_path, capsys):
    assert gantrain_("data", photos, "--out", tmp_path / "a.npy") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:6] == [
        "images: 16",
        "shape: 64x64x3",
        "classes: 2",
        f"  {HOSTILE}: 8",
        "  red: 8",
        "skipped: 1",
    ]
    assert lines[6].startswith("  red/d.jpg: ")
    assert np.load(tmp_path / "a.npy")[-1, 5, 5].tolist() == [255, 0, 0]


def test_large_photos_of_one_size_are_scaled_down_for_training(tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    for name in "ab":
        Image.new("L", (300, 200)).save(tmp_path / "photos" / f"{name}.jpg")
    options = "--data", tmp_path / "photos", "--steps", 0, "--no-augment", *SMALL
    assert gantrain_("train", "--logdir", tmp_path, *options) == 0
    assert "2 images of 64x64x1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --logdir new --data missing", "'missing' is not a file"),
        ("train --logdir new --data empty", "empty holds no images"),
        ("train --logdir new --data cut.npy", "cut.npy"),
        ("train --logdir new --data tiny.npy", "tiny.npy are 8x8; give a --size"),
        (
            "train --logdir new --data tiny.npy --size 16 --conditional",
            "--conditional needs labels",
        ),
        ("train --logdir new --loss wasserstien", "choose from least_squares, minimax"),
        ("train --logdir new --size 1025", "--size"),
        ("train --logdir new --size 500 --recipe dcgan", "--size"),
        ("train --logdir new --warm-start missing", "missing does not exist"),
        ("sample run --best --out a.npy", "has no best.keras"),
        ("train --logdir new --seconds nan", "--seconds"),
        ("train --logdir new --held-out 10000", "--held-out"),
        ("train --logdir tiny.npy", "is a file"),
        ("train --logdir new --data .", "--logdir new lies in --data ."),
        ("train --logdir empty --data empty/../empty", "never writes into its data"),
        ("compare --logdir new --data . --losses hinge", "never writes into its data"),
        (
            "train --logdir run --seed 1 --loss hinge",
            "--loss is modified there, not hinge; --seed is 0 there",
        ),
        ("train --logdir run --data tiny.npy", "--data tiny.npy"),
        ("sample empty --out a.npy", "empty is not a run folder"),
        ("sample run --out a.jpg", "--out a.jpg"),
        ("sample run --out run", "holds other files"),
        ("sample run --out a.npy --label green", "--label green"),
        ("sample run --out a.npy --count 0", "--count"),
        ("export run --out run", "not an earlier export"),
        ("evaluate empty", "no settings.json"),
        ("report run --out tiny.npy", "--out tiny.npy"),
        ("compare --logdir new --losses hinge,nope", "cannot be 'nope'"),
        ("data tiny.npy --out tiny.npy", "would overwrite"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    run, tmp_path, monkeypatch, capsys, command, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run[0], "run")
    (tmp_path / "empty").mkdir()
    np.save("tiny.npy", np.zeros([9, 8, 8], np.uint8))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "tiny.npy").read_bytes()[:-9])
    before = contents(tmp_path)
    assert gantrain_(*command.split()) in (1, 2)
    out, error = capsys.readouterr()
    assert (out, len(error.splitlines())) == ("", 1)
    assert message in error
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_with_tf_config_it_is_one_worker_of_a_cluster(tmp_path):
    module = "gantrain", "train", "--steps", "3", *SMALL, "--logdir"
    with cluster.started(tmp_path, [("worker", [])] * 2, module) as processes:
        assert [process.wait(300) for process in processes] == [0, 0]
    assert weights(tmp_path)["global_step"] == 3
    assert len(list(tmp_path.glob("events.*"))) == 1


@pytest.mark.parametrize("name", ["command_line", "dcgan-2"])
@pytest.mark.slow
def test_a_stored_run_of_format_1_goes_on_with_its_recipe(name, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "format_1"
    logdir = shutil.copytree(stored / name, tmp_path / "run")
    with np.load(stored / f"{name}_samples.npz") as expected:
        for step in (7, 9):
            out = tmp_path / f"{step}.npy"
            assert gantrain_("train", "--logdir", logdir, "--steps", step) == 0
            assert gantrain_("sample", logdir, "--count", 4, "--out", out) == 0
            np.testing.assert_allclose(np.load(out).astype(int), expected[f"at_{step}"], atol=2)
