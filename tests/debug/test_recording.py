import shutil

import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import debug
from gantrain.debug import Collection, Recorder, Recording
from gantrain.estimator import GANEstimator
from tests.debug.runs import LABELS, Crash, Toy, generate, judge, softplus

pytestmark = pytest.mark.unoptimized

BUILT_IN = "weights", "gradients", "losses", "inputs", "outputs"
REDUCTIONS = "min", "max", "mean", "std", "l1", "l2"
VARIABLES = [
    f"{scope}/0/{name}"
    for scope in ("Generator", "Discriminator")
    for name in ("0_kernel", "1_bias", "2_kernel", "3_bias")
]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def weights_at(recording, step):
    return [recording.value(f"weights/{name}", step) for name in VARIABLES]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Eight sequential rounds, with a collection of every kind."""
    logdir, toy = tmp_path_factory.mktemp("run"), Toy(add_summaries=True)
    start, model, seen_live = toy.weights(), toy.model, {}
    with toy.graph.as_default():
        step = tf.compat.v1.train.get_global_step()
        odd = {"file": tf.constant(["a\tb", "é"]), "half": tf.constant(1.5, tf.bfloat16)}

    def look(step):
        seen_live[step] = Recording(logdir).steps()

    toy.train(
        logdir,
        8,
        Recorder(*(Collection(name, interval=1) for name in BUILT_IN)),
        Recorder(
            Collection("layers", layers=["Generator/hidden", toy.discriminator.get_layer("relu")]),
            Collection("found", pattern=r"pixels(_1)?/Tanh$|^Generator/0/0_kernel$"),
            Collection("odd", tensors=lambda model: {"nest": odd, "labels": toy.labels}),
            Collection(
                "slopes",
                input_gradients={"real": (model.discriminator_real_outputs, model.real_data)},
            ),
            Collection("reduced", pattern="^Generator/0/0_kernel$", reductions=REDUCTIONS),
            Collection("window", tensors={"step": step}, interval=2, start=1, end=6, steps=[7]),
            Collection("listed", tensors={"step": step}, steps=[3, 5]),
            Collection("late", tensors={"step": step}, start=1000),
            Collection("elsewhere", tensors={"step": step}, modes="eval"),
        ),
        gantrain.hooks.every(3, look),
        save_summaries_steps=None,
    )
    return logdir, start, seen_live


@pytest.fixture
def recording(run):
    return Recording(run[0])


def test_weights_are_from_before_the_round_and_gradients_lead_to_the_next(run, recording):
    for saved, weight in zip(weights_at(recording, 0), run[1], strict=True):
        np.testing.assert_array_equal(saved, weight)
    pairs = zip(VARIABLES, weights_at(recording, 3), weights_at(recording, 4), strict=True)
    for name, before, after in pairs:
        rate = 0.05 if name.startswith("Generator") else 0.1
        close(after, before - rate * recording.value(f"gradients/{name}", 3))


def test_each_players_inputs_outputs_and_loss_belong_to_one_batch(recording):
    def value(name):
        return recording.value(name, 3)

    weights = weights_at(recording, 3)
    close(value("outputs/generator"), generate(weights, value("inputs/generator")))
    close(
        value("losses/generator"), softplus(-judge(weights, value("outputs/generator"))[1]).mean()
    )
    real, generated = (
        judge(weights, value(f"inputs/discriminator/{data}"))[1] for data in ("real", "generated")
    )
    close(value("outputs/discriminator/real"), real)
    close(value("outputs/discriminator/generated"), generated)
    close(value("losses/discriminator"), softplus(-real).mean() + softplus(generated).mean())
    close(value("losses/terms/modified_generator_loss"), value("losses/generator"))


def test_activations_by_layer_and_by_pattern(run, recording):
    weights, noise = run[1], recording.value("inputs/generator", 0)
    assert len(recording.names("layers")) == 3
    close(recording.value("layers/Generator/hidden", 0), np.maximum(noise @ weights[0], 0))
    for data in ("real", "generated"):
        hidden, _ = judge(weights, recording.value(f"inputs/discriminator/{data}", 0))
        close(recording.value(f"layers/Discriminator/relu/{data}", 0), hidden)
    kernel, tanh = recording.names("found")
    close(recording.value(kernel, 0), weights[0])
    close(recording.value(tanh, 0), generate(weights, noise).reshape(-1, 16))


def test_the_gradient_of_an_output_with_respect_to_an_input(run, recording):
    weights = run[1]
    hidden, _ = judge(weights, recording.value("inputs/discriminator/real", 0))
    expected = ((hidden > 0) * weights[6].T) @ weights[4].T
    close(recording.value("slopes/real", 0).reshape(-1, 16), expected)


def test_reductions_take_the_place_of_the_tensor(run, recording):
    x = run[1][0].astype(float).ravel()
    expected = x.min(), x.max(), x.mean(), x.std(), np.linalg.norm(x, 1), np.linalg.norm(x)
    names = [f"reduced/Generator/0/0_kernel/{reduction}" for reduction in REDUCTIONS]
    assert recording.names("reduced") == sorted(names)
    assert [recording.value(name, 0) for name in names] == pytest.approx(expected, rel=1e-12)


def test_nests_text_and_bfloat16(recording):
    assert recording.value("odd/nest/file", 0).tolist() == [b"a\tb", "é".encode()]
    assert recording.value("odd/nest/half", 0) == np.float32(1.5)
    assert set(recording.value("odd/labels", 0)) <= set(LABELS)


def test_each_collection_has_its_own_schedule(recording):
    assert recording.steps("window/step") == [2, 4, 7]
    assert recording.steps("listed/step") == [3, 5]
    assert recording.steps("slopes/real") == [0]
    assert [recording.value("window/step", step) for step in (2, 4, 7)] == [2, 4, 7]
    assert {"late", "elsewhere"}.isdisjoint(recording.collections())
    assert recording.names(pattern=r"/step$") == ["listed/step", "window/step"]


def test_records_can_be_read_during_training_and_with_numpy_alone(run):
    logdir, start, seen_live = run
    assert seen_live == {3: [0, 1, 2], 6: [0, 1, 2, 3, 4, 5]}
    with np.load(logdir / "recordings/train/weights/000000000-0.npz") as archive:
        np.testing.assert_array_equal(archive["Generator/0/0_kernel"], start[0])


@pytest.mark.parametrize(
    ("name", "step", "error", "message"),
    [
        (
            "losses/genrator",
            0,
            debug.UnknownTensorError,
            r"closest of \d+ are \['losses/generator'",
        ),
        ("nothing", 99, debug.UnknownTensorError, "no tensor 'nothing'"),
        ("window/step", 3, debug.StepNotSavedError, r"steps are \[2, 4, 7\]"),
        ("listed/step", 7, debug.StepNotSavedError, "not saved at step 7"),
        ("window/step", 8, debug.StepNotReachedError, "before 8"),
        ("late/step", 1000, debug.StepNotReachedError, "Step 1000 is not reached"),
    ],
)
def test_the_readers_errors(recording, name, step, error, message):
    with pytest.raises(error, match=message):
        recording.value(name, step)


def test_a_wrong_folder_collection_or_format(run, tmp_path):
    with pytest.raises(FileNotFoundError, match="`logdir` must be a run folder"):
        Recording(tmp_path / "missing")
    with pytest.raises(debug.UnknownTensorError, match="no collection 'loss'"):
        Recording(run[0]).names("loss")
    shutil.copytree(run[0] / "recordings", tmp_path / "recordings")
    (tmp_path / "recordings/train/progress.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match="Upgrade gantrain"):
        Recording(tmp_path)


def test_in_evaluation_the_schedule_counts_batches(tmp_path):
    def scale(x, *_):
        return x * tf.compat.v1.get_variable("w", [])

    def pairs():
        column = np.arange(10, dtype=np.float32)[:, None]
        return tf.data.Dataset.from_tensor_slices((column, -column)).batch(2)

    sgd = tf.compat.v1.train.GradientDescentOptimizer(0.1)
    estimator = GANEstimator(
        tmp_path, scale, scale, generator_optimizer=sgd, discriminator_optimizer=sgd
    )
    both = Collection("inputs", modes=["train", "eval"], interval=2)
    hooks = [Recorder(both, "weights"), debug.Watchdog(), debug.Projector()]
    estimator.train(pairs, steps=1, hooks=hooks).evaluate(pairs, hooks=hooks)

    recording, name = Recording(tmp_path, "eval"), "inputs/discriminator/real"
    assert (recording.steps(name), recording.batches(name, 1)) == ([1], [0, 2, 4])
    assert recording.value(name, 1, batch=2).tolist() == [[-4], [-5]]
    assert recording.collections() == ["inputs"]
    assert Recording(tmp_path).steps(name) == [0]
    with pytest.raises(debug.StepNotSavedError, match=r"only the batches \[0, 2, 4\]"):
        recording.value(name, 1, batch=1)

    estimator.evaluate(pairs, steps=1, hooks=hooks)
    assert recording.batches(name, 1) == [0]


def test_a_resume_replaces_the_steps_after_its_checkpoint(tmp_path):
    options = {"save_checkpoint_steps": 3, "save_summaries_steps": None}
    recorder, recording = Recorder(Collection("weights", interval=1)), Recording(tmp_path)
    with pytest.raises(RuntimeError, match="crash"):
        Toy().train(tmp_path, 9, recorder, Crash(after=5), **options)
    before = {step: weights_at(recording, step)[0] for step in recording.steps()}
    assert list(before) == [0, 1, 2, 3, 4]
    # What a kill in the middle of a write leaves, and an evaluation of the lost weights.
    partial = tmp_path / "recordings/train/weights/.partial.000000005-0.npz"
    partial.write_bytes(b"PK\x03")
    shutil.copytree(tmp_path / "recordings/train", tmp_path / "recordings/eval")
    assert recording.steps(f"weights/{VARIABLES[0]}") == [0, 1, 2, 3, 4]

    Toy(rates=(0.5, 0.1)).train(tmp_path, 4, recorder, **options)
    assert recording.steps() == Recording(tmp_path, "eval").steps() == [0, 1, 2, 3]
    assert not partial.exists()
    with pytest.raises(debug.StepNotReachedError):
        weights_at(recording, 4)

    Toy().train(tmp_path, 5, recorder, **options)
    np.testing.assert_array_equal(weights_at(recording, 3)[0], before[3])
    assert not np.array_equal(weights_at(recording, 4)[0], before[4])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("../up", {"pattern": "x"}, "`name` names a folder"),
        ("weight", {}, "any other needs `tensors`"),
        ("weights", {"pattern": "x"}, "leave those out"),
        ("losses", {"modes": ["test"]}, "`modes` must be among"),
        ("gradients", {"modes": "eval"}, "Evaluation has no"),
        ("losses", {"reductions": ["norm"]}, "`reductions` must be among"),
        ("losses", {"interval": 0}, "`interval` must be"),
        ("losses", {"start": 5, "end": 5}, "`end` must be"),
        ("losses", {"steps": [1.5]}, "`steps` must be"),
        ("losses", {"steps": [1], "start": 1}, "need an `interval`"),
    ],
)
def test_a_bad_collection_is_refused_at_once(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Collection(name, **options)


def test_what_the_graph_lacks_is_refused_before_the_first_round(tmp_path):
    toy = Toy()
    backwards = toy.model.real_data, toy.model.discriminator_real_outputs
    for collections, message in [
        ([Collection("a", layers="hiden")], "Choose from .*'Generator/hidden'"),
        ([Collection("a", pattern="train_op|Assign")], "matches none"),
        ([Collection("a", input_gradients={"b": backwards})], "Give the output first"),
        ([Collection("a", tensors={"b": Toy().labels})], "'a/b' must be .* of the graph being run"),
        (["losses", "losses"], "Two collections are named 'losses'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            toy.train(tmp_path, 1, Recorder(*collections))
    with pytest.raises(ValueError, match="`logdir` is None"):
        toy.train(None, 1, Recorder(), save_checkpoint_secs=None, save_summaries_steps=None)
    assert not list(tmp_path.glob("model.ckpt*"))
