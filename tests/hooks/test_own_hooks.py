"""The base class, changes from a callback, and where logged scalars go."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gantrain
from gantrain import hooks, losses
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.unoptimized


def run(steps, logdir, make_hooks, loss_fn=losses.wasserstein_generator_loss, **options):
    """The generator's one weight starts at 0, and a step adds the rate times the `gain`."""
    gain, optimizer = keras.Variable(1.0, trainable=False, name="gain"), keras.optimizers.SGD(1.0)
    generator = zoo.linear(0)
    own_hooks = make_hooks(gain, optimizer, generator)
    with tf.Graph().as_default():
        x = tf.ones([1, 1])
        model = gantrain.gan_model(lambda z: generator(z) * gain, zoo.linear(1), x, x)
        ops = gantrain.gan_train_ops(
            model, gantrain.gan_loss(model, loss_fn), optimizer, keras.optimizers.SGD(0.0)
        )
        return zoo.train(ops, steps, logdir, own_hooks, **options)["Generator/0/0_kernel"].item()


def rows(logdir):
    return [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]


class Diary(hooks.Hook):
    def __init__(self, generator):
        self.generator, self.calls = generator, []
        self.run = self.start = self.step = "free to use"
        self.state = {
            "weights": [],
            (1, "a"): np.float32(0.1),
            "nested": {2: np.eye(2, dtype="int8")},
        }

    def on_start(self, step):
        self.calls.append(("start", step))

    def on_round(self, step):
        self.sync()
        self.state["weights"].append(float(self.generator(np.ones([1, 1]))[0, 0]))
        self.log({"count": len(self.state["weights"])})
        if step == 3:
            self.stop()

    def on_log(self, step, scalars):
        self.calls.append((step, scalars))

    def on_end(self, step):
        self.calls.append(("end", step))


def test_a_hook_runs_once_a_round_and_its_state_comes_back_with_its_types(tmp_path):
    def diary(_, __, generator):
        made.append(Diary(generator))
        return made[-1:]

    made = []
    run(2, tmp_path, diary)
    assert run(9, tmp_path, diary) == 3
    assert made[1].calls == [("start", 2), (3, {"count": 3}), ("end", 3)]
    assert repr(made[1].state) == repr(Diary(None).state | {"weights": [1.0, 2.0, 3.0]})


def test_state_that_cannot_be_stored_is_named(tmp_path):
    hook = hooks.Hook()
    hook.state["file"] = tmp_path
    with pytest.raises(TypeError, match="`state` of Hook holds a PosixPath"):
        run(1, tmp_path, lambda *_: [hook])


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_assigned_rate_and_weight_reach_training_and_survive_a_resume(tmp_path):
    def changing(gain, optimizer, _):
        def change(step):
            if step == 2:
                hooks.assign(optimizer.learning_rate, 0.5)
                hooks.assign(gain, gain * 8)
                assert (optimizer.learning_rate.numpy(), gain.numpy()) == (0.5, 8)

        return [hooks.every(1, change)]

    assert run(3, tmp_path, changing) == 1 + 1 + 4
    assert run(5, tmp_path, changing) == 1 + 1 + 4 + 4 + 4


@pytest.mark.parametrize(
    ("change", "weight"),
    [
        (lambda gain, *_: gain.assign(5.0), 1 + 5 + 5),
        (lambda gain, *_: gain.assign_add(1.0), 1 + 2 + 3),
        (lambda _, optimizer, __: setattr(optimizer, "learning_rate", 5.0), 1 + 5 + 5),
        (lambda *made: made[2].set_weights([2 * made[2].get_weights()[0]]), ((2 + 1) * 2 + 1) * 2),
        (lambda *made: made[2].weights[0].value.assign_add([[10.0]]), 33),
    ],
)
def test_a_plain_assignment_reaches_training_and_survives_a_resume(change, weight, tmp_path):
    def changing(*made):
        return [hooks.every(1, lambda _: [change(*made)])]

    run(2, tmp_path, changing)
    assert run(3, tmp_path, changing) == weight


def test_an_assigned_rate_survives_its_hook(tmp_path):
    def halving(_, optimizer, __):
        return [hooks.every(1, lambda _: hooks.assign(optimizer.learning_rate, 0.5))]

    run(1, tmp_path, halving)
    assert [run(steps, tmp_path, lambda *_: []) for steps in (2, 3)] == [1.5, 2]


def test_a_hook_needs_sync_only_for_what_training_changes(tmp_path):
    class Doubling(hooks.Hook):
        def __init__(self, variable, syncs=False):
            self.variable, self.syncs = variable, syncs

        def on_round(self, step):
            if self.syncs:
                self.sync()
            self.variable.assign(2 * self.variable)

    for steps, weight in (2, 1 + 2), (3, 1 + 2 + 4):
        assert run(steps, tmp_path, lambda gain, *_: [Doubling(gain)]) == weight
    assert run(2, None, lambda *made: [Doubling(made[2].weights[0], syncs=True)]) == 6
    with pytest.raises(ValueError, match=r"training has changed it.*self\.sync\(\)"):
        run(2, None, lambda *made: [Doubling(made[2].weights[0])])


def test_assignments_that_would_be_dropped_are_refused():
    class Plain(v1.train.SessionRunHook):
        def __init__(self, variable):
            self.variable = variable

        def after_run(self, *_):
            with tf.__internal__.eager_context.eager_mode():
                self.variable.assign(2.0)

    with pytest.raises(ValueError, match=r"would not see the new 'gain'.*hooks\.every"):
        run(1, None, lambda gain, *_: [Plain(gain)])

    def rates(_, optimizer, __):
        made.append(optimizer)
        return []

    made = []
    with pytest.raises(ValueError, match="uses the optimizer's 'learning_rate'"):
        run(1, None, rates, lambda m: tf.reduce_sum(m.generated_data) * made[0].learning_rate)


def test_drawing_samples_in_training_mode_changes_nothing():
    def final(watching):
        keras.utils.set_random_seed(0)
        generator = zoo.sequential(2, 3)
        build = zoo.plain(lambda *sizes: generator if sizes[0] == 2 else zoo.sequential(*sizes))
        draw = hooks.every(1, lambda _: generator(zoo.DATA[:, :2], training=True))
        return zoo.run(build, 3, hooks=[draw] * watching)

    assert not zoo.changed(final(False), final(True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, generator: setattr(generator, "trainable", False), "frozen '.*kernel'"),
        (
            lambda optimizer, _: setattr(optimizer, "learning_rate", lambda: 1.0),
            "given .* schedule",
        ),
        (lambda optimizer, _: setattr(optimizer, "momentum", 0.5), "set `momentum`"),
    ],
)
def test_a_change_that_the_graph_cannot_follow_stops_and_saves_the_run(change, message, tmp_path):
    with pytest.raises(ValueError, match=f"A hook has {message}.*stopped after step 2"):
        run(5, tmp_path, lambda _, *made: [hooks.every(2, lambda _: change(*made))])
    assert tf.train.load_variable(str(tmp_path), "global_step") == 2


@pytest.mark.parametrize("scaled", [False, True])
def test_with_use_ema_the_model_and_the_run_give_the_average(scaled, tmp_path):
    def train(steps):
        generator, optimizer = (
            zoo.linear(7),
            keras.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5),
        )
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer
        with tf.Graph().as_default():
            model = gantrain.gan_model(generator, zoo.linear(1), tf.ones([1, 1]), tf.ones([1, 1]))
            ops = gantrain.gan_train_ops(
                model, gantrain.gan_loss(model), optimizer, keras.optimizers.SGD(0.0)
            )
            raw = zoo.train(ops, steps, tmp_path)["Generator/0/0_kernel"]
        given = generator, gantrain.load_generator(tmp_path)
        return raw.item(), *(model.get_weights()[0].item() for model in given)

    assert train(0) == (7, 7, 7)
    assert train(2) == (9, 8.5, 8.5)
    assert train(3) == (10, 9.25, 9.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda gain: hooks.assign(keras.Variable(1.0), 2.0), "one that a network, a loss or"),
        (lambda gain: hooks.assign(gain, [1.0, 2.0]), r"of shape \(\)"),
        (lambda gain: hooks.assign(gain, np.nan), "must be finite"),
    ],
)
def test_a_wrong_assignment_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        run(1, None, lambda gain, *_: [hooks.every(1, lambda _: change(gain))])
    with pytest.raises(RuntimeError, match="only works in"):
        change(None)


@pytest.mark.parametrize(
    "error",
    [
        StopIteration(),
        tf.errors.OutOfRangeError(None, None, "mine"),
        tf.errors.AbortedError(None, None, "mine"),
        tf.errors.UnavailableError(None, None, "mine"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_callbacks_error_reaches_the_caller_and_the_models_are_synced(error):
    def failing(_, __, generator):
        def fail(step):
            raise error

        generators.append(generator)
        return [hooks.every(2, fail)]

    generators = []
    with pytest.raises(type(error)) as raised:
        run(5, None, failing)
    assert (raised.value, generators[0].get_weights()[0].item()) == (error, 2)


@pytest.mark.parametrize("has_server", [False, True])
def test_a_run_that_always_fails_does_not_restart_for_ever(has_server):
    class Aborting(v1.train.SessionRunHook):
        def before_run(self, context):
            raise tf.errors.AbortedError(None, None, "again")

    master = v1.train.Server.create_local_server().target if has_server else ""
    with pytest.raises(ConnectionError if has_server else tf.errors.AbortedError):
        run(5, None, lambda *_: [Aborting()], master=master)


def named_terms(model):
    losses.term("unused", model.generated_data * 10)
    slow = losses.lazy(lambda m: losses.term("slow", 0 * tf.reduce_mean(m.generated_data) + 7), 2)
    return losses.term("main", -tf.reduce_mean(model.generated_data)) + 0 * slow(model)


def test_every_scalar_goes_to_one_line_for_its_step_across_a_crash(tmp_path):
    def watching(crash_at):
        def measure(step):
            if step == crash_at:
                raise KeyError
            return {"score": np.nan if step == 1 else step / 3}

        reader = hooks.Hook()
        reader.on_log = lambda step, scalars: heard.setdefault(step, {}).update(scalars)
        return lambda *_: [hooks.every(1, measure), reader]

    heard, options = {}, {"save_summaries_steps": 1, "save_checkpoint_steps": 3}
    with pytest.raises(KeyError):
        run(9, tmp_path, watching(6), named_terms, **options)
    assert rows(tmp_path)[-1]["step"] == 5
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{ "step": 6, "sco')
    run(4, tmp_path, watching(None), named_terms, **options)

    lines = rows(tmp_path)
    assert [row.pop("step") for row in lines] == [0, 1, 2, 3, 4]
    assert [row.get("score") for row in lines] == [None, None, 2 / 3, 1, 4 / 3]
    for name, expected in [
        ("main", [0, -1, -2, -3]),
        ("unused", [0, 10, 20, 30]),
        ("slow", [7, None] * 2),
    ]:
        assert [row.get(f"loss_terms/{name}") for row in lines[:4]] == expected
    assert heard[3] == lines[3]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert set(events.Tags()["scalars"]) == {name for row in lines for name in row}


@pytest.mark.parametrize("when", [0, 2])
def test_a_scripts_own_lines_stay_among_the_metrics(tmp_path, when):
    def write(step):
        if step == when:
            with (tmp_path / "metrics.jsonl").open("a") as file:
                file.write('{"step": 99}\n')
        return step

    write(0)
    for steps in 3, 4:
        run(steps, tmp_path, lambda *_: [hooks.every(1, write)])
    assert rows(tmp_path).count({"step": 99}) == 1
    assert [row["write"] for row in rows(tmp_path) if "write" in row] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hooks": [print]}, "<built-in function print> is not a hook"),
        ({"hooks": [hooks.ProgressBar]}, "<class .* is not a hook"),
        ({"save_checkpoint_secs": -1}, "`save_checkpoint_secs` must be a number"),
        ({"save_checkpoint_secs": np.nan}, "`save_checkpoint_secs` must be a number"),
    ],
)
def test_absurd_arguments_are_refused_by_name(graph, tmp_path, options, message):
    ops = gantrain.GANTrainOps(tf.no_op(), tf.no_op(), tf.no_op())
    with pytest.raises((TypeError, ValueError), match=message):
        gantrain.gan_train(ops, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
