"""`recipes.compare` on a task without images, and its tables."""

import csv
import functools
import io
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import losses, recipes

pytestmark = pytest.mark.unoptimized


class Shift(recipes.BaseRecipe):
    """The generator is one number, which the Wasserstein loss moves by the rate on each step."""

    loss, batch_size = "wasserstein", 2
    learning_rate: float = recipes.option(1.0, float, "the generator's")

    def load(self):
        return np.zeros([4, 1], np.float32)

    def network(self, player, data):
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        return keras.Sequential([keras.Input([1]), layer])

    def inputs(self, data):
        return tf.ones([2, 1]), gantrain.data.batches(data, 2, seed=self.seed)

    def optimizer(self, player):
        return keras.optimizers.SGD(self.learning_rate if player == "generator" else 0.0)

    def average_decay(self, step):
        return 0.0

    def score(self, generator, data):
        place = generator(np.ones([1, 1])).numpy().item() + self.seed
        return gantrain.eval.Scores({"place": place}, held_out={"place": 0})


def scaled(model, factor):
    return factor * losses.wasserstein_generator_loss(model)


def pair(factor):
    return functools.partial(scaled, factor=factor), losses.wasserstein_discriminator_loss


def test_a_grid_has_known_values_goes_on_past_a_divergence_and_resumes(tmp_path):
    named = {"plain": "wasserstein", "wild": pair(math.nan), "fast": pair(10)}
    compare = functools.partial(recipes.compare, logdir=tmp_path, losses=named, seeds=2)
    compare(Shift(steps=1), vary={"learning_rate": [1]})
    table = compare(Shift(steps=2), vary={"learning_rate": [1, 0.5]})
    means = {row.name: row.cells["place"].mean for row in table.rows if not row.diverged}
    assert means == {
        "plain, learning_rate=1": 3.5,
        "plain, learning_rate=0.5": 2.5,
        "fast, learning_rate=1": 21.5,
        "fast, learning_rate=0.5": 11.5,
        "held-out real data": 0,
    }
    text = (tmp_path / "compare.md").read_text("utf-8")
    assert "wild, learning_rate=1 (2 of 2 diverged)" in text
    assert ["2.5 ± 0.71 ≈" in text, "21.5 ± 0.71 ≈" in text] == [True, False]
    assert (tmp_path / "compare_curves.pdf").read_bytes().startswith(b"%PDF")

    with pytest.raises(ValueError, match=r"the code of `loss`.*has changed"):
        compare(Shift(steps=2), losses={"fast": pair(11)}, vary={"learning_rate": [1]})
    (tmp_path / "compare.tex").write_text("Edited.")
    with pytest.raises(FileExistsError, match=r"compare\.tex"):
        compare(Shift(steps=2), vary={"learning_rate": [1]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"rate": [1]}}, "cannot vary 'rate'.*learning_rate"),
        ({"vary": {"learning_rate": [1, -1]}}, "`learning_rate` needs a number"),
        ({"vary": {"learning_rate": [1, 1.0]}}, "would share"),
        ({"losses": [(scaled, scaled)]}, "one function twice"),
        ({"losses": [pair(1), pair(2)]}, "name or list each once"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        recipes.compare(Shift(), tmp_path / "grid", **options)
    assert not (tmp_path / "grid").exists()


def table_of(values):
    rest = {"step": 1, "protocol": {}, "held_out": {}, "at_held_out_count": {}}
    runs = {name: [{"metrics": {"fid": x}, **rest} for x in xs] for name, xs in values.items()}
    return recipes.Comparison(runs, {name: {"loss": name} for name in values})


def test_the_p_value_is_welchs():
    """Two runs a side with equal variances leave 2 degrees of freedom, which have a closed form."""
    t = 3 / math.sqrt(2)
    cell = table_of({"a": [0, 2], "b": [3, 5]}).rows[1].cells["fid"]
    assert cell == pytest.approx((4, math.sqrt(2), 1 - t / math.sqrt(2 + t**2)))


def test_the_kernel_distances_spread_over_subsets_is_no_column():
    metrics = {"raw/kernel_distance": 2.0, "raw/kernel_distance_std": 0.1}
    run = {"step": 1, "metrics": metrics, "protocol": {}, "at_held_out_count": {}}
    table = recipes.Comparison({"a": [run]}, {"a": {"loss": "a"}})
    assert list(table.rows[0].cells) == ["raw/kernel_distance"]


def test_names_stay_text_in_every_format():
    table = table_of({"=1+1": [1, 2], r"a_b & 5% \input{x}|": [1, 2]})
    _, first, second = csv.reader(io.StringIO(table.to_csv()))
    assert (first[:2], second[0]) == (["'=1+1"] * 2, r"a_b & 5% \input{x}|")
    assert r"a\_b \& 5\% \textbackslash{}input\{x\}\textbar{} & 1 &" in table.to_latex()
    assert r"| a_b & 5% \\input{x}\| |" in str(table)
