import functools
import json
import shutil
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import hooks
from gantrain._store.export import load_best
from tests import zoo
from tests.store import released
from tests.store.released import RELEASED

pytestmark = pytest.mark.unoptimized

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


@pytest.mark.slow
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


def train_on(generator, shape, logdir, *more_hooks):
    critic = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    with tf.Graph().as_default():
        real, inputs = (gantrain.data.noise(shape, seed=seed) for seed in (0, 1))
        model = gantrain.gan_model(generator, critic, real, inputs)
        ops = zoo.train_ops(model, gantrain.gan_loss(model))
        zoo.train(ops, 1, logdir, more_hooks, save_summaries_steps=1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_generator_of_any_size_is_exported_alone(tmp_path):
    generator = keras.Sequential([keras.Input([None, None, 3]), keras.layers.Conv2D(3, 1)])
    generator.compile(keras.optimizers.Adam(), lambda real, made: made - real)
    generator.optimizer.build(generator.weights)
    # The print changes no value, so this is not a function around the model.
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


def dense(**options):
    return keras.Sequential([keras.Input([2]), keras.layers.Dense(2, **options)])


def keeping(generator):
    return hooks.every(1, lambda _: {"score": 1.0}), hooks.KeepBest(generator, "score")


@pytest.mark.parametrize("wrap", [lambda g, z: g(z) * 2, lambda g, z: g(tf.tile(z[:, :1], [1, 2]))])
def test_a_function_around_the_generator_is_exported_with_it_or_refused(tmp_path, wrap):
    trained, averaged, run = dense(), dense(), tmp_path / "run"
    average = hooks.AverageWeights(trained, averaged, 0.5)
    train_on(functools.partial(wrap, trained), [4, 2], run, average, *keeping(averaged))
    for refused in (
        lambda: gantrain.load_generator(run),
        lambda: gantrain.export(run, tmp_path / "saved", dense()),
        lambda: load_best(run / "best.keras"),
    ):
        with pytest.raises(ValueError, match="was a function around a Keras model"):
            refused()
    with pytest.raises(ValueError, match="not a function"):
        gantrain.export(run, tmp_path / "g.keras", functools.partial(wrap, dense()))
    gantrain.export(run, tmp_path / "saved", functools.partial(wrap, dense()))
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(saved.serve(LATENTS), wrap(averaged, LATENTS), atol=1e-6)
    alone = gantrain.load_generator(run, model_only=True)
    np.testing.assert_equal(alone.get_weights(), averaged.get_weights())


def test_a_function_of_several_models_is_filled_and_runs_in_inference_mode(tmp_path):
    train_on(trained := zoo.closure(2, 2, 0.5), [4, 2], tmp_path / "run")
    gantrain.export(tmp_path / "run", tmp_path / "saved", zoo.closure(2, 2, 0.5))
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(saved.serve(LATENTS), trained(LATENTS), atol=1e-6)
    part = dense()
    with pytest.raises(ValueError, match="is only there"):
        gantrain.load_generator(tmp_path / "run", lambda z: part(z))


class Small(keras.Regularizer):
    def __call__(self, weight):
        return tf.reduce_sum(weight**2)


@pytest.mark.filterwarnings("ignore:TensorBoard cannot show")
def test_stock_layers_come_back_whatever_their_initializers_and_the_like(tmp_path):
    attention = keras.layers.MultiHeadAttention(1, 2, kernel_initializer=tf.ones_initializer())
    x = keras.layers.Dense(
        4,
        kernel_initializer=(start := tf.random_normal_initializer()),
        bias_initializer=lambda shape, dtype: tf.ones(shape, dtype),
        kernel_regularizer=Small(),
        activity_regularizer=Small(),
        kernel_constraint=functools.partial(tf.clip_by_norm, clip_norm=1.0),
        bias_constraint="non_neg",
    )(noise := keras.Input([2]))
    x = keras.layers.Reshape([2, 2])(x)
    x = keras.layers.GRU(2, recurrent_initializer=tf.ones_initializer())(attention(x, x))
    generator, run = keras.Model(noise, x), tmp_path / "run"
    train_on(generator, [4, 2], run, *keeping(generator))
    gantrain.export(run, tmp_path / "g.keras")
    files = map(keras.models.load_model, [tmp_path / "g.keras", run / "best.keras"])
    for copy in gantrain.load_generator(run), *files:
        np.testing.assert_array_equal(copy(LATENTS), generator(LATENTS))
        assert isinstance(copy.layers[1].bias_constraint, keras.constraints.NonNeg)
    assert generator.layers[1].kernel_initializer is start


def test_a_releases_generators_come_back():
    expected = np.load(RELEASED / "samples.npz")
    body = gantrain.load_generator(RELEASED / "wrapped", model_only=True)
    for name, generator in [
        ("run", gantrain.load_generator(RELEASED / "run")),
        ("run", load_best(RELEASED / "run" / "best.keras")[0]),
        ("wrapped", released.to_bytes(body)),
        (
            "wrapped",
            gantrain.load_generator(RELEASED / "wrapped", released.to_bytes(released.make())),
        ),
    ]:
        np.testing.assert_allclose(
            generator(released.LATENTS), expected[name], rtol=1e-5, atol=1e-6
        )


@pytest.mark.filterwarnings("ignore:TensorBoard cannot show")
def test_what_would_not_open_is_not_written(tmp_path):
    generator, run = zoo.Subclassed(2, 2), tmp_path / "run"
    with pytest.raises(ValueError, match="register_keras_serializable"):
        train_on(generator, [4, 2], run, *keeping(generator))
    assert not list(run.glob("model.ckpt*"))
    train_on(generator, [4, 2], run)
    with pytest.raises(ValueError, match="register_keras_serializable"):
        gantrain.export(run, tmp_path / "g.keras", generator)
    with pytest.raises(ValueError, match="calls Python code"):
        gantrain.export(
            run, tmp_path / "saved", lambda z: tf.numpy_function(abs, [generator(z)], tf.float32)
        )
    with pytest.raises(ValueError, match="same noise at each call"):
        gantrain.export(
            run, tmp_path / "saved", lambda z: generator(z + gantrain.data.noise([1, 2], seed=0))
        )
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    gantrain.export(run, tmp_path / "saved", generator)


def test_a_run_folder_runs_no_code_even_where_keras_would(trained, tmp_path, monkeypatch):
    run = shutil.copytree(trained[0], tmp_path / "run")
    manifest = json.loads((run / "gantrain.json").read_bytes())
    model = keras.Sequential([keras.Input([2]), keras.layers.Lambda(lambda x: x)])
    manifest["models"]["Generator"]["config"] = keras.saving.serialize_keras_object(model)
    (run / "gantrain.json").write_text(json.dumps(manifest))
    state = keras.src.backend.common.global_state.GLOBAL_STATE_TRACKER
    monkeypatch.setattr(state, "safe_mode_saving", None, raising=False)
    keras.config.enable_unsafe_deserialization()
    with pytest.raises(ValueError, match="cannot rebuild"):
        gantrain.load_generator(run)


def array_sizes(path):
    if path.is_dir():
        listed = tf.train.list_variables(str(path / "variables" / "variables"))
        return {int(np.prod(shape)) for _, shape in listed if shape}
    sizes = set()
    with zipfile.ZipFile(path) as archive, h5py.File(archive.open("model.weights.h5")) as file:
        file.visititems(lambda _, x: sizes.add(x.size) if isinstance(x, h5py.Dataset) else None)
    return sizes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_exports_hold_nothing_that_only_training_needs(tmp_path):
    mixture, run = gantrain.networks.Mixture((7, 7, 1), 3), tmp_path / "run"
    generator = keras.Sequential([keras.Input([4]), mixture, keras.layers.Dense(4)])
    mixture.adapt(np.random.RandomState(0).uniform(-1, 1, [300, 7, 7, 1]))
    metric = keras.metrics.AUC(num_thresholds=77)
    generator.compile(keras.optimizers.Adam(), "mse", metrics=[metric])
    generator.compute_metrics(None, np.ones([1, 4]), np.ones([1, 4]))
    train_on(generator, [4, 4], run, *keeping(generator))
    for name, given in [
        ("g.keras", generator),
        ("saved", generator),
        ("f", lambda z: generator(z)),
    ]:
        gantrain.export(run, tmp_path / name, given)
    # The centres, spreads and biases of the clusters, and the dense layer's kernel and bias.
    for name in "g.keras", "saved", "f", "run/best.keras":
        assert array_sizes(tmp_path / name) == {6, 12, 3, 16, 4}, name
