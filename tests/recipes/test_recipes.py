import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

import gantrain
from gantrain import recipes
from gantrain.cli import main
from gantrain.cli._runs import flags
from gantrain.recipes._recipe import options_of
from gantrain.recipes._settings import catalogue
from tests.cli.test_commands import weights
from tests.machines import kernels
from tests.marks import slow_except

# Nine steps include a second lazy penalty.
FLAGS = {
    "dcgan-1": "--steps 3 --width 2 --batch-size 8 --conditional --loss wasserstein",
    "dcgan-2": "--steps 9 --width 2 --batch-size 8 --no-augment --clusters 3 --mirror",
    "projected-1": "--steps 3 --width 2 --batch-size 4 --conditional --mirror",
    "projected-2": "--steps 3 --width 2 --batch-size 4 --conditional --mirror",
    "stylegan2-ada-1": "--steps 5 --width 8 --batch-size 4 --preset 256 --conditional",
    "r3gan-1": "--steps 3 --width 8 --batch-size 4 --ramp 8",
    "sngan-1": "--steps 3 --width 1 --batch-size 4",
    "biggan-1": "--steps 3 --width 1 --batch-size 4 --conditional",
}


FROM_NOISE = [name for name, x in catalogue().items() if issubclass(x, recipes.Recipe)]


@pytest.mark.parametrize("name", slow_except(FROM_NOISE, "dcgan-2"))
def test_a_recipe_resumes_exactly_and_has_kernels_for_a_gpu(name, tmp_path, monkeypatch):
    def gan_train(ops, *args, real=gantrain.gan_train, **options):
        built.append(ops)
        return real(ops, *args, **options)

    built = []
    monkeypatch.setattr(gantrain, "gan_train", gan_train)
    digits, labels = (part[:200] for part in gantrain.data.mnist())
    colours = np.concatenate([digits, digits[::-1], 255 - digits], 3)[:, 4:24, 6:22]
    np.savez(tmp_path / "data.npz", images=colours, labels=labels % 2)
    command = ["train", "--logdir", str(tmp_path / "run")]
    flags = f"--recipe {name} --checkpoint-steps 2 {FLAGS.get(name, '--steps 9 --batch-size 4')}"
    assert main([*command, "--data", str(tmp_path / "data.npz"), *flags.split()]) == 0
    kernels.assert_fit_for_a_gpu(built[0][:2])  # Here, since a graph takes long to build.

    # Back at an earlier checkpoint, the run goes on to the very same end.
    whole = weights(tmp_path / "run")
    for file in (tmp_path / "run").glob(f"model.ckpt-{whole['global_step']}.*"):
        file.unlink()
    (tmp_path / "run" / "checkpoint").unlink()
    assert main(command) == 0
    np.testing.assert_equal(weights(tmp_path / "run"), whole)


@pytest.mark.slow
def test_the_default_recipe_for_colour_learns(tmp_path):
    """Digits in orange on blue stand in for photographs, of which none ship."""
    ink = gantrain.data.mnist()[0][:1200] / 255
    images = np.uint8(ink * [255, 140, 0] + (1 - ink) * [0, 40, 160])
    np.save(tmp_path / "data.npy", images)

    def hues(pixels):
        """Quantiles of red minus blue. The backbone teaches colours long before brightness."""
        return np.quantile(pixels[..., 0] - pixels[..., 2], np.linspace(0, 1, 50))

    def distance(steps):
        flags = f"--logdir {tmp_path}/run --data {tmp_path}/data.npy --width 8 --no-keeps-best"
        assert main(["train", *flags.split(), "--steps", str(steps)]) == 0
        samples = gantrain.load_generator(tmp_path / "run")(np.random.RandomState(0).randn(200, 64))
        return np.abs(hues(np.asarray(samples)) - hues(images / 127.5 - 1)).mean()

    untrained, trained = distance(0), distance(300)
    assert recipes.stored(tmp_path / "run").name.startswith("projected-")
    assert trained < untrained / 2


def test_the_default_recipe_learns_digits(tmp_path):
    digits = gantrain.data.mnist()[0]

    def distance(images):
        options = {"extractor": "mnist", "metrics": ["frechet"], "progress": False}
        return gantrain.eval.score(images, real=digits[:2000], **options)["mnist/frechet_distance"]

    assert main(["train", "--logdir", str(tmp_path / "run"), "--steps", "200"]) == 0
    out = str(tmp_path / "samples.npy")
    assert main(["sample", str(tmp_path / "run"), "--count", "500", "--out", out]) == 0
    # Digits with the right style and no variety are a mark that an untrained generator is far from.
    assert distance(np.load(out)) < distance(digits[:1].repeat(500, 0)) / 5


@pytest.mark.parametrize("name", catalogue())
def test_a_recipe_is_written_with_public_names_alone(name):
    file = Path(recipes.__file__).with_name(catalogue()[name].__module__.rpartition(".")[2] + ".py")
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    used = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    used += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    used += [node.name for node in nodes if isinstance(node, ast.alias)]
    assert any(path.startswith("gantrain") for path in used)
    private = {part for path in used for part in path.split(".") if part[0] == "_"}
    private -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}  # Its own.
    assert private <= {"_replace"}  # That is how a named tuple is edited.


def test_a_folder_without_the_field_has_the_first_recipe():
    stored = Path(__file__).parents[1] / "stored" / "format_1" / "command_line"
    assert "recipe" not in json.loads((stored / "settings.json").read_bytes())
    assert type(recipes.stored(stored)) is recipes.get("dcgan-1") is recipes.DCGAN1


def test_each_registered_recipe_has_a_versioned_name_and_flags_that_agree():
    classes = [getattr(recipes, name) for name in recipes.__all__ if name[0].isupper()]
    classes = [x for x in classes if issubclass(x, recipes.Recipe | recipes.Translation)]
    assert len(catalogue()) == len(classes) - 2
    assert all(re.fullmatch(r"[a-z0-9-]+-\d+", name) for name in catalogue())
    for name, takers in flags().items():
        assert len({options_of(recipe)[name].kind for recipe in takers}) == 1, name
