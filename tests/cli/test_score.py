import json

import numpy as np
import pytest
from PIL import Image

import gantrain
from gantrain.cli import main

pytestmark = pytest.mark.unoptimized

DIGITS = gantrain.data.mnist()[0]


@pytest.fixture(autouse=True)
def _two_sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("real.npy", DIGITS[:200])
    np.save("one.npy", DIGITS[:1])
    np.save("small.npy", DIGITS[:9, ::2, ::2])
    np.savez("theirs.npz", mu=np.zeros(2), sigma=np.eye(2))
    (tmp_path / "fake").mkdir()
    for number, digit in enumerate(DIGITS[200:350]):
        Image.fromarray(digit[..., 0]).save(f"fake/{number:03}.png")


def test_two_sets_are_scored_as_the_library_does_and_as_their_statistics_are(capsys):
    def scored(text):
        assert main(["score", *text.split(), "--extractor", "mnist", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["metrics"]

    options = {"extractor": "mnist", "metrics": ["frechet", "kernel", "classes"], "progress": False}
    expected = gantrain.eval.score(DIGITS[200:350], real=DIGITS[:200], **options)
    assert scored("real.npy fake") == pytest.approx(expected)
    assert main(["score", "real.npy", "--extractor", "mnist", "--save-statistics", "real.npz"]) == 0
    assert capsys.readouterr() == ("Wrote real.npz\n", "")
    names = "mnist/frechet_distance", "mnist/classifier_score"
    assert scored("real.npz fake") == pytest.approx({name: expected[name] for name in names})
    assert main(["score", "real.npz", "small.npy", "--extractor", "mnist"]) == 1
    assert "are 28x28 and the samples 14x14" in capsys.readouterr().err


def test_raw_pixels_are_scored_as_evaluate_does_with_no_covariance(capsys):
    assert main(["score", "real.npy", "fake", "--extractor", "raw", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert list(found["metrics"]) == ["raw/kernel_distance"]
    assert found["protocol"]["extractor_pixel_range"] == [-1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real.npy", "give FAKE"),
        ("real.npy theirs.npz", "theirs.npz holds statistics, which only REAL"),
        ("real.npy one.npy", "one.npy has one image"),
        ("real.npy fake --metrics memorization", "--metrics takes some of"),
        ("theirs.npz fake --extractor raw --save-statistics new.npz", "needs real data"),
        ("real.npy small.npy --extractor mnist", "Load both at one --size"),
        ("real.npy missing", "'missing' is not a file"),
        ("real.npy fake --save-statistics real.npy", "must be a .npz file"),
        ("real.npy fake --extractor mnist --resize bicubic", "--resize is for"),
        ("real.npy fake --weights real.npy", "real.npy is not a state dict"),
    ],
)
def test_mistakes(text, message, capsys):
    assert main(["score", *text.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 4095), (np.float32, 1)])
def test_a_value_range_leaves_the_8_bit_set_alone(dtype, white, capsys):
    def scored(text):
        assert main(["score", *text.split(), "--extractor", "raw", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["metrics"]

    np.save("deep.npy", (DIGITS[:200] / 255 * white).astype(dtype))
    for pair in "{} fake", "fake {}":
        expected = scored(pair.format("real.npy"))
        assert scored(pair.format("deep.npy") + f" --value-range 0,{white}") == expected
