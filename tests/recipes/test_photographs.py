"""What a run on photographs gets: its recipe, mirroring, a warm start, and scores of its own."""

import http.server
import json
import os
import re
import subprocess
import sys
import threading
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from huggingface_hub import constants

from gantrain import hooks, recipes
from gantrain.cli import _runs, main
from gantrain.cli._arguments import parser
from gantrain.recipes import _judging

pytestmark = pytest.mark.unoptimized

IMAGES = np.random.RandomState(0).randint(0, 256, [12, 16, 16, 3], np.uint8)


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("colour.npy", IMAGES)
    np.save("grey.npy", IMAGES[..., 0])


def planned(flags):
    args = parser().parse_args(["train", "--logdir", "new", *flags.split()])
    args.own_recipe = None
    given = _runs.given_settings(args)
    return _runs.planned(args, given)[1]


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--data colour.npy", "projected-2"),
        ("--data colour.npy --size 20x300 --width 4 --mirror", "projected-2"),
        ("--data colour.npy --loss modified", "projected-2"),
        ("--data colour.npy --penalty 1", "dcgan-2"),
        ("--data colour.npy --recipe dcgan", "dcgan-2"),
        ("--data grey.npy", "dcgan-2"),
        ("--data grey.npy --size 200", "projected-2"),
    ],
)
def test_the_recipe_suits_the_images_and_the_flags(flags, name):
    assert planned(flags).name == name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--warm-start .", "has no checkpoint; give a run folder"),
        ("--preset 256", "takes no `preset`, unlike .*stylegan2-ada-1"),
    ],
)
def test_mistakes_are_named_before_the_data_is_read(flags, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        planned(f"--data missing {flags}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train --logdir new --size 2000", "from 16 to 1024"),
        ("sample run --out a.png --mix 2 --interpolate 3", "not allowed with argument --mix"),
    ],
)
def test_flags_that_no_recipe_takes(text, message, capsys):
    with pytest.raises(SystemExit):
        main(text.split())
    assert message in capsys.readouterr().err


@pytest.fixture
def _offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))


@pytest.mark.usefixtures("_offline")
def test_offline_each_command_stops_and_its_advice_works(tmp_path, capsys):
    small = "--data colour.npy --logdir run --steps 1 --width 1 --batch-size 2"
    for command, advice in [
        (f"train {small}", "--recipe dcgan"),
        (f"train {small} --recipe sngan", "--no-keeps-best"),
        (f"compare {small} --recipe dcgan --losses hinge", "--extractor raw"),
    ]:
        assert main(command.split()) == 1
        error = capsys.readouterr().err.splitlines()[-1]
        assert advice in error
        assert "hf download" in error
        assert not (tmp_path / "run").exists()
    assert main(f"train {small} --recipe dcgan --no-keeps-best --no-augment".split()) == 0
    assert main(["evaluate", "run"]) == 1
    assert "--extractor raw" in capsys.readouterr().err
    assert main(["evaluate", "run", "--extractor", "raw", "--samples", "10"]) == 0


@pytest.mark.parametrize("status", [403, 407, 503, None])
def test_a_proxy_that_refuses_or_is_closed_gives_the_same_advice(status, tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(status)

    # Without its waits, the hub's client is quickly through its retries.
    script = """
import sys, time
time.sleep = lambda _: None
from gantrain.cli import main
sys.exit(main("train --data colour.npy --logdir run".split()))
"""
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        address = f"127.0.0.1:{proxy.server_port}"
        environment = {k: x for k, x in os.environ.items() if not re.match("(?i)hf_|.*proxy", k)}
        environment |= {
            "HTTPS_PROXY": f"http://{address}",
            "HF_ENDPOINT": f"https://{address}",
            "HF_HOME": str(tmp_path / "empty"),
        }
        if status:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
        else:
            proxy.server_close()
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=99)
        if status:
            proxy.shutdown()
    assert done.returncode == 1
    assert re.search(f"{status or 'refused'}.*hf download.*--recipe dcgan", done.stderr)
    assert not (tmp_path / "run").exists()


class Tiny(recipes.DCGAN1):
    data = "colour.npy"
    batch_size = 4
    augment = False
    distortion = 0
    penalty = 0

    def generator(self, shape, classes):
        layers = keras.layers.Dense(np.prod(shape).item(), "tanh"), keras.layers.Reshape(shape)
        return keras.Sequential([keras.Input([self.width]), *layers])

    def discriminator(self, shape, classes):
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(1)])


def test_mirror_flips_about_half_of_the_images():
    seen = []

    class Watched(Tiny):
        def gan_loss(self, model):
            noted = tf.numpy_function(
                lambda x: seen.extend(x) or np.float32(0), [model.real_data], "float32"
            )
            loss = super().gan_loss(model)
            return loss._replace(discriminator_loss=loss.discriminator_loss + tf.reshape(noted, []))

    recipes.train(Watched(mirror=True, steps=24), "run")
    pixels = np.round((np.array(seen) + 1) * 127.5)[:, None]
    plain, flipped = ((pixels == x).all((2, 3, 4)).any(1) for x in (IMAGES, IMAGES[:, :, ::-1]))
    assert (plain != flipped).all()
    assert 0.3 < flipped.mean() < 0.7


def test_a_warm_start_takes_the_average_and_the_critic_of_another_run(tmp_path):
    first = recipes.train(Tiny(steps=3), "first")
    second = recipes.train(Tiny(steps=0, seed=1, warm_start="first"), "second")
    np.testing.assert_equal(second.get_weights(), first.get_weights())
    critics = [
        tf.train.load_variable(run, "Discriminator/0/0_kernel") for run in ("first", "second")
    ]
    np.testing.assert_array_equal(*critics)
    with pytest.raises(ValueError, match=r"`warm_start` needs a run .* `width` is 16, not 3\.$"):
        recipes.train(Tiny(steps=0, width=3, warm_start="first"), "third")
    (tmp_path / "first").rename(tmp_path / "moved")
    recipes.train(Tiny(steps=1, seed=1), "second")  # A resume needs it no more.


def test_a_run_scores_itself_keeps_its_best_and_trains_as_it_would_without(monkeypatch):
    class Judged(Tiny):
        keeps_best = True

    monkeypatch.setattr(_judging, "_SHARE", 1e6)
    monkeypatch.setattr(_judging, "_SAMPLES", 8)
    judged, plain = (recipes.train(kind(steps=6), kind.__name__) for kind in (Judged, Tiny))
    np.testing.assert_equal(judged.get_weights(), plain.get_weights())

    with open("Judged/metrics.jsonl") as file:  # noqa: PTH123
        lines = [line for line in map(json.loads, file) if "dinov2_112/kernel_distance" in line]
    best = min(lines, key=lambda line: line["dinov2_112/kernel_distance"])
    with zipfile.ZipFile("Judged/best.keras") as archive:
        assert (len(lines), json.loads(archive.read("score.json"))["step"]) == (4, best["step"])
    assert main(["sample", "Judged", "--best", "--count", "1", "--out", "best.npy"]) == 0
    expected = keras.saving.load_model("Judged/best.keras")(np.random.RandomState(0).randn(1, 16))
    np.testing.assert_allclose(np.load("best.npy"), 127.5 * (expected + 1), atol=0.51)
    assert main(["sample", "Tiny", "--best", "--out", "none.npy"]) == 1


def test_the_best_generator_is_exported_in_place_of_the_last():
    class Worsening(Tiny):
        def hooks(self, averaged, data):
            return [hooks.every(1, lambda step: {"age": step}), hooks.KeepBest(averaged, "age")]

    last, noise = recipes.train(Worsening(steps=4), "run"), np.ones([2, 16], "float32")
    expected = keras.saving.load_model("run/best.keras")(noise)
    assert not np.allclose(expected, last(noise), atol=1e-4)
    assert [main(["export", "run", "--best", "--out", x]) for x in ("a.keras", "b")] == [0, 0]
    saved = tf.saved_model.load("b")
    for exported in keras.saving.load_model("a.keras"), saved.serve:
        np.testing.assert_allclose(exported(noise), expected, atol=1e-5)
