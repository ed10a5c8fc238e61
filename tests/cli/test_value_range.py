"""Black is black, whatever the range that a script's generator draws in."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import gantrain
from gantrain import hooks
from gantrain.cli import main
from tests.store import released

pytestmark = pytest.mark.unoptimized

# A quarter, a half and three quarters of the way from black to white, and white.
SHARES = np.float32([0.25, 0.5, 0.75, 1])
PIXELS = [[64, 128], [191, 255]]


def train(logdir, black, white, grid=hooks.SampleGrid, data=(0, 1), summaries=None):
    start = keras.initializers.Constant(black + SHARES * (white - black))
    pixels = keras.layers.Dense(4, kernel_initializer="zeros", bias_initializer=start)
    generator = keras.Sequential([keras.Input([1]), pixels, keras.layers.Reshape([2, 2, 1])])
    critic = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    images = black + np.linspace(*data, 8, dtype="f").reshape(2, 2, 2, 1) * (white - black)
    with tf.Graph().as_default():
        real, noise = gantrain.data.batches(images, 2, seed=0), gantrain.data.noise([2, 1], seed=0)
        model = gantrain.gan_model(generator, critic, real, noise)
        optimizers = keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0)
        ops = gantrain.gan_train_ops(model, gantrain.gan_loss(model), *optimizers)
        watching = [hooks.StopAtStepHook(last_step=1), *([grid(generator)] if grid else [])]
        gantrain.gan_train(ops, logdir, hooks=watching, save_summaries_steps=summaries)


def sample(logdir, *flags):
    assert main(["sample", str(logdir), "--out", str(logdir / "a.npy"), *flags]) == 0
    return np.load(logdir / "a.npy")[..., 0]


def drawn(logdir):
    return np.array(Image.open(logdir / "samples" / "latest.png"))[:2, :2].tolist()


@pytest.mark.parametrize(
    ("black", "white", "data"),
    [(0, 1, (0.1, 0.8)), (-1, 1, (0.1, 0.8)), (0, 255, (0.1, 0.8)), (-2, 3, (0, 1))],
)
def test_grids_samples_and_projections_follow_the_real_data(tmp_path, black, white, data, capsys):
    train(tmp_path, black, white, data=data)
    assert drawn(tmp_path) == sample(tmp_path)[0].tolist() == PIXELS
    Image.fromarray(np.uint8(PIXELS) - 10).save(tmp_path / "darker.png")
    assert main(["project", str(tmp_path), str(tmp_path / "darker.png"), "--steps", "0"]) == 0
    assert np.array(Image.open(tmp_path / "projection.png"))[:, 2:].tolist() == PIXELS
    assert "off by 9.9 of 255" in capsys.readouterr().out


def test_the_summaries_record_the_range_without_a_grid(tmp_path):
    train(tmp_path, 0, 1, grid=None, summaries=100)
    assert sample(tmp_path)[0].tolist() == PIXELS


def test_a_grids_given_range_settles_it_for_bright_data(tmp_path):
    train(tmp_path, -1, 1, lambda model: hooks.SampleGrid(model, value_range=(-1, 1)), (0.6, 1))
    assert drawn(tmp_path) == sample(tmp_path)[0].tolist() == PIXELS


@pytest.mark.parametrize(
    "rescaled",
    [
        lambda model: lambda z: 2 * model(z) - 1,
        lambda model: keras.Sequential([model, keras.layers.Rescaling(2, -1)]),
    ],
)
def test_what_may_rescale_must_say_its_range_which_is_not_the_runs(tmp_path, rescaled):
    def grid(**options):
        return lambda model: hooks.SampleGrid(rescaled(model), np.ones([1, 1]), **options)

    with pytest.raises(ValueError, match="Give it `value_range`"):
        train(tmp_path, 0, 1, grid())
    train(tmp_path, 0, 1, grid(value_range=(-1, 1)))
    assert drawn(tmp_path) == sample(tmp_path)[0].tolist() == PIXELS


def test_a_range_that_was_not_recorded_is_asked_for(tmp_path, capsys):
    train(tmp_path, -1, 1, grid=None)
    assert main(["sample", str(tmp_path), "--out", str(tmp_path / "a.npy")]) == 1
    assert "--value-range -1,1" in capsys.readouterr().err
    assert sample(tmp_path, "--value-range", "-1,1")[0].tolist() == PIXELS


def test_a_released_runs_range_is_that_which_its_samples_span(tmp_path):
    logdir = shutil.copytree(released.RELEASED / "run", tmp_path / "run")
    expected = np.load(released.RELEASED / "samples.npz")["run"][..., 0]
    np.testing.assert_allclose(sample(logdir)[:4], 255 * expected, atol=0.51)


def test_a_picture_is_projected_on_the_scale_of_the_runs_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scans.npy", scans := np.random.RandomState(0).randint(0, 4096, [4, 16, 16], np.uint16))
    Image.fromarray(scans[0]).save("scan.png")
    for text in (
        "train --logdir run --data scans.npy --value-range 0,4095 --steps 0 --width 1",
        "sample run --count 1 --out sample.png",
        "project run scan.png --steps 0 --out a.png",
        "project run sample.png --steps 0 --out b.png",
    ):
        assert main(text.split()) == 0
    np.testing.assert_allclose(
        np.array(Image.open("a.png"))[:, :16], scans[0] / 4095 * 255, atol=0.5
    )
    np.testing.assert_array_equal(np.array(Image.open("b.png"))[:, :16], Image.open("sample.png"))
    Image.fromarray(np.uint8(scans[0] // 16)).save("plain.png")
    for _ in range(2):  # With the run's data, and without.
        assert main(["project", "run", "plain.png", "--steps", "0", "--out", "c.png"]) == 0
        np.testing.assert_array_equal(np.array(Image.open("c.png"))[:, :16], scans[0] // 16)
        (tmp_path / "scans.npy").unlink(missing_ok=True)


def test_a_dim_picture_gets_the_scale_that_was_found_for_the_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("scans.npy", np.random.RandomState(0).randint(0, 2**16, [4, 16, 16], np.uint16))
    Image.fromarray(np.full([16, 16], 40 * 257, np.uint16)).save("dim.png")
    assert main(["train", "--logdir=run", "--data=scans.npy", "--steps=0", "--width=1"]) == 0
    assert main(["project", "run", "dim.png", "--steps", "0"]) == 0
    assert (np.array(Image.open("run/projection.png"))[:, :16] == 40).all()
    (tmp_path / "scans.npy").unlink()
    assert main(["project", "run", "dim.png", "--steps", "0"]) == 1
    assert "save it as an 8-bit" in capsys.readouterr().err
