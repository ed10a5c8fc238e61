"""Scoring against the stored mean and covariance of real features."""

import functools

import numpy as np
import pytest

from gantrain import eval as ev

FEATURES = np.random.RandomState(0).randn(300, 3) @ [[2, 1, 0], [0, 1, 0], [0, 3, 1]]
STORED = {"mu": FEATURES.mean(0), "sigma": np.cov(FEATURES.T)}
score = functools.partial(ev.score, extractor="raw")


def test_the_distance_has_its_closed_form(tmp_path):
    np.savez_compressed(path := tmp_path / "real.npz", **STORED)
    # Doubling the spread adds the trace of the covariance, and a shift adds its square.
    samples = 2 * FEATURES - STORED["mu"] + [0, 3, 4]
    with np.load(path) as opened:
        for real in STORED, path, str(path), opened:
            scores = score(samples, real=real, held_out=FEATURES)
            assert scores == {"raw/frechet_distance": pytest.approx(25 + STORED["sigma"].trace())}
            assert scores.held_out == {"raw/frechet_distance": pytest.approx(0, abs=1e-9)}
            assert scores.protocol["num_real"] is None


@pytest.mark.parametrize(
    ("real", "options", "message"),
    [
        (STORED, {"metrics": ["frechet", "kernel"]}, r"\['kernel'\] need the real data"),
        ({"mu": STORED["mu"]}, {}, "`mu` and `sigma`: 'sigma'"),
        (STORED | {"sigma": np.ones(3)}, {}, r"`sigma` \[width, width\]"),
        (STORED | {"sigma": np.eye(3) * np.nan}, {}, "finite"),
        (STORED | {"sigma": np.tri(3)}, {}, "covariance matrix"),
        (STORED | {"sigma": -np.eye(3)}, {}, "covariance matrix"),
        ({"mu": np.zeros(2), "sigma": np.eye(2)}, {}, "of 2 features; the extractor raw gives 3"),
        (__file__, {}, r"\.npz file with the statistics"),
    ],
)
def test_bad_statistics_are_named(real, options, message):
    with pytest.raises(ValueError, match=message):
        score(FEATURES, real=real, **options)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(path := tmp_path / "real.npz", mu=STORED["mu"].astype(object), sigma=STORED["sigma"])
    with np.load(path, allow_pickle=True) as opened:
        for real in path, opened:
            with pytest.raises(ValueError, match=r"`mu`.*Object arrays cannot be loaded"):
                score(FEATURES, real=real)


def test_written_statistics_are_numpys_and_remember_their_extractor(tmp_path):
    for _ in range(2):  # Its own file may be replaced.
        direct = score(2 * FEATURES, real=FEATURES, save_statistics=tmp_path / "real.npz")
    with np.load(tmp_path / "real.npz") as stored:
        assert sorted(stored) == ["mu", "sigma"]
        np.testing.assert_allclose(stored["sigma"], STORED["sigma"])
    stored = score(2 * FEATURES, real=tmp_path / "real.npz")
    assert stored["raw/frechet_distance"] == pytest.approx(direct["raw/frechet_distance"])
    with pytest.raises(ValueError, match=r'made with the extractor \["raw"'):
        score(FEATURES, real=tmp_path / "real.npz", extractor=lambda x: -x)
    np.savez(tmp_path / "theirs.npz", **STORED)
    with pytest.raises(FileExistsError, match=r"theirs\.npz exists"):
        score(FEATURES, real=FEATURES, save_statistics=tmp_path / "theirs.npz")
