import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import hooks
from tests import zoo

LATENTS = zoo.DATA[:5, :2]


def train(logdir, generator, average=True):
    discriminator, averaged = zoo.sequential(3, 1), zoo.sequential(2, 3, 0.5)
    with tf.Graph().as_default():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, discriminator, real, noise)
        ops = zoo.train_ops(model, gantrain.gan_loss(model))
        zoo.train(ops, 4, logdir, [hooks.AverageWeights(generator, averaged, 0.5)] * average)
    return generator, discriminator, averaged


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("run")
    return logdir, train(logdir, zoo.unbuilt(2, 3, dropout=0.5))


def test_restoring_is_one_call(trained):
    logdir, models = trained
    fresh = zoo.functional(2, 3), zoo.functional(3, 1), zoo.functional(2, 3)
    assert gantrain.restore(logdir, *fresh[:2], averaged=fresh[2]) == 4
    for ours, theirs in zip(fresh, models, strict=True):
        np.testing.assert_equal(ours.get_weights(), theirs.get_weights())


def test_a_misfit_is_named_and_nothing_is_set(trained):
    generator = zoo.sequential(2, 3)
    before = generator.get_weights()
    with pytest.raises(
        ValueError, match=r"Discriminator/0/6_kernel has shape \(5, 2\) here, and \(5, 1\)"
    ):
        gantrain.restore(trained[0], generator, zoo.sequential(3, 2))
    np.testing.assert_equal(generator.get_weights(), before)


def test_exports_give_the_averaged_samples_in_a_new_process_at_any_batch_size(trained, tmp_path):
    logdir, (generator, _, averaged) = trained
    for name in ("g.keras", "saved", "saved"):  # An earlier export may be replaced.
        gantrain.export(logdir, tmp_path / name)
    np.save(tmp_path / "z.npy", LATENTS)
    script = """
import sys, keras, numpy as np, tensorflow as tf
z, saved = np.load("z.npy"), tf.saved_model.load("saved")
fns = keras.models.load_model("g.keras"), saved.serve
np.save("x.npy", [x for fn in fns for x in (fn(z), np.concatenate([fn(one[None]) for one in z]))])
assert "gantrain" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), [averaged(LATENTS)] * 4, atol=1e-6)
    assert not np.allclose(generator(LATENTS), averaged(LATENTS), atol=1e-3)


def test_a_subclassed_generator_is_passed_in(tmp_path):
    generator, *_ = train(tmp_path, zoo.Subclassed(2, 3), average=False)
    with pytest.raises(ValueError, match="pass it as `generator`"):
        gantrain.load_generator(tmp_path)
    loaded = gantrain.load_generator(tmp_path, zoo.Subclassed(2, 3))
    np.testing.assert_array_equal(loaded(LATENTS), generator(LATENTS))


def test_each_direction_of_a_cyclegan(tmp_path):
    final = zoo.run(zoo.cyclegan(zoo.sequential), 1, tmp_path)
    with pytest.raises(ValueError, match="`scope` must be one of"):
        gantrain.load_generator(tmp_path)
    pair = zoo.sequential(3, 3), zoo.sequential(3, 3)
    gantrain.restore(tmp_path, pair)
    for model in (pair[1], gantrain.load_generator(tmp_path, scope="ModelY2X/Generator")):
        np.testing.assert_array_equal(model.weights[0], final["ModelY2X/Generator/0/0_kernel"])


def test_an_export_overwrites_nothing_else(trained, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        gantrain.export(trained[0], tmp_path)
    with pytest.raises(ValueError, match="no checkpoint"):
        gantrain.export(tmp_path / "missing", tmp_path / "g.keras")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_a_tilde_means_the_home_folder_in_every_path(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    gantrain.export(trained[0], "~/saved")
    extractor = gantrain.eval.Extractor("~/saved")
    points = np.random.RandomState(0).randn(20, 2)
    gantrain.eval.score(points, real=points, extractor=extractor, cache="~/cache", progress=False)
    generator = zoo.sequential(2, 3)
    with tf.Graph().as_default():
        real, _, noise = zoo.inputs()
        model = gantrain.gan_model(generator, zoo.sequential(3, 1), real, noise)
        best = hooks.KeepBest(generator, "score", path="~/best.keras")
        ops = zoo.train_ops(model, gantrain.gan_loss(model))
        zoo.train(ops, 1, None, [hooks.every(1, lambda _: {"score": 1.0}), best])
    assert {path.name for path in tmp_path.iterdir()} == {"saved", "cache", "best.keras"}


def train_on(generator, shape, logdir):
    critic = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    with tf.Graph().as_default():
        real, inputs = (gantrain.data.noise(shape, seed=seed) for seed in (0, 1))
        model = gantrain.gan_model(generator, critic, real, inputs)
        zoo.train(zoo.train_ops(model, gantrain.gan_loss(model)), 1, logdir, save_summaries_steps=1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_generator_of_any_size_is_exported_alone(tmp_path):
    generator = keras.Sequential([keras.Input([None, None, 3]), keras.layers.Conv2D(3, 1)])
    generator.compile(keras.optimizers.Adam(), lambda real, made: made - real)
    generator.optimizer.build(generator.weights)
    # The print changes no value, so there must be no warning of a function around the model.
    train_on(lambda x: [tf.print("", end=""), generator(x)][1], [2, 4, 4, 3], tmp_path / "run")
    images = np.random.RandomState(0).randn(3, 5, 7, 3).astype(np.float32)
    expected = images @ generator.weights[0].numpy()[0, 0] + generator.weights[1].numpy()
    for given in (None, generator):
        gantrain.export(tmp_path / "run", tmp_path / "saved", given)
        gantrain.export(tmp_path / "run", tmp_path / "g.keras", given)
        saved = tf.saved_model.load(str(tmp_path / "saved"))
        loaded = keras.models.load_model(tmp_path / "g.keras")
        for copy in (saved.serve, loaded):
            np.testing.assert_allclose(copy(images), expected, atol=1e-5)
        assert (len(saved.variables), loaded.compiled) == (2, False)
    assert generator.compiled
    assert generator.optimizer.built


@pytest.mark.parametrize("wrap", [lambda g, z: g(z) * 2, lambda g, z: g(z * 2)])
def test_a_function_around_the_generator_is_mentioned(tmp_path, wrap):
    inner = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
    train_on(lambda z: wrap(inner, z), [4, 2], tmp_path)
    with pytest.warns(UserWarning, match="a function around the Keras model"):
        gantrain.load_generator(tmp_path)
