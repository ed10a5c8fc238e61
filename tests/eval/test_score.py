import functools
import json
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from prdc import compute_prdc

import gantrain
from gantrain import eval as ev
from gantrain.eval import _features as _progress
from tests.eval.helpers import two_sets

DIGITS, LABELS = gantrain.data.mnist()
REAL, FAKE = (np.float32(z) for z in two_sets(200, 100))
HELD_OUT = np.float32(two_sets(350)[0][200:])
score_rows = functools.partial(ev.score, real=REAL, extractor="raw")
score_digits = functools.partial(ev.score, real=DIGITS[:300], extractor="mnist")


class Counting:
    """An extractor that counts the rows it is given."""

    def __init__(self):
        self.sizes = []

    def __call__(self, batch):
        self.sizes.append(len(batch))
        return batch


def test_every_number_agrees_with_its_own_function():
    extractor = ev.Extractor(lambda x: {"features": x, "logits": x[:, :3]}, name="net")
    scores = score_rows(FAKE, extractor=extractor, held_out=HELD_OUT, k=3)
    classes = ev.class_coverage(FAKE[:, :3].argmax(1), 3, real_labels=REAL[:, :3].argmax(1))
    copying = ev.memorization(train=REAL, held_out=HELD_OUT, generated=FAKE)
    expected = {
        "frechet_distance": ev.frechet_classifier_distance_from_activations(REAL, FAKE),
        "kernel_distance": ev.kernel_classifier_distance_from_activations(REAL, FAKE),
        **compute_prdc(REAL, FAKE, 3),
        "classifier_score": ev.classifier_score_from_logits(FAKE[:, :3]),
        "classes_covered": 3,
        "class_reverse_kl": classes.reverse_kl,
        "smallest_class_share": classes.shares.min(),
        **{f"memorization_{name}": value for name, value in copying._asdict().items()},
    }
    expected = {f"net/{name}": float(value) for name, value in expected.items()}
    assert json.loads(json.dumps(scores)) == pytest.approx(expected, rel=1e-6)
    assert_array_equal(scores.class_shares, classes.shares)


def test_held_out_data_is_scored_as_if_it_were_the_samples():
    scores = score_rows(FAKE, held_out=HELD_OUT[:50])
    assert scores.held_out == pytest.approx(score_rows(HELD_OUT[:50]))
    columns = scores, scores.at_held_out_count, scores.held_out
    titles, first = (line.split() for line in str(scores).splitlines()[:2])
    assert " ".join(titles) == "samples 50 samples 50 held out"
    assert first == ["raw/frechet_distance", *(f"{x['raw/frechet_distance']:.4g}" for x in columns)]


def test_a_perfect_generator_matches_few_held_out_examples_at_their_count():
    real, samples, held_out = np.random.RandomState(0).randn(3, 1000, 40)
    scores = score_rows(samples, real=real, held_out=held_out[:50], metrics=["frechet"])
    (many,), (few,), (unseen,) = (
        x.values() for x in (scores, scores.at_held_out_count, scores.held_out)
    )
    assert few == pytest.approx(unseen, rel=0.15)
    assert many < unseen / 5
    assert not score_rows(samples, real=real, held_out=held_out).at_held_out_count


def test_copies_of_more_real_are_found_in_parts_that_are_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("gantrain.eval._statistics._PART_ROWS", 70)
    train, held_out = np.split(np.random.RandomState(0).randn(600, 6).astype("float32"), [500])
    samples = np.concatenate([train[-30:], 3 * held_out[:70]])
    expected = ev.memorization(train=train, held_out=held_out, generated=samples)
    assert expected.near_copies == 0.3
    options = {"real": train[:50], "more_real": train[50:], "held_out": held_out, "cache": tmp_path}
    extracted = []
    for _ in range(2):
        extractor = ev.Extractor(network := Counting(), version="1")
        scores = ev.score(samples, extractor=extractor, metrics=["memorization"], **options)
        assert list(scores.values()) == pytest.approx(list(expected))
        extracted.append(sum(size for size in network.sizes if size != 4))  # Four make a key.
    assert extracted == [700, 100]
    assert scores.protocol["num_more_real"] == 450


def test_missing_digits_show_in_the_scores_and_the_protocol_is_recorded():
    low_digits = DIGITS[1000:][LABELS[1000:] < 5][:200]
    scores = score_digits(low_digits / 255, pixel_range=(0, 1), held_out=DIGITS[300:600], seed=7)
    assert scores["mnist/frechet_distance"] > 3 * scores.held_out["mnist/frechet_distance"]
    assert scores["mnist/precision"] > 0.9
    assert scores["mnist/coverage"] < 0.65
    assert scores["mnist/classifier_score"] == pytest.approx(5, abs=0.2)
    assert scores["mnist/class_reverse_kl"] == pytest.approx(np.log(2), abs=0.15)
    assert scores["mnist/smallest_class_share"] == 0
    assert json.loads(json.dumps(scores.protocol)) == {
        "extractor": "mnist",
        "extractor_version": ev.Extractor.mnist().version,
        "extractor_pixel_range": [-1, 1],
        "resize": "28x28 antialiased bicubic",
        "pixel_range": [0, 1],
        "real_pixel_range": [0, 255],
        "num_samples": 200,
        "num_real": 300,
        "num_held_out": 300,
        "num_held_out_scored": 200,
        "k": 5,
        "seed": 7,
    }


def test_each_declared_pixel_range_gives_one_score():
    real, fake = DIGITS[:300], DIGITS[300:500]
    expected = score_digits(fake)
    assert score_digits(fake, pixel_range=(0, 255)) == expected
    assert score_digits(fake / 255, pixel_range=(0, 1)) == expected
    assert score_digits(fake / 127.5 - 1, real=real / 127.5 - 1, pixel_range=(-1, 1)) == expected
    assert score_digits(fake, real=np.float16(real / 255), real_pixel_range=(0, 1)) == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_values_up_to_255_declared_as_minus_one_to_one(dtype):
    with pytest.raises(ValueError, match=r"from 0 to 255, and `pixel_range` is \(-1.0, 1.0\)"):
        score_digits(DIGITS[:200].astype(dtype), pixel_range=(-1, 1))


@pytest.mark.parametrize("declared", [(-1, 1), (0, 255)])
def test_the_unit_range_declared_as_a_wider_one(declared):
    with pytest.raises(ValueError, match=r"All pixels of `samples` lie in \(0, 1\)"):
        score_digits(DIGITS[:200] / 300, pixel_range=declared)
    with pytest.raises(ValueError, match=r"Pass `pixel_range=\(0, 1\)`"):
        ev.Extractor.mnist().extract(DIGITS[:200] / 255, pixel_range=declared)


def test_bright_or_flat_images_are_not_taken_for_the_unit_range():
    extract, images = ev.Extractor.raw(pixel_range=(0, 255)).extract, DIGITS[:200] / 255
    images[-1, 0, 0] = -1
    assert extract(images, pixel_range=(-1, 1)).features.min() == 0
    assert extract(np.ones([3, 2, 2, 1]), pixel_range=(-1, 1)).features.min() == 255
    masks = (DIGITS[:200] > 127).astype(np.uint8)
    with pytest.raises(ValueError, match="lie in"):
        extract(masks)
    assert [extract(masks, pixel_range=(0, x)).features.max() for x in (1, 255)] == [255, 1]


def test_a_keras_generator_gets_seeded_noise_in_inference_mode():
    dense = keras.layers.Dense(6)
    generator = keras.Sequential([keras.Input((3,)), dense, keras.layers.Dropout(0.5)])
    samples = np.random.RandomState(4).randn(90, 3) @ dense.kernel.numpy()
    scores = score_rows(generator, num_samples=90, seed=4, batch_size=32)
    assert scores == pytest.approx(score_rows(samples), rel=1e-5)


def test_a_function_takes_a_noise_shape_or_its_own_inputs():
    noise = np.random.RandomState(0).randn(10_000, 6).astype(np.float32)
    fast = functools.partial(score_rows, metrics=["frechet"], batch_size=4000)
    assert fast(lambda z: 2 * z, noise_shape=[6]) == fast(2 * noise)
    inputs = {"noise": noise, "shift": noise[::-1]}
    assert fast(lambda x: x["noise"] + x["shift"], inputs=inputs) == fast(noise + noise[::-1])


def test_data_sorted_by_class_does_not_bias_the_kernel_distance():
    real, fake = np.sort(np.random.RandomState(0).randn(2, 16_000, 1), axis=1)
    scores = score_rows(fake[::-1], real=real, metrics=["kernel"])
    distance, error = ev.kernel_classifier_distance_and_std_from_activations(real, fake[::-1])
    assert abs(distance) < 3 * error < 1
    assert abs(scores["raw/kernel_distance"]) < 3 * scores["raw/kernel_distance_std"] < 1


def test_a_few_samples_against_much_real_data():
    with pytest.warns(UserWarning, match="`samples` has 4 samples of 6 features"):
        scores = score_rows(FAKE[:4], real=two_sets(5000)[0], metrics=["frechet", "kernel"])
    assert np.isfinite(list(scores.values())).all()


@pytest.mark.filterwarnings("error")
def test_a_small_held_out_set_is_a_baseline_and_no_cause_for_a_warning():
    real = two_sets(5000)[0]
    scores = score_rows(FAKE, real=real[4:], held_out=real[:4], metrics=["frechet"])
    assert scores.held_out["raw/frechet_distance"] > 1


def test_global_random_state_is_left_alone():
    generator = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6)])

    def draws_after(action):
        keras.utils.set_random_seed(0)
        action()
        tf_draws = [float(draw(())) for draw in (tf.random.normal, keras.random.normal)]
        return random.random(), np.random.rand(), tf_draws

    def scoring():
        score_rows(generator, num_samples=50, held_out=HELD_OUT, seed=1)
        score_digits(DIGITS[:200], extractor=ev.Extractor.mnist())
        ev.sliced_wasserstein_distance(DIGITS[:2], DIGITS[2:4])

    assert draws_after(scoring) == draws_after(lambda: None)


def test_features_are_extracted_once_and_in_batches(user_cache):
    counting = Counting()
    score_rows(FAKE, extractor=counting, held_out=HELD_OUT, batch_size=40)
    assert sum(counting.sizes) == len(FAKE) + len(REAL) + len(HELD_OUT)
    assert max(counting.sizes) == 40
    assert not user_cache.exists(), "a function without a version is not cached"


def test_real_statistics_are_cached_by_content_and_extractor(tmp_path, user_cache):
    def extracts_real(real=REAL, version="1", **options):
        counting = Counting()
        extractor = ev.Extractor(counting, name="raw", version=version)
        scores = score_rows(FAKE, real=real, extractor=extractor, **options)
        assert scores == score_rows(FAKE, real=real, k=options.get("k", 5))
        return sum(counting.sizes) >= len(FAKE) + len(REAL)

    changed = REAL.copy()
    changed[-1, -1] += 1
    np.save(tmp_path / "real.npy", REAL)
    assert extracts_real()
    assert not extracts_real(np.load(tmp_path / "real.npy", mmap_mode="r"))
    assert not extracts_real(tf.constant(REAL), k=2)
    assert extracts_real(changed)
    assert extracts_real(version="2")
    assert extracts_real(cache=False)
    assert extracts_real(cache=tmp_path / "elsewhere")
    for index, file in enumerate(user_cache.rglob("*.npz")):
        file.write_bytes(file.read_bytes()[: 100 * index])
    assert extracts_real()
    assert not extracts_real()


def test_the_cache_follows_a_keras_model_s_weights_and_structure():
    dense = keras.layers.Dense(4)
    models = [keras.Sequential([dense]), keras.Sequential([dense, keras.layers.ReLU()])]
    for model in 2 * models:
        scores = functools.partial(score_rows, FAKE, extractor=model, metrics=["frechet"])
        assert scores() == scores(cache=False)
        if model is models[1]:
            dense.kernel.assign(2 * dense.kernel)


def test_a_cache_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="were not cached"):
        scores = score_digits(DIGITS[:300], cache=tmp_path / "file")
    assert_allclose(scores["mnist/frechet_distance"], 0, atol=1e-6)


@pytest.mark.parametrize("progress", [True, False])
def test_progress(progress, monkeypatch, capsys):
    bar = _progress.tqdm
    monkeypatch.setattr(_progress, "tqdm", lambda **options: bar(**{**options, "delay": 0}))
    score_rows(FAKE, progress=progress)
    shown = capsys.readouterr().err
    assert ("Features (real)" in shown, "Distances" in shown) == (progress, progress)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (FAKE * np.nan, {}, "`samples` must be finite"),
        (FAKE[:, :5], {}, "same width; got 5 and 6"),
        (FAKE[:1], {"metrics": ["frechet"]}, "`samples` needs at least 2"),
        (FAKE[:5], {}, "`samples` needs at least 6"),
        (FAKE, {"real": (REAL, REAL)}, "`real` must be an array.*got tuple"),
        (FAKE, {"real": np.uint8(REAL > 0)}, "all sets need one scale"),
        (FAKE, {"pixel_range": (-1, 1)}, "needs an extractor with a pixel range"),
        (FAKE, {"metrics": ["fid"]}, "`metrics` must be a list of some of"),
        (FAKE, {"metrics": "frechet"}, "`metrics` must be a list"),
        (FAKE, {"metrics": ["classes"]}, "needs logits"),
        (FAKE, {"metrics": ["memorization"]}, "needs `held_out`"),
        (FAKE, {"num_samples": 10}, "need a generator"),
        (FAKE, {"batch_size": 0}, "`batch_size` must"),
        (abs, {}, "needs `noise_shape`"),
        (abs, {"inputs": FAKE, "num_samples": 10}, "`inputs` already sets"),
        (abs, {"inputs": [FAKE, REAL]}, "each with a row for each sample"),
        (lambda z: FAKE, {"noise_shape": [2]}, "samples asked for"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(ValueError, match=message):
        score_rows(samples, **options)


def test_scoring_inside_a_graph_is_refused():
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match="inside a graph"):
        score_rows(FAKE)
