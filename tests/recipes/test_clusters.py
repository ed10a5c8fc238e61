"""What `dcgan-2` and `projected-2` fit to the data before they train."""

import dataclasses
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import networks, recipes
from gantrain.cli import main

pytestmark = pytest.mark.unoptimized

SHAPE = 16, 16, 1


def images(*, bright_left):
    pixels = np.random.RandomState(0).randint(0, 20, [120, *SHAPE], np.uint8)
    pixels[:, :, slice(8) if bright_left else slice(8, None)] += 200
    return pixels


def mean_of(generator):
    return generator.get_layer("mixture").mean.numpy().reshape(SHAPE)


@pytest.mark.parametrize(
    ("settings", "count", "clusters"),
    [({}, 49, 0), ({}, 1000, 20), ({}, 60_000, 256), ({"conditional": True}, 60_000, 0)],
)
def test_the_count_of_clusters_suits_the_data(settings, count, clusters):
    assert recipes.DCGAN2(**settings).fitted(SHAPE, count).clusters == clusters


def test_large_images_get_clusters_for_as_many_as_are_fitted():
    assert recipes.DCGAN2().fitted((128, 128, 3), 100_000).clusters == 10  # For 508 images.


def test_the_export_says_how_to_load_its_layers(tmp_path, capsys):
    recipes.train(recipes.DCGAN2(width=1, steps=0, clusters=2), tmp_path / "run")
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "g.keras")]) == 0
    assert "from gantrain import networks" in capsys.readouterr().err


def test_classes_and_clusters_do_not_combine():
    with pytest.raises(ValueError, match="takes no `clusters`"):
        recipes.DCGAN2(clusters=2, width=1).generator(SHAPE, classes=3)


def test_a_mirrored_run_fits_both_sides():
    recipe = recipes.DCGAN2(clusters=2, width=1, mirror=True)
    generator = recipe.generator(SHAPE, 0)
    recipe.adapt(generator, images(bright_left=True))
    np.testing.assert_allclose(mean_of(generator), 109.5 / 127.5 - 1, atol=0.02)


@pytest.mark.parametrize(
    "base", [recipes.DCGAN2, pytest.param(recipes.Projected2, marks=pytest.mark.slow)]
)
def test_a_subclass_trains_a_generator_of_its_own_that_has_no_mixture(base, tmp_path):
    class Own(base):
        def generator(self, shape, classes):
            layers = (
                keras.layers.Dense(16 * 16, "tanh", kernel_initializer="zeros"),
                keras.layers.Reshape(shape),
            )
            return keras.Sequential([keras.Input([3]), *layers])

    trained = recipes.train(Own(data=images(bright_left=True), width=1, steps=1), tmp_path)
    assert trained.weights[0].numpy().any()


def test_a_mixture_is_fitted_inside_a_wrapped_generator():
    recipe, old = recipes.DCGAN2(clusters=2, width=1), images(bright_left=True)
    inner = recipe.generator(SHAPE, 0)
    recipe.adapt(keras.Sequential([inner, keras.layers.Rescaling(0.9)]), old)
    np.testing.assert_allclose(mean_of(inner), old.mean(0) / 127.5 - 1, atol=1e-5)


@pytest.mark.parametrize("base", [recipes.DCGAN2, recipes.Projected2])
def test_without_clusters_a_mixture_of_ones_own_is_left_alone(base):
    mixture = networks.Mixture(SHAPE, 2)
    base(clusters=0).adapt(keras.Sequential([keras.Input([8]), mixture]), images(bright_left=True))
    assert not mixture.centres.numpy().any()


def test_a_run_stores_its_fit_and_a_warm_start_fits_the_new_images(tmp_path):
    old, new = images(bright_left=True), images(bright_left=False)
    recipe = recipes.DCGAN2(data=old, width=1, steps=0, augment=False, penalty=0)
    first = recipes.train(recipe, tmp_path / "a")
    np.testing.assert_allclose(mean_of(first), old.mean(0) / 127.5 - 1, atol=1e-5)
    recipe = dataclasses.replace(recipe, data=new, warm_start=tmp_path / "a")
    second = recipes.train(recipe, tmp_path / "b")
    np.testing.assert_allclose(mean_of(second), new.mean(0) / 127.5 - 1, atol=1e-5)


def test_a_warm_start_on_few_images_keeps_the_earlier_clusters():
    recipe = recipes.DCGAN2(clusters=10, width=1)
    generator = recipe.generator(SHAPE, 0)
    recipe.adapt(generator, old := images(bright_left=True))
    dataclasses.replace(recipe, warm_start="run").adapt(generator, images(bright_left=False)[:50])
    np.testing.assert_allclose(mean_of(generator), old.mean(0) / 127.5 - 1, atol=1e-5)


def test_a_further_fit_keeps_the_meaning_of_the_latents():
    digits = np.asarray(gantrain.data.mnist()[0][:1500]) / np.float32(127.5) - 1
    mixture, noise = networks.Mixture((28, 28, 1), 10), np.random.RandomState(0).randn(200, 32)
    mixture.build(noise.shape)
    codes = []
    for images in digits[:1000], digits[::-1]:
        mixture.adapt(images)
        codes.append(np.asarray(mixture(noise))[:, 16:])
    cosines = np.sum(codes[0] * codes[1], 1) / np.prod(np.linalg.norm(codes, axis=2), 0)
    assert np.median(cosines) > 0.9


@pytest.mark.parametrize("psi", [1, 0.5])
def test_an_interpolation_passes_through_the_samples_without_a_jump(psi, tmp_path):
    recipes.train(recipes.DCGAN2(width=2, steps=20, clusters=20), run := tmp_path / "run")

    def sampled(flags):
        out = tmp_path / "samples.npy"
        assert main(f"sample {run} --truncation {psi} --out {out} {flags}".split()) == 0
        return np.load(out).astype(float)

    walk = sampled("--interpolate 4 --count 301")
    np.testing.assert_allclose(walk[::100], sampled("--count 4"), atol=1)
    moves = np.abs(np.diff(walk, axis=0)).mean((1, 2, 3))
    assert 0 < moves.max() < 3 * np.median(moves)


def test_the_fit_counts_as_training_time(tmp_path):
    class Slow(recipes.DCGAN1):
        def adapt(self, generator, images):
            time.sleep(0.5)

    recipes.train(Slow(width=1, seconds=0.4), tmp_path)
    assert tf.train.load_variable(tmp_path, "global_step") == 0
    assert tf.train.load_variable(tmp_path, "hooks/seconds") >= 0.5


def two_colours():
    """Reddish images of class 0, and bluish ones of class 1."""
    labels = np.arange(40) % 2
    pixels = np.random.RandomState(0).randint(0, 3, [40, 16, 24, 3], np.uint8)
    pixels[np.arange(40), :, :, 2 * labels] += 200
    return gantrain.data.ImageSet(pixels, labels, ("red", "blue"), (), None)


@pytest.mark.parametrize(
    ("count", "clusters", "mismatch"),
    [(9, 0, 0.6), (49, 4, 1.4), (100, 10, 2), (400, 10, 4), (1000, 20, 5), (10**6, 100, 5)],
)
def test_few_photographs_get_few_clusters_and_weak_codes(count, clusters, mismatch):
    recipe = recipes.Projected2().fitted((64, 64, 3), count)
    assert (recipe.clusters, recipe.mismatch) == (clusters, pytest.approx(mismatch))


def test_the_fit_reads_no_more_of_a_million_photographs(monkeypatch):
    class Million:
        shape, read = (10**6, 16, 16, 3), 0

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, rows):
            self.read += len(rows)
            return np.random.RandomState(0).randint(0, 256, [len(rows), 16, 16, 3], np.uint8)

    monkeypatch.setattr("gantrain.recipes._projected_2._MOST_IMAGES", 30)
    recipe, images = recipes.Projected2(width=1, clusters=2), Million()
    recipe.adapt(recipe.generator(images.shape[1:], 0), images)
    assert images.read == 30


@pytest.mark.slow
def test_a_class_asks_for_codes_of_its_own_photographs_and_the_export_cannot_encode(tmp_path):
    data, run = two_colours(), tmp_path / "run"
    settings = {"width": 1, "steps": 1, "conditional": True, "keeps_best": False}
    recipe = recipes.Projected2(data=data, clusters=2, loss="wasserstein", **settings)
    mixture = (generator := recipes.train(recipe, run)).get_layer("mixture")
    described = recipe.discriminator((16, 24, 3), 0)(data.images / 127.5 - 1)[-1]
    noise = np.random.RandomState(0).randn(40, 64).astype("float32")
    right, wrong = (mixture.mismatch([noise, x], described) for x in (data.labels, 1 - data.labels))
    assert right < 0.2
    assert wrong > 1.8

    gantrain.export(run, tmp_path / "g.keras")
    exported = keras.saving.load_model(tmp_path / "g.keras")
    assert {"mean", "axes"}.isdisjoint(w.name for w in exported.weights)
    np.testing.assert_array_equal(*(g([noise, data.labels]) for g in (exported, generator)))

    for name, flags in ("walk", "--interpolate 2 --count 9"), ("keys", "--count 2"):
        assert main(f"sample {run} --label blue --out {tmp_path / name}.npy {flags}".split()) == 0
    walk, keys = (np.load(tmp_path / f"{name}.npy") for name in ("walk", "keys"))
    np.testing.assert_allclose(walk[::8], keys, atol=1)

    # A warm start takes the count of clusters, and the same images give the same latents.
    warm = recipes.train(recipes.Projected2(data=data, warm_start=run, **settings), tmp_path / "b")
    latents = (x([noise, data.labels]) for x in (warm.get_layer("mixture"), mixture))
    np.testing.assert_allclose(*latents, atol=0.05)
