import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gantrain
from gantrain._graph import speedups
from tests.zoo import v1

RANDOM = np.random.RandomState(0)


def scattered(x, kernel, size, stride, padding):
    """A transposed convolution by its definition: each pixel adds a copy of the kernel."""
    (_, rows, columns, _), (high, wide, channels, _) = x.shape, kernel.shape
    reach = (rows - 1) * stride + high, (columns - 1) * stride + wide
    y = np.zeros([len(x), *np.maximum(reach, size), channels])
    for i, j in itertools.product(range(rows), range(columns)):
        block = y[:, i * stride : i * stride + high, j * stride : j * stride + wide]
        block += np.einsum("nd,hwcd->nhwc", x[:, i, j], kernel)
    top, left = np.maximum(np.subtract(reach, size), 0) // 2 * (padding == "SAME")
    return y[:, top : top + size[0], left : left + size[1]]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("stride", "taps"), [(2, (2, 2)), (2, (4, 4)), (2, (4, 6)), (3, (6, 3))])
def test_the_plain_convolution_gives_the_transposed_one(graph, padding, stride, taps):
    expected, found = [], []
    for size in [(6, 7), (8, 9), (11, 12)]:
        spans = np.subtract(size, np.subtract(taps, 1) * (padding == "VALID"))
        x, kernel = RANDOM.randn(2, *-(-spans // stride), 5), RANDOM.randn(*taps, 3, 5)
        unsized = v1.placeholder_with_default(np.float32(x), [None, *x.shape[1:]])
        y = tf.nn.conv2d_transpose(unsized, np.float32(kernel), [2, *size, 3], stride, padding)
        assert speedups.fits(y.op)
        expected.append(scattered(x, kernel, size, stride, padding))
        found.append(speedups.as_plain(y.op))
    with v1.Session() as session:
        for ours, theirs in zip(session.run(found), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"strides": [1, 1, 1, 1]},
        {"strides": [1, 3, 3, 1]},
        {"strides": [1, 2, 1, 1]},
        {"dilations": [1, 2, 2, 1]},
        {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 1, 1, 1, 0, 0]},
        {"input_sizes": [1, 8, 8, 4]},  # Two groups.
    ],
)
def test_other_convolutions_are_left_alone(graph, change):
    given = {"input_sizes": [1, 8, 8, 2], "strides": [1, 2, 2, 1], "padding": "SAME"}
    given |= {"filter": tf.ones([4, 4, 2, 2]), "out_backprop": tf.ones([1, 4, 4, 2])}
    assert speedups.fits(tf.raw_ops.Conv2DBackpropInput(**given).op)
    assert not speedups.fits(tf.raw_ops.Conv2DBackpropInput(**given | change).op)


class PlainOps(v1.train.SessionRunHook):
    def begin(self):
        self.count = sum(
            op.type == "DepthToSpace" for op in v1.get_default_graph().get_operations()
        )


def train(logdir, steps, **options):
    """Returns the weights and how many ops were rewritten. Those are slow with oneDNN or not."""
    keras.utils.set_random_seed(0)
    generator = keras.Sequential(
        [keras.Input([2, 2, 700]), layers.Conv2DTranspose(3, 4, 2, "same")]
    )
    critic = keras.Sequential(
        [
            *(keras.Input([4, 4, 3]), layers.Conv2D(700, 4, 2, "same", activation="tanh")),
            *(layers.Flatten(), layers.Dense(1)),
        ]
    )
    with tf.Graph().as_default() as graph:
        real, noise = (
            gantrain.data.noise([2, *m.input_shape[1:]], seed=0) for m in (critic, generator)
        )
        model = gantrain.gan_model(generator, critic, real, noise)
        loss = gantrain.gan_loss(model, gradient_penalty_weight=1.0)
        ops = gantrain.gan_train_ops(model, loss, *(keras.optimizers.SGD(0.01) for _ in "gd"))
        edges = {op: [t.name for t in op.inputs] for op in graph.get_operations()}
        hooks = [plain := PlainOps(), gantrain.hooks.StopAtStepHook(last_step=steps)]
        gantrain.gan_train(ops, logdir, hooks=hooks, save_summaries_steps=None, **options)
    assert edges == {op: [t.name for t in op.inputs] for op in edges}  # The graph is as it was.
    return np.concatenate(
        [w.ravel() for m in (generator, critic) for w in m.get_weights()]
    ), plain.count


def test_rewriting_changes_only_the_rounding_and_is_not_stored(tmp_path):
    new, count = train(tmp_path / "new", 2)
    old, none = train(tmp_path / "old", 2, rewrite_convolutions=False)
    assert count > none == 0
    np.testing.assert_allclose(new, old, atol=1e-5)
    assert not np.array_equal(new, old)

    train(tmp_path / "resumed", 1)
    np.testing.assert_array_equal(train(tmp_path / "resumed", 2)[0], new)

    assert train(tmp_path / "old", 3)[1] == count
