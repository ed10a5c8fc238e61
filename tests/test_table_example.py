"""`examples/table.py`, a recipe whose task has no images."""

import csv
import json
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from gantrain.cli import main

pytestmark = pytest.mark.slow

FILE = Path(__file__).parents[1] / "examples" / "table.py"


def test_it_is_short_and_its_distance_has_the_known_values():
    assert len(FILE.read_text("utf-8").splitlines()) < 120
    distance = runpy.run_path(FILE)["distance"]
    same, opposite = np.array([[0, 0], [1, 1]]), np.array([[0, 1], [1, 0]])
    assert (distance(same, opposite, 1), distance(same, opposite, 2)) == (0, 1)
    assert distance(same, same[:1], 1) == 0.5


def test_it_learns_a_relation_resumes_exactly_and_serves_the_commands(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    rows = [f"{area},{'house' if area >= 5 else 'studio'}" for area in list(range(10)) * 50]
    Path("homes.csv").write_text("\n".join(["area,kind", *rows]))

    def command(line, status=0):
        assert main([*line.split(), "--recipe", f"{FILE}:Table"]) == status
        return capsys.readouterr()

    for logdir, steps in ("a", 2000), ("b", 250), ("b", 2000):
        command(f"train --data homes.csv --width 32 --logdir {logdir} --steps {steps}")
    for name, _ in tf.train.list_variables("a"):
        if name.startswith(("Generator", "Discriminator", "optimizers", "hooks/average")):
            np.testing.assert_array_equal(*(tf.train.load_variable(x, name) for x in "ab"))

    scores = json.loads(command("evaluate a --json").out)
    assert scores["metrics"]["pairs"] < scores["held_out"]["pairs"] + 0.15
    command("sample a --count 200 --out made.csv")
    made = list(csv.DictReader(Path("made.csv").read_text().splitlines()))
    assert np.mean([(int(x["area"]) >= 5) == (x["kind"] == "house") for x in made]) > 0.9
    command("report a")
    command("export a --out a.keras")
    exported = keras.saving.load_model("a.keras")
    np.testing.assert_allclose(np.sum(exported(np.ones([3, 76])), 1), 2, atol=1e-5)

    Path("homes.csv").write_text("\n".join(["area,kind", *rows[1:]]))
    assert "is not what this run was trained on" in command("train --logdir a", 1).err
