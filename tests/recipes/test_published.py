"""The small presets, and runs that start from published files."""

import dataclasses
import shutil

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from PIL import Image

import gantrain
from gantrain import networks, recipes
from gantrain._base.images import to_uint8
from gantrain.cli import main
from gantrain.networks import _state_dicts
from gantrain.recipes import _warm_start
from gantrain.recipes._settings import resolve
from tests.networks.test_state_dicts import REFERENCE

pytestmark = pytest.mark.unoptimized

GENERATOR = REFERENCE / "stylegan2_generator.safetensors"


@pytest.mark.parametrize(
    ("name", "grey_rate", "rate"),
    [
        ("stylegan2-ada", 0.02, 0.02),
        ("r3gan", 0.002, 0.0005),
        ("sngan", 0.003, 0.003),
        ("biggan", 0.003, 0.001),
    ],
)
def test_the_small_preset_is_small_and_yields_to_flags(name, grey_rate, rate):
    assert recipes.get(name)(preset="small").fitted((28, 28, 1), 1000).learning_rate == grey_rate
    recipe = recipes.get(name)(preset="small").fitted((32, 32, 3), 1000)
    assert (recipe.learning_rate, recipe.augmentation()) == (rate, None)
    assert recipe.batch_size <= 16
    assert recipe.average_decay(95.0) == pytest.approx(0.95)
    narrower = recipes.get(name)(preset="small", width=4, batch_size=6).fitted((32, 32, 3), 1000)
    counts = [x.discriminator((32, 32, 3), 0).count_params() for x in (narrower, recipe)]
    assert narrower.batch_size == 6
    assert counts[0] < counts[1] < 250_000


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run at step 0, whose starting files have gone."""
    folder = tmp_path_factory.mktemp("published")
    copies = shutil.copytree(REFERENCE, folder / "copies")
    images = np.random.RandomState(0).randint(0, 256, [6, 20, 20, 3], np.uint8)
    np.savez(folder / "data.npz", images=images, labels=np.arange(6) % 3)
    places = (
        "--data",
        folder / "data.npz",
        "--logdir",
        folder / "run",
        "--warm-start",
        copies / GENERATOR.name,
    )
    flags = "--conditional --steps 0 --batch-size 2 --no-augment --penalty 0"
    assert main(["train", *map(str, places), *flags.split()]) == 0
    shutil.rmtree(copies)
    return folder / "run"


@pytest.mark.slow
def test_the_run_has_both_of_the_files_networks_and_can_rebuild_them_alone(run):
    recipe = recipes.stored(run)
    assert (recipe.name, recipe.size) == ("stylegan2-ada-1", [16, 16])
    recipe = resolve(recipe, run)
    generator, critic = recipe.generator((16, 16, 3), 3), recipe.discriminator((16, 16, 3), 3)
    gantrain.restore(run, generator, critic)
    values = np.load(REFERENCE / "stylegan2_values.npz")
    assert_allclose(generator([values["noise"], values["labels"]]), values["generated"], atol=1e-4)
    assert_allclose(critic([values["images"], values["labels"]]), values["logits"], atol=1e-4)


def test_truncation_and_mixing(run, tmp_path):
    def sample(flags):
        assert (
            main(
                [
                    "sample",
                    str(run),
                    "--label",
                    "1",
                    "--out",
                    str(tmp_path / "a.npy"),
                    *flags.split(),
                ]
            )
            == 0
        )
        return np.load(tmp_path / "a.npy").astype(int)

    generator = networks.from_state_dict(GENERATOR)
    mapping, synthesis = map(generator.get_layer, ["mapping", "synthesis"])
    styles = mapping([np.random.RandomState(0).randn(2, 8), np.ones(2, int)]).numpy()
    styles = (styles + mapping.w_avg.numpy()) / 2
    assert_allclose(
        sample("--count 2 --truncation 0.5"), to_uint8(synthesis(styles), (-1, 1)), atol=1
    )
    grid = [np.vstack([row[:2], column[2:]]) for row in styles for column in styles]
    assert_allclose(
        sample("--count 4 --truncation 0.5 --mix 2"),
        to_uint8(synthesis(np.stack(grid)), (-1, 1)),
        atol=1,
    )


def test_project_writes_the_picture_beside_what_its_latent_draws(run, tmp_path, capsys):
    assert (
        main(["sample", str(run), "--count", "1", "--seed", "5", "--out", str(tmp_path / "in.png")])
        == 0
    )
    command = ["project", str(run), str(tmp_path / "in.png"), "--label", "0", "--out"]
    assert main([*command, str(tmp_path / "out.png")]) == 0
    given, found = np.hsplit(np.asarray(Image.open(tmp_path / "out.png"), int), 2)
    np.testing.assert_array_equal(given, Image.open(tmp_path / "in.png"))
    synthesis = networks.from_state_dict(GENERATOR).get_layer("synthesis")
    assert_allclose(found, to_uint8(synthesis(np.load(tmp_path / "out.npy")), (-1, 1))[0], atol=1)
    assert np.std(found - given) < np.std(given) / 2
    assert main([*command, str(tmp_path / "in.png")]) == 1
    assert "would overwrite" in capsys.readouterr().err


def test_other_classes_start_a_few_weights_afresh(caplog):
    file = REFERENCE / "r3gan_generator.safetensors"
    recipe = _warm_start.shaped_by(recipes.R3GAN1(warm_start=file), file)
    recipe = dataclasses.replace(recipe, conditional=True, classes=list("abcde"))
    generator, critic = recipe.generator((16, 16, 3), 5), recipe.discriminator((16, 16, 3), 5)
    _warm_start._fill(recipe, generator, critic)
    assert caplog.text.count("but for EmbeddingLayer.embeddings, which") == 2
    np.testing.assert_equal(
        generator.get_weights()[-1], networks.from_state_dict(file).get_weights()[-1]
    )


def test_a_conditional_file_in_a_run_without_classes_names_the_setting(caplog):
    recipe = _warm_start.shaped_by(recipes.StyleGAN2ADA1(), GENERATOR).fitted((16, 16, 3), 6)
    _warm_start._from_file(GENERATOR, recipe.generator((16, 16, 3), 0), 0, (16, 16, 3))
    assert "has 3 classes and this run is not `conditional`" in caplog.text


def test_other_colours_start_only_the_colour_layers_afresh(caplog):
    recipe = _warm_start.shaped_by(recipes.StyleGAN2ADA1(), GENERATOR).fitted((16, 16, 1), 6)
    _warm_start._from_file(GENERATOR, recipe.generator((16, 16, 1), 3), 3, (16, 16, 1))
    names = caplog.text.partition("but for ")[2].partition(", which")[0].split(", ")
    assert set(names) == {
        f"synthesis.b{side}.torgb.{part}" for side in (4, 8, 16) for part in ("kernel", "bias")
    }


def test_no_other_weight_starts_afresh():
    deeper = networks.stylegan2_generator(
        (16, 16, 3), **_state_dicts.read(GENERATOR)[1].options | {"mapping_layers": 3}
    )
    with pytest.raises(ValueError, match=r"has no mapping\.fc2\.kernel that fits"):
        _warm_start._from_file(GENERATOR, deeper, 3, (16, 16, 3))


@pytest.mark.parametrize("player", ["generator", "discriminator"])
def test_an_incomplete_file_is_refused_before_the_run_begins(player, tmp_path):
    copies = shutil.copytree(REFERENCE, tmp_path / "copies")
    file = copies / f"stylegan2_{player}.safetensors"
    weights = {k: x for k, x in safetensors.numpy.load_file(file).items() if "conv1" not in k}
    safetensors.numpy.save_file(weights, file)
    with pytest.raises(ValueError, match=rf"{file.name} is not quite .* lacks .*conv1"):
        recipes.train(recipes.StyleGAN2ADA1(warm_start=copies / GENERATOR.name), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_warm_start_from_a_run_counts_its_classes(run):
    recipe = dataclasses.replace(recipes.stored(run), classes=["a", "b"])
    assert _warm_start._differences(recipe, run) == f"In {run}, there are 3 classes, not 2."


@pytest.mark.parametrize(
    ("recipe", "file", "message"),
    [
        (recipes.DCGAN1(), GENERATOR, "needs the recipe stylegan2-ada, not dcgan-1"),
        (recipes.StyleGAN2ADA1(size=32), GENERATOR, r"`size` is \[16, 16\] in"),
        (recipes.R3GAN1(), REFERENCE / "r3gan_discriminator.safetensors", "holds a discriminator"),
        (recipes.R3GAN1(), REFERENCE / "best.KERAS", "takes no .keras file; give the run"),
    ],
)
def test_mistakes(recipe, file, message):
    with pytest.raises(ValueError, match=message):
        _warm_start.shaped_by(recipe, file)
