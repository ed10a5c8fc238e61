"""Recipes of a researcher's own, and settings taken from a run."""

import dataclasses
import functools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import recipes
from gantrain.cli import main
from gantrain.recipes import _machine

pytestmark = pytest.mark.unoptimized

IMAGES = np.random.RandomState(0).randint(0, 256, [12, 16, 16, 1], np.uint8)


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
    assert "use the script" in capsys.readouterr().err
    assert main(["sample", str(tmp_path), "--out", str(tmp_path / "a.npy")]) == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: recipes.get("dcgan-0"), "choose from dcgan-1"),
        (lambda: recipes.StyleGAN2ADA1(preset=256), "needs a string, not 256"),
        (lambda: recipes.DCGAN1(width="2"), "`width` needs a whole number"),
        (lambda: FrozenGenerator(width=0), "`width` needs a whole number from 1"),
        (lambda: FrozenGenerator(critic_rate=2), "`critic_rate` needs a number from 0 to 1"),
        (lambda: recipes.DCGAN1().optimizer("generator"), "Use the recipe's `fitted"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()


class Odd(recipes.DCGAN1):
    width = 1
    batch_size = 4
    augment = False
    betas: tuple = (0.0, 0.9)

    def generator(self, shape, classes):
        parts = [keras.layers.Dense(256), keras.layers.Lambda(lambda x: tf.tanh(x))]
        return keras.Sequential([keras.Input([2]), *parts, keras.layers.Reshape(shape)])


class Grey(Odd):
    def generator(self, shape, classes):
        return super().generator((16, 16, 1), classes)


def test_a_tuple_and_a_lambda_resume_and_have_a_report(tmp_path, capsys):
    for steps in 1, 2:
        recipes.train(Odd(data=IMAGES, steps=steps), tmp_path)
    assert tf.train.latest_checkpoint(tmp_path).endswith("-2")
    assert main(["report", str(tmp_path)]) == 0
    assert "cannot rebuild" in capsys.readouterr().err
    assert "Losses and metrics" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(ValueError, match=r"draws \(16, 16, 1\), but the images are \(16, 16, 3"):
        recipes.train(Grey(data=IMAGES.repeat(3, 3)), tmp_path / "other")
    labelled = gantrain.data.ImageSet(IMAGES, np.arange(12) % 2, ("a", "b"), (), None)
    with pytest.raises(TypeError, match="another for the labels"):
        recipes.train(Odd(data=labelled, conditional=True), tmp_path / "other")


def test_stored_settings_can_start_a_run_on_other_data_and_a_run_without_any_is_refused(tmp_path):
    recipe = recipes.DCGAN1(data=IMAGES, width=1, batch_size=4, steps=1, augment=False)
    recipes.train(recipe, tmp_path / "a")
    copy = dataclasses.replace(recipes.stored(tmp_path / "a"), data=IMAGES[:6])
    recipes.train(copy, tmp_path / "b")
    assert recipes.stored(tmp_path / "b").fingerprint != copy.fingerprint

    (tmp_path / "b" / "settings.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"no settings\.json.*`warm_start`"):
        recipes.train(copy, tmp_path / "b")
    recipes.train(dataclasses.replace(copy, warm_start=tmp_path / "b"), tmp_path / "c")


def test_an_annotated_name_is_no_setting():
    class Annotated(recipes.DCGAN1):
        name: str = "annotated-1"
        default_steps: int = 7

    assert (Annotated().name, Annotated.default_steps) == ("annotated-1", 7)
    assert dataclasses.asdict(Annotated()) == dataclasses.asdict(recipes.DCGAN1())


def test_a_missing_method_is_named(tmp_path):
    class Empty(recipes.Recipe):
        pass

    with pytest.raises(NotImplementedError, match="Empty needs a method `generator`"):
        recipes.train(Empty(data=IMAGES), tmp_path)


class Counting(Odd):
    """Its loss counts the steps, in a variable of its own."""

    @functools.cached_property
    def count(self):
        return keras.Variable(0.0, trainable=False, name="count")

    def discriminator(self, shape, classes):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(1)])

    def gan_loss(self, model):
        def counting(model):
            self.count.assign(self.count + 1)
            return tf.reduce_mean(model.discriminator_gen_outputs)

        loss = gantrain.losses.owning(counting, self.count)
        return gantrain.gan_loss(model, discriminator_loss_fn=loss)


def test_a_cached_property_is_new_in_each_run_and_shared_by_devices(tmp_path, monkeypatch):
    recipe = Counting(data=IMAGES, steps=2)
    recipes.train(recipe, tmp_path / "a")
    two = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    monkeypatch.setattr(_machine, "strategy", lambda: two)
    recipes.train(recipe, tmp_path / "b")
    assert [tf.train.load_variable(tmp_path / x, "loss_weights/0/0_count") for x in "ab"] == [2, 2]


def test_a_variable_that_an_earlier_run_changed_is_refused_in_a_new_run_alone(tmp_path):
    class Leaking(Counting):
        count = keras.Variable(0.0, trainable=False, name="count")

    for steps in 1, 2:
        recipes.train(Leaking(data=IMAGES, steps=steps), tmp_path / "a")
    with pytest.raises(ValueError, match="earlier one left in 'count'"):
        recipes.train(Leaking(data=IMAGES, steps=1), tmp_path / "b")
