import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import gantrain
from gantrain import losses, networks
from gantrain.networks._layers import DoublingConv
from gantrain.networks._projected import Describe, Standardize
from tests import zoo

RANDOM = np.random.RandomState(0)


@pytest.fixture(scope="module")
def backbone():
    return networks.backbone(stages=1)


@pytest.mark.parametrize(
    ("shape", "classes"), [((16, 16, 1), 0), ((17, 1024, 3), 3), ((100, 75, 3), 0)]
)
def test_the_networks_fit_the_images(shape, classes, backbone):
    generator = networks.light_generator(shape, latent_size=5, classes=classes, width=2)
    critic = networks.projected_discriminator(
        shape, classes=classes, width=2, backbone=backbone, pixel_head=True
    )

    def given(x, label):
        return [x, np.full(2, label)] if classes else x

    noise = RANDOM.randn(2, 5)
    images = generator(given(noise, 0)).numpy()
    assert images.shape == (2, *shape)
    assert 0 < np.abs(images).max() <= 1
    logits = critic(given(images, 0))
    assert (logits.shape[0], logits.shape.rank) == (2, 2)
    assert np.array_equal(generator(given(noise, 1)), images) == (not classes)
    assert np.array_equal(critic(given(images, 1)), logits) == (not classes)
    assert not {*map(id, critic.trainable_weights)} & {*map(id, backbone.weights)}


@pytest.mark.parametrize("pixel_head", [False, True])
def test_only_the_pixel_head_sees_what_the_backbone_misses(pixel_head):
    images = keras.Input([32, 32, 3])
    nothing = keras.layers.Rescaling(0)(keras.layers.AveragePooling2D(8)(images))
    blind = keras.Model(images, [images, nothing])
    critic = networks.projected_discriminator(
        (32, 32, 3), width=8, backbone=blind, min_size=32, pixel_head=pixel_head
    )
    first, second = critic(np.random.RandomState(0).uniform(-1, 1, [2, 32, 32, 3])).numpy()
    assert (first != second).tolist() == [False] * 16 + [True] * 16 * pixel_head


def test_a_description_averages_the_pixels_and_the_maps_over_cells():
    images, first, last = (RANDOM.rand(2, *x) for x in ([12, 40, 3], [5, 7, 4], [3, 1, 2]))

    def cells(x, n):
        fine = x.repeat(n, 1).repeat(n, 2)
        return fine.reshape(2, n, x.shape[1], n, x.shape[2], -1).mean((2, 4)).reshape(2, -1)

    parts = cells(first, 1), cells(last, 2), cells(last, 1)
    units = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in parts]
    wanted = np.hstack([cells(images, 8) / 192**0.5, *units])
    assert_allclose(Describe()([images, first, last]), wanted, atol=1e-6)


def test_a_doubling_convolution_is_a_repeat_and_a_convolution():
    x, layer = RANDOM.randn(2, 3, 5, 4).astype("float32"), DoublingConv(6)
    found = layer(x)
    assert_allclose(
        found, tf.nn.conv2d(x.repeat(2, 1).repeat(2, 2), layer.kernel, 1, "SAME"), atol=1e-5
    )


def test_maps_are_standardized_by_the_real_images_alone():
    real = RANDOM.normal([1, -5], [2, 3], [12, 4, 4, 2]).astype("float32")
    generator = keras.Sequential([keras.Input([4, 4, 2]), keras.layers.Dense(2)])
    layers = [standardize := Standardize(), keras.layers.Flatten(), keras.layers.Dense(1)]
    critic = keras.Sequential([keras.Input([4, 4, 2]), *layers])
    with tf.Graph().as_default():
        batch = gantrain.data.batches(real, 4, seed=0)
        model = gantrain.gan_model(
            generator, critic, batch, gantrain.data.noise(batch.shape, seed=0)
        )
        ops = zoo.train_ops(model, gantrain.gan_loss(model))
        zoo.train(ops, 3, schedule=gantrain.get_joint_train_hooks())
    found = standardize(real).numpy()
    variance = real.var((0, 1, 2))
    expected = (real - real.mean((0, 1, 2))) / np.sqrt(variance + 0.01 * variance.mean())
    assert_allclose(found, expected, atol=1e-4)


def test_moment_matching_follows_the_gap_between_the_averages():
    real, noise = RANDOM.normal([[[1]], [[0]]], 1, [2, 6, 3])
    generator = keras.Sequential([keras.Input([3]), keras.layers.Dense(3, use_bias=False)])
    critic, term = (
        keras.Sequential([keras.Input([3]), keras.layers.Dense(1)]),
        losses.moment_matching(),
    )
    first = generator.get_weights()[0]
    with tf.Graph().as_default():
        pair = tf.constant(real, tf.float32), tf.constant(noise, tf.float32)
        model = gantrain.gan_model(generator, lambda x, _: [critic(x), x], *pair)
        loss = gantrain.GANLoss(term(model), tf.reduce_sum(model.discriminator_gen_outputs[0]))
        ops = gantrain.gan_train_ops(
            model, loss, keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.0)
        )
        zoo.train(ops, 2)

    # The first step only fills the averages. They then equal the batch's own moments.
    kernel = tf.constant(first, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        made = noise @ kernel
        grams = tf.transpose(made) @ made / 6 - real.T @ real / 6
        distance = (tf.norm(grams) + 2 * tf.norm(tf.reduce_mean(made - real, 0))) / 3**0.5
    assert_allclose(
        generator.get_weights()[0], first - 0.1 * tape.gradient(distance, kernel), atol=1e-5
    )


def test_moment_matching_does_not_overflow_in_float16():
    maps = tf.fill([4096, 2], tf.constant(8, tf.float16))
    model = gantrain.gan_model(lambda z: z, lambda x, _: [x[:, :1], x], maps, maps / 2)
    assert np.isfinite(losses.moment_matching()(model))


def test_mistakes():
    with pytest.raises(ValueError, match="sides from 16 to 1024"):
        networks.light_generator((1025, 16, 3))
    with pytest.raises(TypeError, match=r"must come from `networks\.backbone`"):
        networks.projected_discriminator((16, 16, 3), backbone="timm/resnet18.a1_in1k")
    model = gantrain.gan_model(lambda z: z, lambda x, _: x, tf.ones([2, 1]), tf.ones([2, 1]))
    with pytest.raises(TypeError, match="with_maps=True"):
        losses.moment_matching()(model)
