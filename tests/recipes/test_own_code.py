"""A researcher's own loss or recipe, from Python and from the command line."""

import dataclasses
import functools
import io
import json
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain import losses, recipes
from gantrain.cli import main
from gantrain.recipes._loss_pairs import checked_loss
from gantrain.recipes._settings import catalogue

pytestmark = pytest.mark.unoptimized

IMAGES = np.random.RandomState(0).randint(0, 256, [24, 16, 16, 1], np.uint8)
MINE = """
import keras, pathlib, tensorflow as tf
from gantrain import losses, recipes

pathlib.Path("ran").touch()
MARGIN = 1.0

def critic(model):
    real, generated = model.discriminator_real_outputs, model.discriminator_gen_outputs
    return tf.reduce_mean(tf.nn.relu(MARGIN - real)) + tf.reduce_mean(tf.nn.relu(1 + generated))

pair = losses.wasserstein_generator_loss, critic
twice = critic, critic

class Squash(keras.Layer):
    def call(self, x):
        return tf.tanh(x)

class Tiny(recipes.Recipe):
    batch_size = 4
    learning_rate: float = recipes.option(0.1, float, "of both players")

    def generator(self, shape, classes):
        layers = [keras.layers.Dense(256), Squash(), keras.layers.Reshape(shape)]
        return keras.Sequential([keras.Input([2]), *layers])

    def discriminator(self, shape, classes):
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(1)])

    def optimizer(self, player):
        return keras.optimizers.SGD(self.learning_rate)
"""
TRAIN = "train --recipe mine.py:Tiny --data images.npy --logdir"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", IMAGES)
    Path("mine.py").write_text(MINE)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return "".join(capsys.readouterr())

    return run


def kernel(logdir):
    return tf.train.load_variable(logdir, "Generator/0/0_kernel")


def test_an_own_hinge_trains_as_the_librarys_and_resumes_only_with_its_unchanged_code(command):
    command(f"{TRAIN} named --loss hinge --steps 3")
    command(f"{TRAIN} own --loss mine.py:pair --steps 1")
    assert "give --loss mine.py:pair again" in command(f"{TRAIN} own --steps 3", 1)
    Path("mine.py").write_text(MINE.replace("MARGIN = 1.0", "MARGIN = 2.0"))
    assert "has changed" in command(f"{TRAIN} own --loss mine.py:pair --steps 3", 1)
    Path("mine.py").write_text(f"# A comment is no change.\n{MINE}")
    command(f"{TRAIN} own --loss mine.py:pair --steps 3")
    np.testing.assert_allclose(kernel("own"), kernel("named"), atol=1e-6)


def test_the_commands_read_such_a_run_and_never_run_the_file_that_it_names(command):
    command(f"{TRAIN} run --loss mine.py:pair --steps 2 --checkpoint-steps 1 --held-out 10")
    for line in (
        "sample run --out 2.npy",
        "sample run --out 1.npy --step 1",
        "evaluate run --extractor raw --samples 10",
        "export run --out a.keras --step 1",
        "report run",
    ):
        command(f"{line} --recipe mine.py:Tiny")
    early = recipes.samples(gantrain.load_generator("run", step=1))
    np.testing.assert_array_equal(early, np.load("1.npy"))
    np.testing.assert_array_equal(early, recipes.samples(keras.saving.load_model("a.keras")))
    assert not np.array_equal(early, np.load("2.npy"))
    assert Image.open(io.BytesIO(early._repr_png_())).width >= 160
    assert "0, 1, 2" in command("sample run --out 7.npy --step 7", 1)

    Path("mine.py").write_text(f"{MINE}# Another file, which has not been run.")
    Path("ran").unlink()
    assert "give --recipe mine.py:Tiny again" in command("train --logdir run", 1)
    command("report run")
    assert not Path("ran").exists()


def test_a_short_run_ends_with_a_score_and_a_new_learning_rate_is_used_and_recorded(command):
    command(f"{TRAIN} a --steps 1")
    before = kernel("a")
    command(f"{TRAIN} a --steps 2 --learning-rate 0")
    np.testing.assert_array_equal(kernel("a"), before)
    change = {"step": 1, "setting": "learning_rate", "from": 0.1, "to": 0}
    assert json.loads(Path("a/settings.json").read_text())["changes"] == [change]
    lines = map(json.loads, Path("a/metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "raw/kernel_distance" in line] == [1, 2]

    command(f"{TRAIN} b --steps 1")
    command("report a b")
    page = Path("report.html").read_text("utf-8")
    assert "a, at step 2; b, at step 1" in page
    assert '<td>0.0</td><td class="differs">0.1</td>' in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss mine.py:critic", "must hold a pair of functions"),
        ("--loss mine.py:twice", "mine.py:twice, which has one function twice"),
        ("--loss mine.py:nope", "mine.py defines no 'nope'"),
        ("--loss gone.py:pair", "gone.py: No such file"),
        ("--loss broken.py:pair", "(broken.py, line 2)"),
        ("--recipe mine.py:Squash", "must be a subclass"),
    ],
)
def test_mistakes_get_one_line(command, flags, message):
    Path("broken.py").write_text("x = 0\npair = 1 / x")
    assert message in command(f"train --logdir run {flags}", 1)
    assert not Path("run").exists()


@pytest.mark.parametrize("recipe", [x for x in catalogue().values() if hasattr(x, "fitted")])
def test_a_loss_replaces_the_adversarial_terms_and_changes_no_other_setting(recipe):
    plain, other = (recipe(**x).fitted((32, 32, 3), 1000) for x in ({}, {"loss": "wasserstein"}))
    assert dataclasses.replace(other, loss=plain.loss) == plain

    def critic(x, _):
        logits = tf.reduce_sum(x**2, 1, keepdims=True)
        return [logits, x] if isinstance(plain, recipes.Projected1) else logits

    def both(*constants):
        pair = [lambda model, c=c: tf.constant(c) for c in constants]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            model = gantrain.gan_model(lambda x: x, critic, tf.ones([2, 3]), tf.ones([2, 3]) / 2)
            loss = dataclasses.replace(plain, loss=pair).gan_loss(model)
            session.run(tf.compat.v1.global_variables_initializer())
            return np.array(session.run(list(loss)))

    np.testing.assert_allclose(both(3.0, 5.0) - both(0.0, 0.0), [3, 5], rtol=1e-4)


def test_a_loss_that_a_subclass_would_ignore_is_refused(tmp_path):
    class Deaf(recipes.DCGAN1):
        def gan_loss(self, model):
            return gantrain.gan_loss(model)

    with pytest.raises(ValueError, match="`loss` hinge would have no effect"):
        recipes.train(Deaf(data=IMAGES, width=1, augment=False, loss="hinge"), tmp_path)


def test_the_digest_follows_numbers_in_closures_partials_and_wrappers():
    def scaled(factor):
        return lambda model: factor * losses.r1_penalty(model)

    def codes():
        critics = [scaled(1), scaled(2), losses.owning(scaled(1)), losses.owning(scaled(2))]
        critics += [losses.lazy(scaled(k), every) for k in (1, 2) for every in (4, 8)]
        critics += [losses.starting_at(scaled(1), step) for step in (1, 2)]
        smoothed = functools.partial(functools.partial, losses.modified_discriminator_loss)
        critics += [smoothed(label_smoothing=x) for x in (0.1, 0.2)]
        return [checked_loss((losses.modified_generator_loss, x)).code for x in critics]

    assert codes() == codes()
    assert len(set(codes())) == len(codes())


@pytest.mark.parametrize(
    "source",
    [
        "class Settings: weight = NUMBER\ndef loss(model): return Settings.weight",
        "settings = types.SimpleNamespace(weight=NUMBER)\ndef loss(model): return settings.weight",
        "class Loss:\n weight = NUMBER\n def __call__(self, m): return self.weight\nloss = Loss()",
        "class Loss:\n def __call__(self, m): return self.w\nloss = Loss()\nloss.w = NUMBER",
        "weight = tf.constant(NUMBER)\ndef loss(model): return weight",
        "weights = [1, NUMBER]\ndef loss(model): return weights[1]",
        "log = []\ndef loss(model):\n log.append(1)\n return NUMBER",
        "part = types.ModuleType('part')\npart.w = NUMBER\ndef loss(model): return part.w",
        "class L(keras.Layer):\n def call(self, x): return x * NUMBER\nlayer = L()\n"
        "def loss(model): return layer(tf.ones(1))",
    ],
)
def test_the_digest_follows_a_number_wherever_it_is_kept_and_survives_a_call(source):
    def code(number, calls=0):
        scope = {"__name__": "mine", "types": types, "tf": tf, "keras": keras}
        exec(source.replace("NUMBER", number), scope)
        for _ in range(calls):
            scope["loss"](None)
        return checked_loss((losses.modified_generator_loss, scope["loss"])).code

    assert code("1.0") == code("1.0", calls=1) != code("2.0")


def test_an_edited_recipe_is_recorded_by_train_and_refused_by_compare(command):
    compare = "compare --recipe mine.py:Tiny --data images.npy --logdir grid --losses hinge "
    compare += "--seeds 1 --extractor raw --samples 10 --steps"
    command(f"{compare} 2")
    assert "trained for 2 steps, which is more than 1" in command(f"{compare} 1", 1)
    Path("mine.py").write_text(f"{MINE}\n    def hooks(self, averaged, data):\n        return []")
    command(f"{compare} 2")
    Path("mine.py").write_text(MINE.replace("tf.tanh(x)", "tf.sin(x)"))
    assert "the code of recipe+Tiny has changed" in command(f"{compare} 2", 1)
    assert "changes at step 2" in command(f"{TRAIN} grid/hinge/seed_0 --steps 3")
