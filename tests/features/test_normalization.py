import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from gantrain.features import VBN, group_norm, instance_norm
from tests.features.helpers import assert_matches, normal, quick, session, v1, variable_shapes

GAMMA, BETA = normal(2, 4, seed=1)
AFFINE = {"gamma": tf.constant_initializer(GAMMA), "beta": tf.constant_initializer(BETA)}


def standardized(x, axes, epsilon=1e-6):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def channels_first(fn):
    return lambda x: np.moveaxis(fn(np.moveaxis(x, 1, -1)), -1, 1)


def test_instance_norm_value_and_gradient():
    def formula(x):
        return GAMMA * standardized(x, (1, 2), 0.1) + BETA

    options = {"epsilon": 0.1, "param_initializers": AFFINE}
    assert_matches(lambda x: instance_norm(x, **options), formula, normal(2, 2, 3, 4))
    options["data_format"] = "NCHW"
    x = normal(2, 4, 3, 2)
    assert_matches(lambda x: instance_norm(x, **options), channels_first(formula), x)


def test_group_norm_value_and_gradient():
    def formula(x):
        halves = [standardized(half, (1, 2, 3)) for half in np.split(x, 2, axis=3)]
        return np.tanh(GAMMA * np.concatenate(halves, axis=3) + BETA)

    options = {"activation_fn": tf.tanh, "param_initializers": AFFINE}
    assert_matches(lambda x: group_norm(x, 2, **options), formula, normal(2, 2, 3, 4))
    x = normal(2, 4, 3, 2)
    assert_matches(lambda x: group_norm(x, 2, 1, (2, 3), **options), channels_first(formula), x)


@quick
@given(st.lists(st.integers(2, 4), max_size=3), st.integers(1, 3), st.integers(-100, 100))
def test_each_group_has_mean_zero_and_variance_one(sides, groups, offset):
    x = normal(2, *sides, 4 * groups) + offset
    y = group_norm(x, groups, reduction_axes=range(1, len(sides) + 1)).numpy()
    y = y.reshape(2, -1, groups, 4)
    np.testing.assert_allclose(y.mean((1, 3)), 0, atol=1e-3)
    np.testing.assert_allclose(y.var((1, 3)), 1, atol=1e-3)


@pytest.mark.parametrize("shape", [(4,), (3, 4)])
def test_virtual_batch_norm_value_and_gradients(shape):
    reference, x = normal(3, *shape, seed=2) + 5, normal(2, *shape)
    axes = tuple(range(len(shape)))

    def formula(reference, x):
        alone = [standardized(np.concatenate([reference, [one]]), axes, 1e-3)[-1] for one in x]
        return GAMMA * np.stack(alone) + BETA

    def norm(reference):
        return VBN(reference, gamma_initializer=AFFINE["gamma"], beta_initializer=AFFINE["beta"])

    assert_matches(norm(reference), lambda x: formula(reference, x), x)
    assert_matches(lambda r: norm(r)(x), lambda r: formula(r, x), reference)
    expected = GAMMA * standardized(reference, axes, 1e-3) + BETA
    np.testing.assert_allclose(norm(reference).reference_batch_norm(), expected, atol=1e-4)


def test_virtual_batch_norm_takes_other_axes():
    reference, x = normal(3, 2, 4), normal(5, 2, 4, seed=1)
    turned = VBN(reference.T, axis=0, batch_axis=-1)(x.T)
    np.testing.assert_allclose(tf.transpose(turned), VBN(reference)(x), atol=1e-6)


@pytest.mark.parametrize(
    ("scope", "norm"),
    [
        ("InstanceNorm", instance_norm),
        ("GroupNorm", lambda x: group_norm(x, 2)),
        ("VBN", lambda x: VBN(x)(x)),
    ],
)
def test_names_reuse_unknown_sizes_and_bfloat16(graph, scope, norm):
    x, values = v1.placeholder(tf.float32, [None, None, None, 4]), normal(2, 3, 3, 4)
    with v1.variable_scope("D"):
        full = norm(norm(x))
    with v1.variable_scope("D", reuse=True):
        half = norm(norm(tf.cast(x, tf.bfloat16)))
    assert variable_shapes() == {
        f"D/{scope}{suffix}/{name}": [4] for suffix in ("", "_1") for name in ("beta", "gamma")
    }
    assert (half.dtype, half.shape.as_list()) == (tf.bfloat16, [None, None, None, 4])
    with session() as opened:
        np.testing.assert_allclose(
            *opened.run([tf.cast(half, tf.float32), full], {x: values}), atol=0.03
        )


def test_options_for_the_variables_and_collections(graph):
    x = tf.ones([1, 2, 2, 4])
    y = instance_norm(x, center=False, trainable=False, outputs_collections="kept", scope="a")
    instance_norm(x, center=False, reuse=True, scope="a")
    VBN(x, scale=False, beta_regularizer=tf.nn.l2_loss, name="b")
    assert variable_shapes() == {"a/gamma": [4], "b/beta": [4]}
    assert [variable.op.name for variable in v1.trainable_variables()] == ["b/beta"]
    assert v1.get_collection("kept") == [y]
    assert len(v1.losses.get_regularization_losses()) == 1


@pytest.mark.parametrize(
    ("norm", "shape", "message"),
    [
        (instance_norm, [2, 4], "spatial axis"),
        (instance_norm, None, "known rank"),
        (instance_norm, [2, 3, None], "Axis 2 of `inputs`"),
        (lambda x: instance_norm(x, data_format="CHWN"), [2, 3, 4], "`data_format`"),
        (lambda x: instance_norm(x, param_initializers={"gama": 1}), [2, 3, 4], "gama"),
        (group_norm, [2, 3, 3, 4], "divide the 4 channels, but is 32"),
        (lambda x: group_norm(x, 2), [2, 4], "`reduction_axes` must be from -2 to 1"),
        (lambda x: group_norm(x, 2, 1), [2, 4, 3, 3], "leave out the channels"),
        (lambda x: VBN(x, axis=0), [2, 4], "must differ"),
        (lambda x: VBN(x)(x[:, :3]), [2, 4], r"\[None, 4\], not \(2, 3\)"),
    ],
)
def test_bad_input(graph, norm, shape, message):
    with pytest.raises(ValueError, match=message):
        norm(v1.placeholder(tf.float32, shape))
