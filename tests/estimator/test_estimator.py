import errno
import itertools
import zipfile
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gantrain
from gantrain import hooks
from gantrain.estimator import (
    EvalSpec,
    GANEstimator,
    ModeKeys,
    RunConfig,
    SummaryType,
    TrainSpec,
    train_and_evaluate,
)
from tests import zoo
from tests.zoo import v1

pytestmark = pytest.mark.unoptimized

SGD = keras.optimizers.SGD


def dataset(*arrays, batch=4):
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0]).batch(batch)


def ones():
    return tf.ones([2, 1]), tf.ones([2, 1])


def scale(name, start):
    return lambda x, *_: x * v1.get_variable(name, initializer=start)


def counting(folder, generator=None, **options):
    """On `ones`, its generator's one weight equals the global step."""
    settings = {
        "generator_optimizer": SGD(1.0),
        "discriminator_optimizer": lambda: SGD(0.0),
        **options,
    }
    return GANEstimator(folder, generator or scale("g", 0.0), scale("d", 1.0), **settings)


def weight(estimator):
    return next(estimator.predict(lambda: tf.ones([1, 1]))).item()


def test_steps_are_additional_and_max_steps_absolute(tmp_path):
    estimator = counting(tmp_path)
    calls = [{"steps": 2}, {"steps": 2}, {"max_steps": 5}, {"max_steps": 3}]
    assert [weight(estimator.train(ones, **call)) for call in calls] == [2, 4, 5, 5]


def test_evaluation_weights_batches_by_size_and_has_a_run_of_its_own(tmp_path):
    metrics = lambda model: {"made": v1.metrics.mean(model.generated_data)}  # noqa: E731
    estimator = counting(tmp_path, get_eval_metric_ops_fn=metrics).train(ones, steps=3)
    z, x = zoo.DATA[:10, :1], zoo.DATA[:10, 1:2]
    made = 3 * z.mean()
    expected = {
        "generator_loss": -made,
        "discriminator_loss": made - x.mean(),
        "loss": made - x.mean(),
        "made": made,
        "global_step": 3,
    }
    assert estimator.evaluate(dataset(z, x)) == pytest.approx(expected, rel=1e-5)
    assert estimator.evaluate(lambda: dataset(z, x), 1, name="one")["made"] == pytest.approx(
        3 * z[:4].mean()
    )
    (event,) = EventAccumulator(str(tmp_path / "eval")).Reload().Scalars("made")
    assert (event.step, event.value) == (3, pytest.approx(made, rel=1e-5))


def test_networks_get_their_mode_and_prediction_uses_the_average(tmp_path):
    modes, model, averaged = [], zoo.sequential(2, 3, 0.5), zoo.sequential(2, 3, 0.5)

    def generator(z, mode):
        modes.append(mode)
        return model(z)

    estimator = GANEstimator(tmp_path, generator, zoo.sequential(3, 1), None, None, SGD(), SGD())
    data = dataset(zoo.DATA[:, :2], zoo.DATA).shuffle(10)
    estimator.train(data, [hooks.AverageWeights(model, averaged, 0.9)])
    assert estimator.evaluate(data)["global_step"] == 5
    predictions = estimator.predict(dataset(zoo.DATA[:7, :2]))
    first = next(predictions)
    assert tf.executing_eagerly()
    np.testing.assert_allclose([first, *predictions], averaged(zoo.DATA[:7, :2]), atol=1e-6)
    assert modes == [ModeKeys.TRAIN, ModeKeys.EVAL, ModeKeys.PREDICT] == ["train", "eval", "infer"]


def test_without_a_checkpoint_there_is_nothing_to_use(tmp_path):
    estimator = counting(tmp_path)
    for use in (lambda: estimator.evaluate(ones, 1), lambda: weight(estimator)):
        with pytest.raises(ValueError, match="no checkpoint"):
            use()


def test_mistakes(tmp_path):
    estimator = counting(tmp_path).train(ones, steps=1)
    endless = lambda: dataset(zoo.DATA[:, :1], zoo.DATA[:, :1]).repeat()  # noqa: E731
    for input_fn in (ones, endless, endless()):
        with pytest.raises(ValueError, match="Give `steps`"):
            estimator.evaluate(input_fn)
    with pytest.raises(ValueError, match="no batch"):
        estimator.evaluate(endless().take(0))
    with pytest.raises(ValueError, match="not both"):
        estimator.train(ones, steps=1, max_steps=1)
    with pytest.raises(ValueError, match=r"\(generator_inputs, real_data\)"):
        estimator.train(lambda: tf.ones([2, 1]), steps=1)
    with pytest.raises(ValueError, match=r"Generator/other .* is not there"):
        weight(counting(tmp_path, scale("other", 0.0)))


def test_warm_start_and_export(tmp_path):
    counting(tmp_path / "old").train(ones, steps=3)
    estimator = counting(tmp_path / "new", warm_start_from=tmp_path / "old").train(
        ones, max_steps=2
    )
    estimator.export_saved_model(tmp_path / "saved", tf.TensorSpec([None, 1]))
    serve = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    assert serve(tf.constant([[1.0], [2.0]]))["output_0"].numpy().tolist() == [[5], [10]]


def test_summary_types_and_params(tmp_path):
    def images():
        return tf.ones([16, 2, 2, 1]), tf.ones([16, 2, 2, 1])

    options = {"add_summaries": list(SummaryType), "params": {"gradient_penalty_weight": 1.0}}
    counting(tmp_path, **options).train(images, steps=1)
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert "loss_terms/wasserstein_gradient_penalty" in tags["scalars"]
    assert any("comparison" in tag for tag in tags["images"])


def test_params_serve_the_input_fn_and_unused_ones_are_refused(tmp_path):
    sizes = []

    def inputs(params):
        sizes.append(params["batch_size"])
        return tf.ones([sizes[0], 1]), tf.ones([sizes[0], 1])

    estimator = counting(tmp_path, params={"batch_size": 3})
    estimator.train(inputs, steps=1)
    assert sizes == [3]
    with pytest.raises(TypeError, match="batch_size"):
        estimator.train(lambda: inputs(estimator.params), steps=1)


def _infogan_heads(net):
    import tensorflow_probability as tfp

    return lambda x, _: (net(x)[:, :1], [tfp.distributions.Normal(net(x)[:, 1:], 1.0)])


Z, X, Y = zoo.DATA[:, :2], zoo.DATA, zoo.LABELS


@pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
@pytest.mark.parametrize(
    ("family", "width", "generate", "judge", "inputs", "request_"),
    [
        (
            gantrain.acgan_model,
            4,
            lambda g: lambda z: g(tf.concat(z, 1)),
            lambda d: lambda x, _: tf.split(d(x), [1, 2], 1),
            (Z, Y),
            (Z, Y),
        ),
        (
            gantrain.infogan_model,
            4,
            lambda g: lambda z: g(tf.concat(z, 1)),
            _infogan_heads,
            ((Z,), (Y,)),
            ((Z,), (Y,)),
        ),
        (
            gantrain.stargan_model,
            5,
            lambda g: lambda *z: g(tf.concat(z, 1)),
            lambda d: lambda x, _: tf.split(d(x), [1, 2], 1),
            Y,
            (X, Y),
        ),
        (
            gantrain.cyclegan_model,
            3,
            lambda g: (g, zoo.sequential(3, 3)),
            lambda d: (d, zoo.sequential(3, 3)),
            -X,
            X,
        ),
    ],
)
def test_every_family(tmp_path, family, width, generate, judge, inputs, request_):
    generator = zoo.sequential(width, 3)
    networks = generate(generator), judge(zoo.sequential(3, 3))
    config = RunConfig(save_summary_steps=None)
    estimator = GANEstimator(
        tmp_path, *networks, None, None, SGD(), SGD(), config=config, family=family
    )
    estimator.train(dataset(inputs, X), steps=2)
    assert np.isfinite(estimator.evaluate(dataset(inputs, X), 2)["generator_loss"])
    predictions = list(itertools.islice(estimator.predict(dataset(request_)), 6))
    np.testing.assert_allclose(
        predictions, generator(np.hstack(tf.nest.flatten(request_))[:6]), atol=1e-6
    )


@pytest.mark.parametrize(("throttle", "expected"), [(0, [2, 4, 5]), (1000, [2, 5])])
def test_evaluation_follows_checkpoints_and_covers_the_last_step(tmp_path, throttle, expected):
    estimator = counting(tmp_path, config=RunConfig(save_checkpoints_steps=2))
    last = train_and_evaluate(
        estimator, TrainSpec(ones, 5), EvalSpec(ones, 1, throttle_secs=throttle)
    )
    events = EventAccumulator(str(tmp_path / "eval")).Reload().Scalars("generator_loss")
    assert [(event.step, event.value) for event in events] == [(step, -step) for step in expected]
    assert last["global_step"] == 5


def test_evaluation_drives_the_best_model_and_early_stopping(tmp_path):
    def distance(model):
        return {"distance": v1.metrics.mean(tf.abs(model.generated_data - 4))}

    generator = zoo.linear(0)
    estimator = counting(
        tmp_path,
        generator,
        get_eval_metric_ops_fn=distance,
        config=RunConfig(save_checkpoints_steps=2),
    )
    steering = [hooks.KeepBest(generator, "distance"), hooks.EarlyStopping("distance", patience=1)]
    for _ in range(2):
        last = train_and_evaluate(
            estimator, TrainSpec(ones, 99, steering), EvalSpec(ones, 1, throttle_secs=0)
        )
        assert last["global_step"] == 6
    assert zipfile.is_zipfile(tmp_path / "best.keras")
    assert keras.models.load_model(tmp_path / "best.keras").get_weights() == [4]


def test_on_two_devices_hooks_run_once_and_metrics_see_every_batch(tmp_path):
    class Count(v1.train.SessionRunHook):
        rounds = 0

        def after_run(self, context, values):
            self.rounds += 1

    strategy, counts = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), [Count(), Count()]
    estimator = counting(
        tmp_path,
        get_eval_metric_ops_fn=lambda model: {"real": v1.metrics.mean(model.real_data)},
        config=RunConfig(train_distribute=strategy, eval_distribute=strategy),
    )
    results = estimator.train(ones, counts[:1], steps=3).evaluate(
        dataset(X[:, :1], X[:, 1:2]), hooks=counts[1:]
    )
    assert [count.rounds for count in counts] == [3, 5]
    assert results["real"] == pytest.approx(X[:, 1].mean())
    assert results["generator_loss"] == pytest.approx(-3 * X[:, 0].mean())


def test_variables_and_earlier_checkpoints_can_be_read(monkeypatch, tmp_path):
    estimator = counting(tmp_path)
    assert estimator.latest_checkpoint() is None
    earlier = estimator.train(ones, steps=1).latest_checkpoint()
    estimator.train(ones, steps=2)
    assert estimator.latest_checkpoint() == str(tmp_path / "model.ckpt-3")
    assert {"Generator/g", "Discriminator/d", "global_step"} <= set(estimator.get_variable_names())
    assert estimator.get_variable_value("Generator/g:0") == 3
    with pytest.raises(tf.errors.NotFoundError, match="no variable 'g'"):
        estimator.get_variable_value("g")

    results = estimator.evaluate(ones, 1, None, earlier, "old")
    assert (results["global_step"], results["generator_loss"]) == (1, -1)
    assert EventAccumulator(estimator.eval_dir("old")).Reload().Scalars("loss")[0].step == 1
    batches = estimator.predict(lambda: tf.ones([2, 1]), None, None, earlier, False)
    assert next(batches).tolist() == [[1], [1]]
    with pytest.raises(ValueError, match="`checkpoint_path`"):
        estimator.evaluate(ones, 1, checkpoint_path=tmp_path / "model.ckpt-2")
    monkeypatch.setattr(
        v1.saved_model.Builder, "save", Mock(side_effect=OSError(errno.ENOSPC, "No space left"))
    )
    with pytest.raises(OSError, match="No space left"):
        estimator.export_saved_model(tmp_path / "saved", tf.TensorSpec([None, 1]))
    assert not (tmp_path / "saved").exists()
    (tmp_path / "model.ckpt-1.data-00000-of-00001").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"model\.ckpt-1 is damaged"):
        estimator.predict(lambda: tf.ones([2, 1]), checkpoint_path=earlier)


def test_prediction_picks_keys_and_the_input_fn_gets_the_config(tmp_path):
    counting(tmp_path).train(ones, steps=1)
    config, seen = RunConfig().replace(tf_random_seed=3), []
    estimator = counting(tmp_path, lambda z: {"a": scale("g", 0.0)(z), "b": z}, config=config)

    def inputs(config):
        seen.append((config.model_dir, config.tf_random_seed))
        return tf.fill([1, 1], 5.0)

    assert next(estimator.predict(inputs, ["a"])) == {"a": 5}
    assert seen == [(str(tmp_path), 3)]
    assert next(estimator.predict(lambda config=7.0: tf.fill([1, 1], config)))["b"] == 7
    with pytest.raises(ValueError, match="`predict_keys`"):
        estimator.predict(inputs, ["c"])


@pytest.mark.parametrize("path", ["mine", "mine/saved_model.pb", "new/../mine", "~/mine", "link"])
def test_an_export_leaves_what_exists_alone(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/saved_model.pb").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(FileExistsError, match="Choose another path"):
        counting(tmp_path / "run").export_saved_model(path, tf.TensorSpec([None, 1]))
    assert [file.read_text() for file in (tmp_path / "mine").iterdir()] == ["mine"]


def test_an_edited_spec_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="`steps`"):
        train_and_evaluate(counting(tmp_path), TrainSpec(ones, 1), EvalSpec(ones)._replace(steps=0))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("absurd", [{"steps": 0}, {"throttle_secs": -1}])
def test_an_absurd_evaluation_is_refused_before_training(absurd):
    with pytest.raises(ValueError, match=f"`{next(iter(absurd))}`"):
        gantrain.estimator.EvalSpec(ones, **absurd)
