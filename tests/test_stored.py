"""What a release stored opens, and draws what it drew then. The files are never regenerated."""

import functools
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import debug, recipes
from gantrain._base import hub
from gantrain.cli import main
from gantrain.recipes._settings import catalogue
from tests import zoo
from tests.marks import slow_except

pytestmark = pytest.mark.unoptimized

STORED = Path(__file__).parent / "stored" / "b4e4324"
RELEASES = STORED, STORED.with_name("0.2.0")  # Each has the recipes that were new in it.
RECIPE_RUNS = {
    path.parent.name: path.parent for x in RELEASES for path in sorted(x.glob("*/settings.json"))
}
RUNS = RECIPE_RUNS | {"script": STORED / "script"}


def repeating_weights(file, read=hub.read_weights):
    """A stand-in ResNet whose tensors repeat 7 values, so that a copy of it compresses well."""
    return {
        name: np.resize(x.flat[:7] / (x.shape[1] ** 0.5 if x.ndim == 4 else 1), x.shape)
        for name, x in read(file).items()
    }


@pytest.fixture
def logdir(name, tmp_path, monkeypatch):
    """A copy of the run. One whose generator holds a ResNet was trained on the stand-in."""
    copy = shutil.copytree(RUNS[name], tmp_path / "run")
    if (copy / "checkpoint.zip").exists():
        shutil.unpack_archive(copy / "checkpoint.zip", copy)
        monkeypatch.setattr(hub, "read_weights", repeating_weights)
    return copy


def assert_draws_as(name, draw, input_shape, conditional=False):
    takes_latents = len(input_shape) == 2
    shape = (4, input_shape[1]) if takes_latents else (1, 32, 32, 3)
    given = np.random.RandomState(0).randn(*shape).astype("float32")
    samples = draw([given, np.arange(4, dtype="int32") % 2] if conditional else given)
    with np.load(RUNS[name].with_name("samples.npz")) as expected:
        np.testing.assert_allclose(samples, expected[name], atol=1e-4, rtol=1e-4)


def assert_model_draws_as(name, model):
    assert_draws_as(name, model, model.inputs[0].shape, len(model.inputs) > 1)


def test_the_released_recipes_have_stored_runs():
    assert {recipes.stored(run).name for run in RECIPE_RUNS.values()} == catalogue().keys()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_generator(name, logdir):
    assert_model_draws_as(name, gantrain.load_generator(logdir))


@pytest.mark.parametrize("name", slow_except(RECIPE_RUNS, "dcgan-2"))
def test_a_recipe_restores_its_run_and_trains_on(name, logdir, monkeypatch):
    class AtTheStoredStep(gantrain.hooks.Hook):
        def on_start(self, step):
            self.sync()
            assert step == 3
            assert_model_draws_as(name, made[1])

    def generator(self, *args):
        made.append(build(self, *args))  # The trained one, and then the averaged one.
        return made[-1]

    made = []
    monkeypatch.chdir(STORED)  # The settings name the data by a relative path.
    recipe = type(recipes.stored(logdir))
    build = recipe.generator
    monkeypatch.setattr(recipe, "generator", generator)
    settings = vars(recipes.stored(logdir)) | {"steps": 4}
    recipes.train(recipe(**settings), logdir, hooks=[AtTheStoredStep()])
    assert tf.train.load_variable(str(logdir), "global_step") == 4


@pytest.mark.parametrize(
    ("file", "name"), [("dcgan-2.keras", "dcgan-2"), ("script/best.keras", "script")]
)
def test_a_keras_file_opens(file, name):
    from gantrain import networks  # noqa: F401  It registers the library's layers.

    assert_model_draws_as(name, keras.saving.load_model(STORED / file))


def test_a_saved_model_serves():
    saved = tf.saved_model.load(str(STORED / "dcgan-2_saved_model"))
    assert_draws_as("dcgan-2", saved.serve, saved.serve.input_signature[0].shape)


def test_a_recording_gives_its_values():
    recording = debug.Recording(STORED / "script")
    found = {
        f"{name}@{step}": recording.value(name, step)
        for name in recording.names()
        for step in recording.steps(name)
    }
    with np.load(STORED / "recorded.npz") as expected:
        assert len(expected) > 20
        np.testing.assert_equal(found, dict(expected))


def test_a_report_draws_the_stored_curves(tmp_path):
    assert main(["report", str(STORED / "script"), "--out", str(tmp_path / "report.html")]) == 0
    assert "loss/generator" in zoo.chart_texts(tmp_path / "report.html")


def resume_the_script(logdir, scale=1):
    def generator():
        middle = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.ReLU()]
        return keras.Sequential([keras.Input([4]), *middle, keras.layers.Dense(2)])

    def generator_loss(model):
        own = tf.reduce_mean(frozen(model.generated_data) ** 2)
        return gantrain.losses.wasserstein_generator_loss(model) + own

    def build():
        real, noise = gantrain.data.batches(points, 8, seed=0), gantrain.data.noise([8, 4], seed=1)
        model = gantrain.gan_model(trained, critic, real, noise)
        return model, gantrain.gan_loss(
            model, generator_loss, gradient_penalty_weight=1.0, tensor_pool_fn=pool
        )

    dense, pool = keras.layers.Dense, functools.partial(gantrain.features.tensor_pool, pool_size=2)
    critic = keras.Sequential([dense(8, "relu"), keras.layers.Dropout(0.2), dense(1)])
    frozen = keras.Sequential([keras.Input([2]), dense(3)], trainable=False)
    frozen.set_weights([scale * np.arange(6).reshape(2, 3) / 5, np.zeros(3)])
    frozen.trainable = False
    points = np.random.RandomState(0).randn(64, 2).astype("float32")
    trained, averaged = generator(), generator()
    values = zoo.run(build, 4, logdir, [gantrain.hooks.AverageWeights(trained, averaged, 0.5)])
    return values, averaged


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_script_gets_back_its_pool_and_its_assigned_rate(tmp_path):
    logdir = shutil.copytree(STORED / "script", tmp_path / "run")
    with pytest.raises(ValueError, match="other values than the run in"):
        resume_the_script(logdir, scale=2)
    values, averaged = resume_the_script(logdir)
    assert_model_draws_as("script", averaged)
    assert values["hooks/rates/optimizers/0/rate_1"] == pytest.approx([5e-3])
    for part in 0, 1:
        entries = values[f"pools/tensor_pool/entries_{part}"]
        stored = tf.train.load_variable(str(STORED / "script"), f"pools/tensor_pool/values_{part}")
        np.testing.assert_equal([tf.io.parse_tensor(x, "float32").numpy() for x in entries], stored)
