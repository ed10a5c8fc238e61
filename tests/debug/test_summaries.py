import io
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator

import gantrain
from gantrain import debug, hooks
from gantrain.debug._health import logits_in
from tests.debug.runs import IMAGES, Crash, Toy, curve, events, generate, judge, softplus

pytestmark = pytest.mark.unoptimized

NOISE = np.random.RandomState(1).randn(16, 8).astype(np.float32)
v1 = tf.compat.v1


def fixed_inputs(images):
    return (tf.constant(images[:16]), None), tf.constant(NOISE)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The first weights, and the events of five joint rounds with a summary at every other."""
    logdir = tmp_path_factory.mktemp("run")
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    toy = Toy(inputs=fixed_inputs, optimizer=keras.optimizers.SGD, rates=(0.05, schedule))
    weights = toy.weights()
    with toy.graph.as_default():
        v1.summary.scalar("mine", 7.0)
    toy.train(logdir, 5, get_hooks_fn=gantrain.get_joint_train_hooks(), save_summaries_steps=2)
    return weights, events(logdir)


def test_scalars_are_those_of_the_round_that_starts_at_their_step(run):
    weights, log = run
    real, generated = judge(weights, IMAGES[:16])[1], judge(weights, generate(weights, NOISE))[1]
    discriminator = softplus(-real).mean() + softplus(generated).mean()
    expected = {
        "loss/generator": softplus(-generated).mean(),
        "loss_terms/modified_generator_loss": softplus(-generated).mean(),
        "loss/discriminator": discriminator,
        "loss_terms/modified_discriminator_loss": discriminator,
        "logits/real": real.mean(),
        "logits/generated": generated.mean(),
        "learning_rate/generator": 0.05,
        "mine": 7.0,
    }
    for tag, value in expected.items():
        steps, values = zip(*curve(log, tag), strict=True)
        assert steps == (0, 2, 4)
        assert values[0] == pytest.approx(value, rel=1e-5), tag
    rates = [value for _, value in curve(log, "learning_rate/discriminator")]
    assert rates == pytest.approx([0.1, 0.025, 0.00625])


def test_the_rate_agrees_with_the_times_of_the_events(run):
    first, second = run[1].Scalars("steps_per_second")
    assert (first.step, second.step) == (2, 4)
    assert 2 / second.value == pytest.approx(second.wall_time - first.wall_time, abs=0.1)


def test_histograms_count_every_weight(run):
    weights, log = run
    tags = [tag for tag in log.Tags()["histograms"] if tag.startswith("weights/")]
    assert len(tags) == len(weights)
    kernel = weights[0].astype(float)
    histogram = log.Histograms("weights/Generator/0/0_kernel")[0].histogram_value
    counts, edges = np.histogram(kernel, 30)
    assert histogram.bucket == counts.tolist()
    assert histogram.bucket_limit == pytest.approx(edges[1:], abs=1e-7)
    moments = histogram.min, histogram.max, histogram.num, histogram.sum, histogram.sum_squares
    assert moments == pytest.approx(
        (kernel.min(), kernel.max(), kernel.size, kernel.sum(), (kernel**2).sum())
    )
    assert sum(log.Histograms("weights/Generator/0/1_bias")[0].histogram_value.bucket) == 32
    assert log.Histograms("logits/real_values")[0].histogram_value.num == 16


def test_both_grids_share_the_range_of_the_real_batch(run):
    weights, log = run
    low, high = IMAGES[:16].min(), IMAGES[:16].max()
    for tag, images in [("real", IMAGES[:16]), ("generated", generate(weights, NOISE))]:
        picture = Image.open(io.BytesIO(log.Images(f"samples/{tag}")[0].encoded_image_string))
        tiles = np.block([[images[4 * i + j, ..., 0] for j in range(4)] for i in range(4)])
        expected = np.clip((tiles - low) / (high - low), 0, 1) * 255
        np.testing.assert_allclose(np.asarray(picture), expected, atol=0.51)


def test_the_op_graph_and_both_structures_are_there(run):
    log = run[1]
    assert "Generator/0/0_kernel" in {node.name for node in log.Graph().node}
    assert log.PluginTagToContent("graph_keras_model") == {"Generator": b"1", "Discriminator": b"1"}
    assert not [tag for tag in log.Tags()["histograms"] if "gradient" in tag]


def test_gradients_on_request_and_terms_with_their_own_summary(tmp_path):
    toy = Toy(inputs=fixed_inputs, summarize_gradients=True, add_summaries=True, penalty=1.0)
    before = toy.weights()
    toy.train(tmp_path, 1)

    log = events(tmp_path)
    gradient = (before[0] - toy.weights()[0]) / 0.05
    assert curve(log, "Generator/0/0_kernel_gradient_norm") == [
        (0, pytest.approx(np.linalg.norm(gradient), rel=1e-3))
    ]
    assert log.Histograms("Generator/0/0_kernel_gradient")[0].histogram_value.num == gradient.size
    terms = [t for t in log.Tags()["scalars"] if re.search("modified_discr|wasserstein_grad", t)]
    assert len(terms) == 2
    total = sum(curve(log, term)[0][1] for term in terms)
    assert curve(log, "loss/discriminator") == [(0, pytest.approx(total))]


def test_a_resume_replaces_the_redone_steps_and_keeps_earlier_metrics(tmp_path):
    options = {"save_summaries_steps": 1, "save_checkpoint_steps": 3}
    metric = hooks.every(1, lambda step: {"metric": step})
    with pytest.raises(RuntimeError, match="crash"):
        Toy().train(tmp_path, 9, metric, Crash(after=5), **options)
    Toy(rates=(0.5, 0.1)).train(tmp_path, 4, metric, **options)

    log = events(tmp_path)
    rates = [value for _, value in curve(log, "learning_rate/generator")]
    assert rates == pytest.approx([0.05, 0.05, 0.05, 0.5])
    viewer = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    for tag in ("loss/generator", "health/diversity/generator", "samples/generated"):
        assert [event.step for event in viewer.Tensors(tag)] == [0, 1, 2, 3]
    assert [event.step for event in viewer.Tensors("metric")] == [1, 2, 3, 4]
    assert "has 4." in debug.diagnose(tmp_path).unchecked["collapse"]

    files = set(tmp_path.glob("events.*"))
    Toy().train(tmp_path, 4, **options)
    assert set(tmp_path.glob("events.*")) == files


def test_values_that_are_not_finite_do_not_end_an_unchecked_run(tmp_path):
    toy = Toy(check_numerics=False)
    toy.discriminator.get_layer("logit").bias.assign([np.nan])
    assert toy.train(tmp_path, 2, save_summaries_steps=1, save_checkpoint_secs=None) == 2
    assert np.isnan(curve(events(tmp_path), "loss/discriminator")[1][1])
    assert "exploding_gradients" in {found.rule for found in debug.diagnose(tmp_path).findings}


def linear(x, *_):
    return x @ v1.get_variable("w", [2, 2])


def test_each_direction_of_a_cyclegan_on_data_that_is_not_images(graph, tmp_path):
    x, y = (gantrain.data.noise([8, 2], seed=seed) for seed in range(2))
    model = gantrain.cyclegan_model(linear, linear, x, y)
    loss = gantrain.cyclegan_loss(model)
    sgd = v1.train.GradientDescentOptimizer(0.1)
    stop = hooks.StopAtStepHook(last_step=1)
    gantrain.gan_train(gantrain.gan_train_ops(model, loss, sgd, sgd), tmp_path, hooks=[stop])

    tags = events(tmp_path).Tags()
    names = "loss/generator", "loss/discriminator", "logits/real", "health/diversity/generator"
    assert {f"{name}_{side}" for name in names for side in ("x2y", "y2x")} <= set(tags["scalars"])
    assert tags["images"] == []


def test_train_ops_made_by_hand(graph, tmp_path):
    loss = gantrain.losses.wargs.wasserstein_generator_loss(linear(tf.ones([1, 2])))
    op = gantrain.create_train_op(loss, v1.train.GradientDescentOptimizer(0.1), global_step=None)
    ops = gantrain.GANTrainOps(op, op, v1.train.get_or_create_global_step().assign_add(1))
    gantrain.gan_train(ops, tmp_path, hooks=[hooks.StopAtStepHook(last_step=1)])

    tags = events(tmp_path).Tags()
    assert tags["scalars"] == [
        "loss_terms/wasserstein_generator_loss",
        "learning_rate/generator",
        "health/gradient_norm/generator",
    ]
    assert tags["histograms"] == ["weights/w"]
    diagnosis = debug.diagnose(tmp_path)
    assert (diagnosis.passed, len(diagnosis.unchecked)) == (("exploding_gradients",), 7)


def test_feature_maps_beside_the_logits_do_not_count_as_logits(graph):
    logits, patches, maps = tf.ones([2, 1]), tf.ones([2, 3, 3, 1]), tf.ones([2, 3, 3, 5])
    nests = [logits, maps], [logits, logits], [patches, patches[:, 1:]]
    assert [logits_in(nest).shape[0] for nest in nests] == [2, 4, 30]
