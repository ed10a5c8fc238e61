import ast
import dataclasses
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import recipes
from gantrain.cli import main
from gantrain.cli._runs import flags
from gantrain.recipes._catalogue import catalogue
from gantrain.recipes._recipe import options_of
from tests.recipes import pinning

IMAGES = np.random.RandomState(0).randint(0, 256, [12, 16, 16, 1], np.uint8)


@pytest.mark.parametrize(
    ("name", "number"), [(name, i) for name in catalogue() for i in range(len(pinning.FLAGS[name]))]
)
def test_a_recipe_trains_what_it_did_when_it_was_released(name, number, tmp_path):
    settings, samples = pinning.run(tmp_path, f"--recipe {name} {pinning.FLAGS[name][number]}")
    with np.load(pinning.STORED / f"{name}.npz") as stored:
        assert settings == json.loads(str(stored[f"settings_{number}"]))
        np.testing.assert_allclose(samples, stored[f"samples_{number}"], atol=2e-3)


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
    assert "gantrain" in used
    private = {part for path in used for part in path.split(".") if part[0] == "_"}
    assert private <= {"_replace"}  # That is how a named tuple is edited.


class FrozenGenerator(recipes.DCGAN1):
    width = 1
    critic_rate: float = recipes.option(0.1, float, "the discriminator's learning rate", high=1)

    def optimizer(self, player):
        return keras.optimizers.SGD(0.0 if player == "generator" else self.critic_rate)


def test_one_part_can_be_replaced_and_the_run_names_its_recipe(tmp_path, capsys):
    recipes.train(FrozenGenerator(data=IMAGES, steps=2, batch_size=4, augment=False), tmp_path)
    first, last = (tf.train.load_checkpoint(str(tmp_path / f"model.ckpt-{n}")) for n in (0, 2))
    for name, same in [("Generator/0/0_kernel", True), ("Discriminator/0/0_kernel", False)]:
        assert np.array_equal(first.get_tensor(name), last.get_tensor(name)) == same
    settings = json.loads((tmp_path / "settings.json").read_bytes())
    assert (settings["recipe"], settings["width"]) == ("dcgan-1+FrozenGenerator", 1)

    with pytest.raises(ValueError, match=r"`critic_rate` is 0\.1 there, not 0\.5"):
        recipes.train(FrozenGenerator(data=IMAGES, batch_size=4, critic_rate=0.5), tmp_path)
    assert main(["train", "--logdir", str(tmp_path)]) == 1
    assert "resume it with the script" in capsys.readouterr().err
    assert main(["sample", str(tmp_path), "--out", str(tmp_path / "a.npy")]) == 0


def test_a_folder_without_the_field_has_the_first_recipe():
    stored = pinning.STORED.parent / "format_1" / "command_line"
    assert "recipe" not in json.loads((stored / "settings.json").read_bytes())
    assert type(recipes.stored(stored)) is recipes.get("dcgan-1") is recipes.DCGAN1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: recipes.get("dcgan-0"), "choose from dcgan-1"),
        (lambda: recipes.DCGAN1(width="2"), "`width` needs a whole number"),
        (lambda: FrozenGenerator(width=0), "`width` needs a whole number from 1"),
        (lambda: FrozenGenerator(critic_rate=2), "`critic_rate` needs a number from 0 to 1"),
        (lambda: recipes.DCGAN1().optimizer("generator"), "Use its `fitted"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()


class Odd(recipes.DCGAN1):
    width = 1
    batch_size = 4
    betas: tuple = (0.0, 0.9)

    def generator(self, shape, classes):
        parts = [keras.layers.Dense(256), keras.layers.Lambda(lambda x: tf.tanh(x))]
        return keras.Sequential([keras.Input([2]), *parts, keras.layers.Reshape(shape)])


def test_a_tuple_and_a_lambda_resume(tmp_path):
    for steps in 1, 2:
        recipes.train(Odd(data=IMAGES, steps=steps), tmp_path)
    assert tf.train.latest_checkpoint(tmp_path).endswith("-2")
    labelled = gantrain.data.ImageSet(IMAGES, np.arange(12) % 2, ("a", "b"), (), None)
    with pytest.raises(TypeError, match="another for the labels"):
        recipes.train(Odd(data=labelled, conditional=True), tmp_path / "other")


def test_stored_settings_can_start_a_run_on_other_data_and_a_bare_run_can_be_adopted(tmp_path):
    recipes.train(recipes.DCGAN1(data=IMAGES, width=1, batch_size=4, steps=1), tmp_path / "a")
    copy = dataclasses.replace(recipes.stored(tmp_path / "a"), data=IMAGES[:6])
    recipes.train(copy, tmp_path / "b")
    assert recipes.stored(tmp_path / "b").fingerprint != copy.fingerprint

    (tmp_path / "b" / "settings.json").unlink()
    with pytest.warns(UserWarning, match="settings cannot be compared"):
        recipes.train(dataclasses.replace(copy, batch_size=2, steps=2), tmp_path / "b")
    sizes = tf.train.load_variable(tmp_path / "b", "hooks/average/Generator/0/batch_sizes")
    assert sizes.tolist() == [2]


def test_each_registered_recipe_has_a_versioned_name_and_flags_that_agree():
    classes = [getattr(recipes, name) for name in recipes.__all__ if name[0].isupper()]
    assert len(catalogue()) == len(classes) - 1
    assert all(re.fullmatch(r"[a-z0-9-]+-\d+", name) for name in catalogue())
    for name, takers in flags().items():
        assert len({options_of(recipe)[name].kind for recipe in takers}) == 1, name
