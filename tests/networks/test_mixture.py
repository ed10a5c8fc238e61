import keras
import numpy as np
import pytest

from gantrain import networks
from gantrain.networks._latents import interpolating
from gantrain.networks._mixture import without_training_state

SHAPE = 16, 16, 1
SHARES = np.array([0.6, 0.3, 0.1])


def kinds_of_image(count, shape=SHAPE):
    """Three patterns with a little noise, and which each image has."""
    random = np.random.RandomState(0)
    kinds = np.concatenate([np.arange(3), random.choice(3, count - 3, p=SHARES)])
    patterns = random.uniform(-0.8, 0.8, [3, *shape])
    return np.float32(patterns[kinds] + 0.02 * random.randn(count, *shape)), kinds


def fitted(images, clusters, size=8):
    layer = networks.Mixture(images.shape[1:], clusters)
    layer.build((None, size))
    layer.adapt(images)
    return layer


def noise(count, size=8):
    return np.random.RandomState(1).randn(count, size).astype(np.float32)


def codes_of(layer, images):
    mean, axes, *_ = layer.get_weights()
    codes = (images.reshape(len(images), -1) - mean) @ axes
    return codes / np.linalg.norm(codes, axis=1, keepdims=True)


def test_truncation_keeps_each_samples_cluster():
    layer, given = fitted(kinds_of_image(200)[0], 3), noise(500)
    start = keras.Input([8])
    model = keras.Model(start, layer(start))
    whole, half, none = (networks.truncated(model, psi)(given).numpy() for psi in (1, 0.5, 0))
    _, _, centres, _, biases = layer.get_weights()
    picked = np.argmax(given[:, :4] @ centres.T + biases, 1)
    np.testing.assert_allclose(none[:, 4:], 2 * centres[picked], atol=1e-6)
    np.testing.assert_allclose(half, (whole + none) / 2, atol=1e-5)


def test_too_few_images_for_the_clusters_are_refused():
    with pytest.raises(ValueError, match=r"4 clusters for 39 images.*at most 3\."):
        fitted(kinds_of_image(39)[0], 4)
    assert fitted(kinds_of_image(40)[0], 4).centres.numpy().any()


def test_noise_falls_into_each_kind_as_often_as_the_images_do():
    images, kinds = kinds_of_image(2000)
    layer, given = fitted(images, 3), noise(20_000)
    latents = layer(given).numpy()
    np.testing.assert_array_equal(latents[:, :4], given[:, :4])
    # Three patterns lie in a plane, which is that of the last two components.
    drawn, real = (x[:, -2:] for x in (latents, codes_of(layer, images[:3])))
    similarities = np.cos(np.arctan2(*drawn.T)[:, None] - np.arctan2(*real.T))
    assert similarities.max(1).min() > 0.95  # Nothing lies between two kinds.
    np.testing.assert_allclose(
        np.bincount(similarities.argmax(1)) / 20_000, np.bincount(kinds) / 2000, atol=0.015
    )


def test_codes_vary_as_those_of_their_cluster_do_and_a_little_more():
    images, kinds = kinds_of_image(2000)
    layer = fitted(images, 3)
    real, drawn = codes_of(layer, images)[kinds == 0], layer(noise(20_000)).numpy()[:, 4:] / 2
    wanted = 1.45**2 * np.cov(real.T)
    found = np.cov(drawn[drawn @ real[0] > 0.9].T)
    np.testing.assert_allclose(found, wanted, atol=0.06 * wanted.max())


def test_mismatch_is_one_minus_the_mean_cosine():
    images, _ = kinds_of_image(200)
    layer, given = fitted(images, 3), noise(200)
    asked = layer(given).numpy()[:, 4:]
    cosines = np.sum(asked * codes_of(layer, images), 1) / np.linalg.norm(asked, axis=1)
    assert float(layer.mismatch(given, images)) == pytest.approx(1 - cosines.mean(), abs=1e-5)


@pytest.mark.parametrize(
    "images",
    [np.zeros([80, *SHAPE]), np.repeat(kinds_of_image(4, (33, 47, 3))[0], 20, 0)],
    ids=["all alike", "large and odd"],
)
def test_more_clusters_than_kinds_of_image_give_finite_values(images):
    layer = fitted(images, 8)
    assert np.isfinite(layer(noise(100))).all()
    assert np.isfinite(layer.mismatch(noise(len(images)), np.float32(images)))


@pytest.mark.parametrize("outliers", [1, 4, 5])
def test_a_cluster_needs_five_images_so_that_an_export_holds_no_images_code(outliers):
    random = np.random.RandomState(0)
    images = random.uniform(-0.8, 0.8, [3, *SHAPE])[[0, 1] * 20 + [2] * outliers]
    images = np.roll(images, 1, 0) + 0.02 * random.randn(*images.shape)  # k-means starts at each.
    layer = fitted(np.float32(images), 3)
    assert layer.centres.numpy().any(1).sum() == (3 if outliers == 5 else 2)
    assert np.linalg.norm(layer(noise(1000))[:, 4:], axis=1).min() > 0.1  # None from the empty one.


def test_it_saves_with_its_fit(tmp_path):
    model = keras.Sequential([keras.Input([8]), networks.Mixture(SHAPE, 3)])
    model.layers[0].adapt(kinds_of_image(100)[0])
    model.save(tmp_path / "a.keras")
    assert not model.trainable_weights
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "a.keras")(noise(9)), model(noise(9))
    )


@pytest.mark.parametrize("nested", [False, True])
def test_without_its_training_state_a_generator_draws_the_same(nested, tmp_path):
    images, start = kinds_of_image(100)[0], keras.Input([8], name="noise")
    layer, dense = fitted(images, 3), keras.layers.Dense(5)
    front = keras.Sequential([keras.Input([8]), layer]) if nested else layer
    model = keras.Model(start, dense(front(start)), name="whole")
    without_training_state(model).save(tmp_path / "a.keras")
    bare = keras.saving.load_model(tmp_path / "a.keras")

    assert (bare.name, bare.inputs[0].name) == ("whole", "noise")
    assert [w.name for w in bare.weights] == ["centres", "spreads", "biases", "kernel", "bias"]
    assert [w.name for w in model.weights][:2] == ["mean", "axes"]
    assert without_training_state(bare) is bare
    np.testing.assert_array_equal(bare(noise(9)), model(noise(9)))
    # Truncation keeps the cluster, which only the first half of the noise picks.
    np.testing.assert_array_equal(
        networks.truncated(bare, 0.5)(noise(9)), model(noise(9) * np.repeat([1, 0.5], 4))
    )


def test_an_exported_mixture_says_why_it_cannot_train():
    images = kinds_of_image(30)[0]
    bare = without_training_state(fitted(images, 3))
    for use in lambda: bare.adapt(images), lambda: bare.mismatch(noise(30), images):
        with pytest.raises(ValueError, match="load_generator"):
            use()


def test_a_mixture_that_cannot_be_replaced_is_not_exported():
    class Holder(keras.Model):
        def __init__(self):
            super().__init__()
            self.mixture = fitted(kinds_of_image(30)[0], 3)

    with pytest.raises(ValueError, match="functional or Sequential"):
        without_training_state(Holder())


def test_feature_vectors_give_the_fit_of_the_images_that_they_flatten():
    images, _ = kinds_of_image(100)
    np.testing.assert_equal(
        fitted(images.reshape(100, -1), 3).get_weights(), fitted(images, 3).get_weights()
    )
    assert fitted(np.float32(noise(30, 1100)), 3).mean.shape == (1100,)  # They are never pooled.


def test_each_class_falls_into_each_kind_as_often_as_its_images_do(tmp_path):
    images, kinds = kinds_of_image(2000)
    labels = np.where(kinds == 1, 1, (kinds == 0) * (np.arange(2000) % 2))  # Class 2 has no images.
    inputs = keras.Input([8]), keras.Input([], dtype="int32")
    model = keras.Model([*inputs], (layer := networks.Mixture(SHAPE, 3, classes=3))([*inputs]))
    layer.adapt(images, labels)
    without_training_state(model).save(tmp_path / "a.keras")
    exported = keras.saving.load_model(tmp_path / "a.keras")
    for label, wanted in enumerate([kinds[labels == 0], kinds[labels == 1], kinds]):
        codes = exported([noise(20_000), np.full(20_000, label)]).numpy()[:, -2:]
        drawn = np.argmax(codes @ codes_of(layer, images[:3])[:, -2:].T, 1)
        shares = (np.bincount(x, minlength=3) / len(x) for x in (drawn, wanted))
        np.testing.assert_allclose(*shares, atol=0.015)
    with pytest.raises(ValueError, match="2000 integers below 3"):
        layer.adapt(images, labels + 2)


@pytest.mark.parametrize("in_front", [[], [keras.layers.Rescaling(-1)]], ids=["first", "second"])
def test_an_interpolation_passes_through_its_keys(in_front):
    model = keras.Sequential([keras.Input([8]), *in_front, fitted(kinds_of_image(200)[0], 3)])
    walker, path = interpolating(model, noise(4), None, 31, 0.5)
    wanted = networks.truncated(model, 0.5)(noise(4))
    np.testing.assert_allclose(walker(path)[::10], wanted, atol=1e-5)


def test_an_interpolation_has_no_jump_when_the_generator_is_wrapped():
    inner = keras.Sequential([keras.Input([8]), fitted(kinds_of_image(200)[0], 3)])
    model = keras.Sequential([keras.Input([8]), inner, keras.layers.Rescaling(2)])
    walker, path = interpolating(model, noise(6), None, 501, 1)
    np.testing.assert_allclose(walker(path)[::100], model(noise(6)), atol=1e-5)
    assert np.abs(np.diff(walker(path), axis=0)).max() < 0.2


def test_mistakes():
    images, _ = kinds_of_image(30)
    with pytest.raises(ValueError, match="if it has `classes`"):
        networks.Mixture(SHAPE, 3, classes=2)(noise(4))
    with pytest.raises(ValueError, match="no weights yet"):
        networks.Mixture(SHAPE, 3).adapt(images)
    with pytest.raises(ValueError, match="of an even size"):
        fitted(images, 3, size=7)
    with pytest.raises(ValueError, match=r"a batch of \(16, 16, 1\)"):
        fitted(images, 3).adapt(images[:, 1:])
    with pytest.raises(TypeError, match="are uint8"):
        fitted(np.uint8(images), 3)
