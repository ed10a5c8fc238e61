import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.distance import pdist, squareform

import gantrain
from gantrain import debug, losses
from gantrain.debug import _health
from gantrain.debug._diagnosis import RULES
from tests.debug.runs import IMAGES, Toy, curve, events, judge

pytestmark = pytest.mark.unoptimized

HELD_OUT = np.random.RandomState(5).uniform(-1, 1, IMAGES.shape).astype(np.float32)
v1 = tf.compat.v1


def setting(network, layer, weight, change):
    def edit(toy):
        variable = getattr(getattr(toy, network).get_layer(layer), weight)
        variable.assign(change(variable.numpy()))

    return edit


# For each rule: the player at fault, the rounds between measurements, and the run.
STAGED = {
    # The minimax loss is flat where the discriminator is sure that a sample is generated.
    "vanishing_gradients": (
        "generator",
        1,
        {
            "generator_loss": losses.minimax_generator_loss,
            "edit": setting("discriminator", "logit", "bias", lambda bias: bias - 30),
        },
    ),
    # Nothing bounds this critic.
    "exploding_gradients": (
        "generator",
        4,
        {"discriminator_loss": losses.wasserstein_discriminator_loss, "rates": (0.0, 2.0)},
    ),
    # The real data lies where a tanh cannot reach.
    "discriminator_won": ("discriminator", 20, {"images": IMAGES + 3}),
    # Against a discriminator that stands still, one sample is the best answer.
    "collapse": ("generator", 60, {"rates": (1.0, 0.0)}),
    "overfitting": (
        "discriminator",
        100,
        {"images": IMAGES[:16], "width": 128, "rates": (0.01, 0.5)},
    ),
    "not_changing": ("discriminator", 1, {"rates": (0.05, 1e-9)}),
    "dead_relus": (
        "discriminator",
        1,
        {"edit": setting("discriminator", "hidden", "bias", lambda b: b - 9 * (np.arange(12) > 0))},
    ),
    "saturated_output": (
        "generator",
        1,
        {"edit": setting("generator", "pixels", "kernel", lambda kernel: 50 * kernel)},
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_fires_on_its_fault_both_live_and_afterwards(tmp_path, rule):
    player, steps, options = STAGED[rule]
    watchdog = debug.Watchdog(steps=steps, stop=[rule], held_out=HELD_OUT)
    with pytest.warns(UserWarning, match=r"Seen since step \d+\.") as caught:
        last = Toy(**options).train(tmp_path, 12 * steps, watchdog, save_summaries_steps=None)

    assert last < 12 * steps
    findings = [found for found in debug.diagnose(tmp_path).findings if found.rule == rule]
    (finding,) = [found for found in findings if found.player == player]
    assert finding.last_step == last - 1
    assert finding.first_step == last - 1 - (0 if rule == "exploding_gradients" else 4 * steps)
    assert f"{finding} Training stops at step {last}." in [str(w.message) for w in caught]
    assert (tmp_path / f"model.ckpt-{last}.index").exists()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A run with no fault and no watchdog. Its recordings give the tests the raw material."""
    logdir = tmp_path_factory.mktemp("run")
    names = "weights", "gradients", "inputs", "outputs"
    recorder = debug.Recorder(*(debug.Collection(name, interval=10) for name in names))
    dying = setting("discriminator", "hidden", "bias", lambda bias: bias - 9 * (np.arange(12) < 3))
    Toy(edit=dying).train(logdir, 60, recorder, save_summaries_steps=10)
    return logdir


def test_a_folder_with_only_the_defaults_says_what_was_not_checked(sound):
    diagnosis = debug.diagnose(sound)
    assert diagnosis.findings == ()
    assert set(diagnosis.passed) == RULES.keys() - {"overfitting"}
    assert list(diagnosis.unchecked) == ["overfitting"]
    assert "Not checked, overfitting: It needs a `Watchdog(held_out=...)`" in str(diagnosis)


def test_patience_and_limits(sound):
    unchecked = debug.diagnose(sound, patience=6, limits={"collapse": None}).unchecked
    assert unchecked["not_changing"] == "It needs 6 measurements, and the run has 5."
    assert unchecked["collapse"] == "It is turned off."
    (finding,) = debug.diagnose(sound, limits={"dead_relus": 0.2}).findings
    assert (finding.player, finding.first_step, finding.last_step) == ("discriminator", 0, 50)
    assert "ReLU layer 1, counted from the input, 25% of the units" in finding.saw


def test_the_curves_follow_their_formulas(sound):
    recording, log = debug.Recording(sound), events(sound)

    def value(name):
        return recording.value(name, 20)

    def joined(pattern, step):
        return np.concatenate(
            [recording.value(n, step).ravel() for n in recording.names(pattern=pattern)]
        )

    sources = "real", "generated"
    real, generated = (value(f"outputs/discriminator/{data}") for data in sources)
    images = [value(f"inputs/discriminator/{data}") for data in sources]
    weights = [
        value(name) for scope in "GD" for name in recording.names("weights", pattern=f"/{scope}")
    ]
    hidden, _ = judge(weights, np.concatenate(images))
    wanted, made = (pdist(x.reshape(16, -1)) for x in (images[0], value("outputs/generator")))
    nearest = [np.median(np.sort(squareform(d))[:, 1]) for d in (made, wanted)]
    before, after = (joined("weights/Generator", step) for step in (10, 20))
    expected = {
        "gradient_norm/generator": np.linalg.norm(joined("gradients/Generator", 20)),
        "weight_change/generator": np.linalg.norm(after - before) / np.linalg.norm(before) / 10,
        "separation/discriminator": (real.mean() - generated.mean())
        / np.sqrt((real.var() + generated.var()) / 2),
        "diversity/generator": min(made.mean() / wanted.mean(), nearest[0] / nearest[1]),
        "dead_relus/discriminator/1": np.mean(~hidden.any(axis=0)),
    }
    for tag, number in expected.items():
        assert dict(curve(log, f"health/{tag}"))[20] == pytest.approx(number, rel=1e-4), tag


def test_copies_of_a_few_real_examples_count_as_collapse():
    real = IMAGES.reshape(64, -1)
    assert _health.diversity(real[:32], np.tile(real[:8], [4, 1])) == 0
    assert _health.diversity(real[:32], real[32:]) == pytest.approx(1, abs=0.15)
    assert _health.diversity(real[:4], real[4:8]) is None


def test_a_background_at_the_end_of_the_range_is_no_saturation():
    digits = gantrain.data.mnist()[0][:64] / 127.5 - 1
    assert np.mean(np.abs(digits) == 1) > 0.8
    assert _health.saturation(digits[:32], digits[32:]) == pytest.approx(0, abs=0.15)
    assert _health.saturation(digits, np.sign(digits)) == 1
    assert _health.saturation(np.sign(digits), np.sign(digits)) is None


def test_a_warning_comes_once_and_the_count_goes_on_across_a_resume(tmp_path):
    watchdog = debug.Watchdog(steps=1)
    options = {"save_summaries_steps": 2}
    Toy(rates=(0.0, 0.1)).train(tmp_path, 5, watchdog, **options)
    assert "not_changing" in watchdog.diagnosis.unchecked

    with pytest.warns(UserWarning, match="generator is not changing.* since step 1") as caught:
        assert Toy(rates=(0.0, 0.1)).train(tmp_path, 9, watchdog, **options) == 9

    assert sum("is not changing" in str(w.message) for w in caught) == 1
    assert watchdog.diagnosis == debug.diagnose(tmp_path)
    steps = [step for step, _ in curve(events(tmp_path), "health/diversity/generator")]
    assert steps == list(range(9))


def conditional(discriminator):
    """Train ops for one-column data that equals its label."""
    column = np.arange(16, dtype=np.float32)[:, None]
    real, labels = gantrain.data.batches((column, column), 16, seed=0)
    inputs = gantrain.data.noise([16, 1], seed=0), labels
    generator = keras.layers.Dense(1)
    model = gantrain.gan_model(lambda inputs: generator(inputs[0]), discriminator, real, inputs)
    sgd = v1.train.GradientDescentOptimizer(0.0)
    return gantrain.gan_train_ops(model, gantrain.gan_loss(model), sgd, sgd), column


def test_a_conditional_discriminator_judges_held_out_data_with_its_own_labels(graph, tmp_path):
    ops, column = conditional(
        lambda x, inputs: (x + inputs[1]) * v1.get_variable("w", initializer=1.0)
    )
    stop = gantrain.hooks.StopAtStepHook(last_step=1)
    with pytest.raises(ValueError, match="needs `held_out_inputs`"):
        gantrain.gan_train(ops, tmp_path, hooks=[stop, debug.Watchdog(held_out=column)])

    watchdog = debug.Watchdog(held_out=column, held_out_inputs=(None, column - 10))
    gantrain.gan_train(ops, tmp_path, hooks=[stop, watchdog])
    expected = pytest.approx(10 / (2 * column.std()))
    assert curve(events(tmp_path), "health/overfitting/discriminator") == [(0, expected)]


def test_held_out_data_may_not_move_the_discriminators_state(graph, tmp_path):
    def counting(x, _):
        passes = v1.get_variable("passes", initializer=1.0, trainable=False)
        return x * v1.get_variable("w", []) * passes.assign_add(1.0)

    ops, column = conditional(counting)
    with pytest.raises(ValueError, match="would change training"):
        gantrain.gan_train(ops, tmp_path, hooks=[debug.Watchdog(held_out=column)])


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match=r"`stop` names the unknown rules \['colapse'\]"):
        debug.Watchdog(stop="colapse")
    with pytest.raises(ValueError, match="`limits` names the unknown rules"):
        debug.diagnose(tmp_path, limits={"dead": 0.5})
    with pytest.raises(FileNotFoundError, match="`logdir` must be a run folder"):
        debug.diagnose(tmp_path / "missing")
    toy = Toy()
    for held_out in (HELD_OUT.astype(np.uint8), HELD_OUT[..., 0], (HELD_OUT, HELD_OUT)):
        with pytest.raises(ValueError, match=r"float32 \(16, 4, 4, 1\), but is .* Cast and scale"):
            toy.train(tmp_path, 1, debug.Watchdog(held_out=held_out))
    with pytest.raises(ValueError, match="at least one example"):
        toy.train(tmp_path, 1, debug.Watchdog(held_out=HELD_OUT[:0]))
