"""What each published architecture can do, at a tiny width and an awkward size."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from gantrain import networks
from gantrain.networks._r3gan import GroupedConv
from gantrain.networks._residual import SelfAttention
from gantrain.networks._stylegan2 import Mapping

SHAPE = 17, 22, 3
RANDOM = np.random.RandomState(0)
FAMILIES = {
    "stylegan2": ("stylegan2", {"width": 4}),
    "r3gan": ("r3gan", {"width": 4, "groups": 2, "blocks": 1}),
    **{name: ("residual", {"variant": name, "width": 2}) for name in ("sngan", "sagan", "biggan")},
}


@functools.cache
def pair(name, dtype=None):
    keras.utils.set_random_seed(0)
    family, options = FAMILIES[name]
    generator = getattr(networks, f"{family}_generator")(
        SHAPE, latent_size=6, classes=2, dtype=dtype, **options
    )
    critic = getattr(networks, f"{family}_discriminator")(SHAPE, classes=2, dtype=dtype, **options)
    random = np.random.RandomState(0)
    for weight in generator.trainable_weights + critic.trainable_weights:  # Some start at zero.
        weight.assign_add(random.normal(0, 0.1, weight.shape))
    return generator, critic


NOISE, LABELS = tf.constant(RANDOM.randn(4, 6), tf.float32), tf.constant([0, 1, 0, 1])


@pytest.mark.parametrize("name", ["stylegan2", "r3gan", "biggan"])
@pytest.mark.slow
def test_it_saves_to_both_formats(name, tmp_path):
    generator, critic = pair(name)
    images = generator([NOISE, LABELS])
    assert (images.shape, images.dtype) == ((4, *SHAPE), tf.float32)
    both = keras.Model(generator.inputs, critic([generator.output, generator.inputs[1]]))
    both.save(tmp_path / "both.keras")
    logits = both([NOISE, LABELS])
    assert_array_equal(keras.saving.load_model(tmp_path / "both.keras")([NOISE, LABELS]), logits)
    both.export(tmp_path / "saved", verbose=False)
    saved = tf.saved_model.load(tmp_path / "saved")
    assert_allclose(saved.serve([NOISE, LABELS]), logits, rtol=1e-3)


def penalty_and_gradient(name, dtype):
    """R1 at generated images, and its gradient by the noise, through both networks."""
    generator, critic = pair(name, dtype)
    with tf.GradientTape() as outer:
        outer.watch(NOISE)
        images = generator([NOISE, LABELS])
        with tf.GradientTape() as inner:
            inner.watch(images)
            logits = critic([images, LABELS])
        penalty = tf.reduce_sum(inner.gradient(logits, images) ** 2)
        total = tf.math.log(penalty) + tf.reduce_sum(images)
    return penalty, outer.gradient(total, [NOISE, *critic.trainable_weights[:1]])


@pytest.mark.parametrize(
    ("name", "dtype", "xla"),
    [
        ("stylegan2", "mixed_float16", False),
        ("r3gan", "mixed_bfloat16", True),
        ("biggan", "mixed_bfloat16", False),
    ],
)
def test_a_second_derivative_in_mixed_precision_is_near_the_full_one(name, dtype, xla):
    expected, gradients = penalty_and_gradient(name, None)
    run = functools.partial(penalty_and_gradient, name, dtype)
    pair(name, dtype)
    found, mixed = tf.function(run, jit_compile=True)() if xla else run()
    assert_allclose(found, expected, rtol=0.2)
    for a, b in zip(mixed, gradients, strict=True):
        assert np.corrcoef(np.ravel(a), np.ravel(b))[0, 1] > 0.9


@pytest.mark.parametrize("name", ["sngan", "sagan"])
def test_the_variants_differ_as_their_papers_do(name):
    generator, critic = pair(name)
    kinds = [{type(layer).__name__ for layer in model.layers} for model in (generator, critic)]
    assert ["SelfAttention" in layers for layers in kinds] == [name == "sagan"] * 2
    assert ["SpectralNorm" in layers for layers in kinds] == [name == "sagan", True]
    assert critic([generator([NOISE, LABELS]), LABELS]).shape == (4, 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_label_out_of_range_is_an_error(name):
    for network, x in zip(pair(name), [NOISE, tf.zeros([4, *SHAPE])], strict=True):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"2 is not in \[0, 2\)"):
            network([x, LABELS + 1])


@pytest.mark.parametrize(("channels", "groups"), [(64, 4), (24, 3), (96, 2), (8, 8)])
def test_a_grouped_convolution_is_one_for_each_group(channels, groups):
    x, layer = RANDOM.randn(2, 3, 3, channels).astype("float32"), GroupedConv(groups, 1)
    found = layer(x)
    parts = zip(np.split(x, groups, 3), np.split(layer.kernel.numpy(), groups, 3), strict=True)
    assert_allclose(
        found, np.concatenate([tf.nn.conv2d(*p, 1, "SAME") for p in parts], 3), atol=1e-5
    )


def test_attention():
    x, layer = RANDOM.randn(1, 4, 4, 16).astype("float32"), SelfAttention()
    assert_array_equal(layer(x), x)
    layer.gain.assign(2)
    kernels = (
        part.layer.kernel.numpy()[0, 0]
        for part in (layer.query, layer.key, layer.value, layer.back)
    )
    query, key, value, back = (kernel / np.linalg.norm(kernel, 2) for kernel in kernels)
    keys, values = (
        (x @ w).reshape(2, 2, 2, 2, -1).max((1, 3)).reshape(4, -1) for w in (key, value)
    )
    shares = np.exp(x @ query @ keys.T)
    assert_allclose(
        layer(x), x + 2 * shares / shares.sum(-1, keepdims=True) @ values @ back, atol=1e-4
    )


def test_styles_mix_and_their_mean_is_followed_only_in_training():
    mapping = Mapping(5, 1, classes=0, copies=4, mixing=0.75)
    plain = mapping(NOISE).numpy()
    assert not mapping.w_avg.numpy().any()
    kept = [(mapping(NOISE, training=True).numpy() == plain).all((0, 2)) for _ in range(200)]
    assert all(list(layers) == sorted(layers, reverse=True) for layers in kept)
    # The cut is before the second, third or fourth layer, or in a quarter of the batches nowhere.
    assert_allclose(np.bincount(np.sum(kept, 1)) / 200, [0, 0.25, 0.25, 0.25, 0.25], atol=0.09)
    assert_allclose(mapping.w_avg, (1 - 0.995**200) * plain[:, 0].mean(0), rtol=1e-3)


def test_a_list_gives_the_residual_networks_channels_at_each_size():
    def channels(make):
        model = make((16, 16, 1), width=[7, 5, 3])
        return [x.output.shape[2:] for x in model.layers if isinstance(x, keras.layers.Add)]

    assert channels(networks.residual_generator) == [(8, 5), (16, 3)]
    assert channels(networks.residual_discriminator) == [(8, 3), (4, 5), (4, 7)]


def test_noise_is_fresh_only_in_training():
    synthesis, styles = pair("stylegan2")[0].get_layer("synthesis"), np.ones([2, 6, 512], "float32")
    assert_allclose(*synthesis(styles), atol=1e-5)
    assert not np.allclose(*synthesis(styles, training=True), atol=1e-2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: networks.r3gan_generator(SHAPE, width=[8, 8]), "have 3 stages, but `width`"),
        (lambda: networks.r3gan_generator(SHAPE, width=8), "`groups` 96 must divide"),
        (lambda: networks.residual_discriminator(SHAPE, width=[8]), "have 3 stages, but `width`"),
        (lambda: networks.residual_generator(SHAPE, "wgan"), "`variant` must be one of"),
        (lambda: networks.stylegan2_generator(SHAPE, mixing=2), "`mixing` must be a number"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()
