"""Runs each script in examples/ for a few steps, and checks what it writes and prints."""

import inspect
import json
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

import gantrain
from tests import zoo

pytestmark = [pytest.mark.slow, pytest.mark.unoptimized]

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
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
    options: str = ""
    steps: int = 2


FEW, DISTANCE = "--samples 500", f"Fréchet distance: {NUMBER}"
ASKED_FOR = f"Samples that are the digit asked for: {SHARE}"
CONDITIONAL = Expected((280, 280), [ASKED_FOR, DISTANCE], options=FEW)
EXPECTED = {
    "mnist": Expected((280, 280), []),
    "estimator": Expected((280, 280), [DISTANCE], ("samples.png",), options="--samples 200"),
    "cifar": Expected(
        (320, 320),
        [r"mnist/kernel_distance +\S+"],
        options=f"{FEW} --data mnist --width 1 --extractor mnist",
    ),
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
    "stacked_mnist": Expected(
        (280, 280), [r"Modes: \d+ of 1000", f"Reverse KL: {NUMBER}"], options=FEW
    ),
    "bigan": Expected((560, 56), [f"Reconstructions that are the same digit: {SHARE}"]),
    "path_length": Expected(
        (560, 140),
        [f"A step of a walk moves the image by {NUMBER} ± {SHARE}", DISTANCE],
        options=FEW,
    ),
    "contrastive": Expected(
        (280, 280),
        [
            f"Temperature: {NUMBER}",
            f"Held-out digits nearest to their own label: {SHARE}",
            ASKED_FOR,
            DISTANCE,
        ],
        options=FEW,
    ),
    "progressive": Expected((560, 140), [DISTANCE], options=f"{FEW} --phase 2", steps=7),
    "super_resolution": Expected(
        (560, 112),
        [
            f"{name}: {NUMBER} dB, {SHARE} read rightly, Fréchet distance {NUMBER}"
            for name in ("Bicubic", "Generated")
        ],
    ),
}
SCRIPTS = sorted(
    path.stem for path in EXAMPLES.glob("*.py") if path.stem not in ("common", "table")
)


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


def stored(logdir, index=-1):
    """Every variable of one of a run's checkpoints, by default the latest."""
    paths = tf.train.get_checkpoint_state(logdir).all_model_checkpoint_paths
    reader = tf.train.load_checkpoint(paths[index])
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def check_path_length_is_short_and_public(script):
    source = inspect.getsource(script["path_length_penalty"])
    assert len(source.splitlines()) <= 20
    assert not re.search(r"\b_\w", source)
    # No helper of the script's does a part of the work.
    used = {word for word in re.findall(r"(?<![.\w])\w+(?=[.(])", source) if word in script}
    own = {"path_length_penalty", "mapping", "synthesis", "images", "model"}
    assert used - own == {"keras", "tf", "gantrain", "losses"}


def check_path_length_against_a_closed_form(script):
    """For J = 6 times two orthonormal columns and 4 pixels, ‖Jᵀy‖ is Rayleigh with a scale of 3."""
    columns = np.float32([[1, 1, 1, 1], [1, -1, 1, -1]]) / 2
    mean, square = 3 * np.sqrt(np.pi / 2), 2 * 3**2
    dense = keras.layers.Dense(4, use_bias=False)
    synthesis = keras.Sequential([keras.Input([2]), dense, keras.layers.Reshape([2, 2, 1])])
    dense.set_weights([6 * columns])
    mapping = keras.layers.Rescaling(5.0)  # Not part of J.
    penalty = script["path_length_penalty"](mapping, synthesis, rate=0.5)

    with tf.Graph().as_default():
        noise = tf.zeros([100_000, 2])
        real = tf.zeros([100_000, 2, 2, 1])
        model = gantrain.gan_model(
            lambda z: synthesis(mapping(z)), keras.layers.Dense(1), real, noise
        )
        loss = gantrain.gan_loss(model, penalty)
        (gradient,) = tf.gradients(loss.generator_loss, model.generator_variables)
        still = zoo.v1.train.GradientDescentOptimizer(0.0)
        step = gantrain.gan_train_ops(model, loss, still, still).generator_train_op
        with zoo.session() as session:
            for target in mean * np.array([1 / 2, 3 / 4, 7 / 8]):
                value, slope = session.run([loss.generator_loss, gradient])
                assert value == pytest.approx(square - 2 * target * mean + target**2, rel=0.02)
                # Lengths grow in proportion to J, and the target counts as a constant.
                outwards = np.sum(slope * 6 * columns)
                assert outwards == pytest.approx(2 * (square - target * mean), rel=0.02)
                session.run(step)


def check_contrastive(script):
    """The head and the temperature have trained."""
    assert abs(script["log_temperature"].numpy() - np.log(0.3)) > 1e-4
    for head in ("embed_image", "embed_label"):
        assert np.any(script[head].layers[0].bias.numpy() != 0)


def check_progressive_resumes_in_mid_fade(script):
    """The first fade is half done at step 3, and the second at step 7."""
    straight = Path(script["args"].logdir)
    for steps, alphas in [(3, [0.5, 0]), (7, [1, 0.5])]:
        again = run_script("progressive", straight / "again", steps)
        assert [again[fade].alpha.numpy() for fade in ("to_14", "to_28")] == alphas
    assert not zoo.changed(stored(straight), stored(straight / "again"))
    np.testing.assert_array_equal(*(run["rows"](run["shown"]) for run in (script, again)))


def check_super_resolution(script):
    """The perceptual network gives a term of the loss, and stays as the first checkpoint has it."""
    logdir = Path(script["args"].logdir)
    first_line = (logdir / "metrics.jsonl").read_text().splitlines()[0]
    assert json.loads(first_line)["loss_terms/perceptual"] > 0
    moved = zoo.changed(stored(logdir, 0), last := stored(logdir))
    fixed = {name for name in last if name.startswith("loss_weights/")}
    assert len(fixed) == len(script["perceptual"].weights)
    assert moved
    assert moved.isdisjoint(fixed)


CHECKS = {
    "bigan": [check_bigan],
    "gaussians": [check_gaussians],
    "pix2pix": [check_pix2pix],
    "path_length": [check_path_length_is_short_and_public, check_path_length_against_a_closed_form],
    "contrastive": [check_contrastive],
    "progressive": [check_progressive_resumes_in_mid_fade],
    "super_resolution": [check_super_resolution],
}


def run_script(name, logdir, steps):
    """Returns the script's globals."""
    path = str(EXAMPLES / f"{name}.py")
    options = ["--logdir", str(logdir), "--steps", str(steps), *EXPECTED[name].options.split()]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        patch.setattr(sys, "argv", [path, *options])
        return runpy.run_path(path, run_name="__main__")


@pytest.mark.filterwarnings("error:A loss (uses|assigns)")
@pytest.mark.parametrize("name", SCRIPTS)
def test_example_trains_draws_and_reports(name, tmp_path, capsys):
    expected = EXPECTED[name]

    script = run_script(name, tmp_path, expected.steps)

    for run in expected.runs:
        checkpoint = tf.train.latest_checkpoint(tmp_path / run)
        assert tf.train.load_variable(checkpoint, "global_step") == expected.steps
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


def test_each_example_has_a_command_and_each_that_runs_on_a_cpu_has_a_picture():
    page = (ROOT / "docs/examples.md").read_text(encoding="utf-8")
    assert set(re.findall(r"python examples/(\w+)\.py", page)) == set(SCRIPTS)
    assert set(re.findall(r"\]\(images/(\w+)\.png\)", page)) == set(SCRIPTS) - {"cifar"}
    assert all((ROOT / f"docs/images/{name}.png").is_file() for name in set(SCRIPTS) - {"cifar"})
