"""Runs each script in examples/ for a few steps, and checks what it writes and prints."""

import re
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
STEPS = 2
SHARE, NUMBER = r"\d+\.\d%", r"\d+\.\d+"
GAUSSIAN_LOSSES = [
    "non-saturating",
    "least-squares",
    "hinge",
    "wasserstein-gp",
    "relativistic",
    "paired-r1-r2",
]


class Expected(NamedTuple):
    size: tuple[int, int]
    lines: list[str]
    pictures: tuple[str, ...] = ("samples/latest.png",)
    runs: tuple[str, ...] = (".",)


CONDITIONAL = Expected(
    (280, 280), [f"Samples that are the digit asked for: {SHARE}", f"Fréchet distance: {NUMBER}"]
)
EXPECTED = {
    "mnist": Expected((280, 280), []),
    "conditional": CONDITIONAL,
    "acgan": CONDITIONAL,
    "infogan": Expected(
        (280, 280),
        [f"Real digits that are the commonest in their category: {SHARE}"],
        pictures=("category/latest.png", "style_1/latest.png", "style_2/latest.png"),
    ),
    "pix2pix": Expected(
        (560, 84), [f"Completed: {SHARE} read as the right digit, Fréchet distance {NUMBER}"]
    ),
    "cyclegan": Expected(
        (560, 168), [f"Solid to outline: {NUMBER}", f"Outline to solid: {NUMBER}"]
    ),
    "stargan": Expected(
        (560, 140),
        [f"Translations nearest to the style asked for: {SHARE}", f"Translated: {NUMBER}"],
    ),
    "gaussians": Expected(
        (720, 480),
        [rf"{name}: \d+ modes, {SHARE} within 3 sigma" for name in GAUSSIAN_LOSSES],
        pictures=("samples.png",),
        runs=tuple(GAUSSIAN_LOSSES),
    ),
    "stacked_mnist": Expected((280, 280), [r"Modes: \d+ of 1000", f"Reverse KL: {NUMBER}"]),
    "bigan": Expected((560, 56), [f"Reconstructions that are the same digit: {SHARE}"]),
}
SCRIPTS = sorted(path.stem for path in EXAMPLES.glob("*.py") if path.stem != "common")


def check_bigan(script):
    """The encoder's weights and batch statistics have all moved."""
    dense = script["encoder"].layers[-1]
    (norm,) = (
        x for x in script["encoder"].layers if isinstance(x, keras.layers.BatchNormalization)
    )
    for starts_at_zero in (dense.bias, norm.beta, norm.moving_mean):
        assert np.any(starts_at_zero.numpy() != 0)


def check_gaussians(script):
    """The measure gives the known answers for the mixture itself and for one mode."""
    modes, measure = script["MODES"], script["measure"]
    noise = script["SIGMA"] * np.random.RandomState(0).randn(10_000, 2)
    assert measure(modes.repeat(400, axis=0) + noise) == (
        25,
        pytest.approx(1 - np.exp(-4.5), 0.005),
    )
    assert measure(modes[:1].repeat(100, axis=0)) == (1, 1)
    assert measure(modes.repeat(100, axis=0) + 0.5) == (0, 0)


def check_pix2pix(script):
    """The generator sees nothing of the lower half, and keeps the upper one."""
    given, completed, whole = np.split(script["rows"](np.arange(5)), 3)
    assert np.ptp(given[:, 14:]) == 0
    np.testing.assert_array_equal(completed[:, :14], whole[:, :14])


CHECKS = {"bigan": [check_bigan], "gaussians": [check_gaussians], "pix2pix": [check_pix2pix]}


@pytest.mark.parametrize("name", SCRIPTS)
def test_example_trains_draws_and_reports(name, tmp_path, monkeypatch, capsys):
    expected, path = EXPECTED[name], str(EXAMPLES / f"{name}.py")
    monkeypatch.syspath_prepend(EXAMPLES)
    options = ["--logdir", str(tmp_path), "--steps", str(STEPS)]
    options += ["--samples", "500"] * (name in ("acgan", "conditional", "stacked_mnist"))
    monkeypatch.setattr(sys, "argv", [path, *options])

    script = runpy.run_path(path, run_name="__main__")

    for run in expected.runs:
        checkpoint = tf.train.latest_checkpoint(tmp_path / run)
        assert tf.train.load_variable(checkpoint, "global_step") == STEPS
    for file in expected.pictures:
        with Image.open(tmp_path / file) as picture:
            assert picture.size == expected.size
            assert np.ptp(np.asarray(picture)) > 0
    printed = capsys.readouterr().out
    assert str(tmp_path) in printed
    for line in expected.lines:
        assert re.search(f"^{line}$", printed, re.MULTILINE), printed
    for check in CHECKS.get(name, []):
        check(script)


@pytest.mark.parametrize("name", SCRIPTS)
def test_example_has_a_command_and_a_picture_in_the_docs(name):
    page = (ROOT / "docs/examples.md").read_text(encoding="utf-8")
    assert f"python examples/{name}.py" in page
    assert f"](images/{name}.png)" in page
    assert (ROOT / f"docs/images/{name}.png").is_file()
