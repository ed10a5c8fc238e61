import functools
import json
import re
import time
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gantrain
from gantrain import hooks
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.unoptimized


def counting(generator):
    """A run in which the generator's one weight equals the global step."""

    def build():
        model = gantrain.gan_model(generator, zoo.linear(1), tf.ones([2, 1]), tf.ones([2, 1]))
        return gantrain.gan_train_ops(
            model, gantrain.gan_loss(model), keras.optimizers.SGD(1.0), keras.optimizers.SGD(0.0)
        )

    return build


def train(generator, steps, *args, **options):
    with tf.Graph().as_default():
        return zoo.train(counting(generator)(), steps, *args, **options)["global_step"]


def test_one_stop_hook_serves_many_runs(tmp_path):
    more = hooks.StopAtStepHook(num_steps=2)
    assert [train(zoo.linear(0), 5, tmp_path, [more]) for _ in range(4)] == [2, 4, 5, 5]
    with pytest.raises(ValueError, match="exactly one"):
        hooks.StopAtStepHook()


def test_a_time_limit_counts_the_time_before_a_resume(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        "gantrain.hooks._progress.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    limit = [hooks.every(1, lambda _: now.append(now.pop() + 1)), hooks.StopAfterSeconds(5)]
    # The first round of each session is free.
    assert [train(zoo.linear(0), last, tmp_path, limit) for last in (4, 99, 99)] == [4, 7, 7]


def test_every_syncs_runs_eagerly_and_logs_scalars(tmp_path):
    generator = zoo.linear(0)

    def measure(step):
        generator.save(tmp_path / "copy.keras")
        weight = generator.predict(np.ones([1, 1]), verbose=0)[0, 0]
        return {"weight": weight, "twice": tf.constant(2) * step, "text": "no", "array": np.ones(2)}

    train(generator, 5, tmp_path, [hooks.every(2, measure)])
    events = EventAccumulator(str(tmp_path)).Reload()
    logged = {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
    assert logged == {"weight": [(2, 2), (4, 4)], "twice": [(2, 4), (4, 8)]}


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_models_are_synced_when_training_raises(error):
    class Fail(v1.train.SessionRunHook):
        def after_run(self, context, values):
            raise error

    generator = zoo.linear(0)
    with pytest.raises(error):
        train(generator, 5, None, [Fail()])
    assert generator.get_weights() == [1]


def test_progress_without_a_terminal_is_plain_lines(capsys):
    train(zoo.linear(0), 3, None, [hooks.ProgressBar(seconds=0)])
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 2
    assert re.fullmatch(
        r"step 3/3, [\d.]+ steps/s, G loss -2.000, D loss 2.000, 00:00 left", lines[1]
    )


def test_progress_gives_no_rate_for_a_single_round(capsys):
    train(zoo.linear(0), 1, None, [hooks.ProgressBar()])
    assert re.fullmatch(r"step 1/1, G loss \S+, D loss \S+\n", capsys.readouterr().err)


def test_progress_on_a_terminal_is_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(zoo.linear(0), 3, None, [hooks.every(1, lambda _: time.sleep(0.01)), hooks.ProgressBar()])
    assert re.search(r"\r100% \|.*step 3/3", capsys.readouterr().err)


def test_sample_grids_show_fixed_inputs(tmp_path):
    generator, inputs = zoo.linear(0), np.float32([[-0.25], [0], [0.125]])
    picture = lambda z: tf.tile(generator(z)[:, None, None], [1, 2, 1, 1])  # noqa: E731
    train(generator, 4, tmp_path, [hooks.SampleGrid(picture, inputs, steps=3)])
    assert sorted(path.name for path in (tmp_path / "samples").iterdir()) == [
        "0000003.png",
        "0000004.png",
        "latest.png",
    ]
    assert (
        np.array(Image.open(tmp_path / "samples/latest.png")).tolist()
        == [[0, 128]] * 2 + [[191, 0]] * 2
    )


def scores(*values):
    return hooks.every(1, lambda step: {"score": values[step - 1]})


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_the_best_generator_survives_ties_nans_and_resumes(tmp_path, mode, sign):
    values = sign * np.array([np.nan, 5, 3, 3, np.nan, 4, 2])
    for steps, best in [(5, 3), (6, 3), (7, 7)]:
        generator = zoo.linear(0)
        train(
            generator, steps, tmp_path, [hooks.KeepBest(generator, "score", mode), scores(*values)]
        )
        assert keras.models.load_model(tmp_path / "best.keras").get_weights() == [best]
        assert (
            json.loads(zipfile.Path(tmp_path / "best.keras", "score.json").read_text())["step"]
            == best
        )
    with pytest.raises(ValueError, match="was not saved for"):
        train(generator, 8, tmp_path, [hooks.KeepBest(generator, "other", mode)])


def test_early_stopping_remembers_across_resumes(tmp_path):
    values = 5, 6, 4, 3.95, np.nan, 4, 1, 1

    def reached(steps):
        stop = hooks.EarlyStopping("score", patience=3, min_delta=0.1)
        return train(zoo.linear(0), steps, tmp_path, [stop, scores(*values)])

    assert [reached(steps) for steps in (4, 8, 8)] == [4, 6, 6]


@pytest.mark.parametrize("logging", [[], [scores(1)]])
@pytest.mark.parametrize(
    "hook", [hooks.EarlyStopping, functools.partial(hooks.KeepBest, zoo.linear(0))]
)
def test_a_metric_that_is_never_logged_is_an_error_once_the_run_is_saved(tmp_path, hook, logging):
    with pytest.raises(ValueError, match="never saw the metric 'scroe', only"):
        train(zoo.linear(0), 1, tmp_path, [*logging, hook("scroe")])
    assert (tmp_path / "model.ckpt-1.index").exists()


def test_a_run_that_ends_before_its_first_score_is_no_error():
    late = hooks.every(5, lambda _: {"score": 1})
    with pytest.warns(UserWarning, match="ended before EarlyStopping had seen"):
        train(zoo.linear(0), 1, None, [late, hooks.EarlyStopping("score")])


def test_a_summary_can_be_the_metric(tmp_path):
    # The generator's loss is minus the step at which a round starts.
    stop = hooks.EarlyStopping("loss/generator", "max", patience=2)
    assert train(zoo.linear(0), 9, tmp_path, [stop], save_summaries_steps=1) == 3


@pytest.mark.parametrize(
    ("decay", "expected"), [(0.5, 2.125), (lambda step: step / (step + 1), 1.5), (0, 3)]
)
def test_the_average_in_closed_form(decay, expected):
    generator, averaged = zoo.linear(0), zoo.linear(77)
    train(generator, 3, None, [hooks.AverageWeights(generator, averaged, decay)])
    assert averaged.get_weights()[0] == pytest.approx(expected)


@pytest.mark.parametrize("decay", [0.9, 0])
def test_the_averages_batch_statistics_fit_its_weights(decay):
    generator, averaged, discriminator = (
        zoo.sequential(2, 3),
        zoo.unbuilt(2, 3),
        zoo.sequential(3, 1),
    )
    with tf.Graph().as_default():
        model = gantrain.gan_model(
            generator, discriminator, zoo.inputs(256)[0], 3 + gantrain.data.noise([256, 2], seed=0)
        )
        ops = gantrain.gan_train_ops(
            model, gantrain.gan_loss(model), keras.optimizers.Adam(0.1), keras.optimizers.Adam()
        )
        zoo.train(ops, 20, None, [hooks.AverageWeights(generator, averaged, decay)])
    kernel, bias, _, _, mean, variance = averaged.get_weights()[:6]
    if decay:
        np.testing.assert_allclose(variance, (kernel**2).sum(0), rtol=0.07)
        np.testing.assert_allclose(
            (mean - 3 * kernel.sum(0) - bias) / np.sqrt(variance), 0, atol=0.05
        )
        assert not np.allclose(variance, generator.get_weights()[5], rtol=0.2)
    else:
        np.testing.assert_equal(averaged.get_weights(), generator.get_weights())


def test_an_average_of_another_shape_is_refused():
    generator = zoo.linear(0)
    for averaged in (generator, keras.layers.Dense(1)):
        with pytest.raises(ValueError, match="clone_model"):
            train(generator, 1, None, [hooks.AverageWeights(generator, averaged)])


def test_a_second_average_of_one_generator_is_refused():
    generator = zoo.linear(0)
    with pytest.raises(ValueError, match="one `AverageWeights`"):
        train(generator, 1, None, [hooks.AverageWeights(generator, zoo.linear(0)) for _ in "ab"])


@pytest.mark.parametrize("decay", [lambda step: 999.0, lambda step: (step - 1) / (step - 1)])
def test_a_decay_function_cannot_spoil_the_average(decay):
    generator = zoo.linear(0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="`decay` must return a number from"):
        train(generator, 1, None, [hooks.AverageWeights(generator, zoo.linear(0), decay)])
