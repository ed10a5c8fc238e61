"""The cache of features changes no score and no warning."""

import functools

import keras
import numpy as np

from gantrain import eval as ev
from gantrain.eval._statistics import _cached as cached

REAL = np.random.RandomState(0).rand(40, 3).astype(np.float32)
score = functools.partial(ev.score, REAL[::2] / 2, real=REAL, metrics=["frechet"])


def test_damage_anywhere_in_a_file_is_mended(tmp_path):
    path, arrays = tmp_path / "a.npz", [np.arange(9000.0).reshape(-1, 3), np.ones(2)]
    cached(path, lambda: arrays)
    good = path.read_bytes()
    for index in [*range(0, 200, 2), 5000, *range(len(good) - 300, len(good), 3)]:
        path.write_bytes(good[:index] + bytes([good[index] ^ 1]) + good[index + 1 :])
        for found, expected in zip(cached(path, lambda: arrays), arrays, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_only_the_cache_s_own_files_are_believed_or_written(tmp_path):
    extractor = ev.Extractor(lambda x: x, version="1")
    (tmp_path / "features.npz").write_text("mine")
    expected = score(extractor=extractor, cache=tmp_path)
    for path in tmp_path.glob("*/*.npz"):
        np.savez(path, REAL + 1)
    assert score(extractor=extractor, cache=tmp_path) == expected
    assert (tmp_path / "features.npz").read_text() == "mine"


def test_models_that_agree_on_the_first_rows_are_told_apart(tmp_path):
    real = np.concatenate([REAL, 10 * REAL])
    for top in 2.0, 5.0:
        model = keras.Sequential([keras.layers.ReLU(top, name="clip")], name="net")
        run = functools.partial(score, real=real, extractor=model)
        assert run(cache=tmp_path) == run(cache=tmp_path) == run(cache=False)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_batch_size_is_part_of_the_key(tmp_path):
    extractor = ev.Extractor(lambda x: x - np.mean(x, axis=0), version="1")
    for size in 5, 64:
        run = functools.partial(score, extractor=extractor, batch_size=size)
        assert run(cache=tmp_path) == run(cache=False)
