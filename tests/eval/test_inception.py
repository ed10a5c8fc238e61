"""Inception against torch-fidelity, with random weights, and getting the published ones."""

import functools
import http.server
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gantrain import eval as ev
from gantrain._base import hub
from gantrain._base.pickles import read_state_dict
from gantrain.eval import _extractor, _inception
from gantrain.eval._extraction import inception
from tests.eval import inception_reference as reference

pytestmark = pytest.mark.filterwarnings("ignore:.*singular")
THEIRS = np.load(reference.FOLDER / "inception.npz")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    reference.write_weights(path := tmp_path_factory.mktemp("inception") / "random.safetensors")
    return path


@pytest.fixture(scope="module")
def loaded(weights):
    return inception.load_inception(weights)


@pytest.fixture
def extractor(loaded, monkeypatch):
    """Makes extractors that share one traced network."""

    def make(is_published=False, **options):
        monkeypatch.setattr(_extractor, "load_inception", lambda _: (*loaded[:2], is_published))
        return ev.Extractor.inception("loaded", **options)

    return make


def test_features_and_logits_are_torch_fidelitys(extractor):
    for size in reference.SIZES:  # In one test, since each test has the network optimized anew.
        found = extractor().extract(reference.images(1, size), progress=False)
        assert [x.shape for x in found] == [(1, 2048), (1, 1008)]
        for name, values in found._asdict().items():
            expected = THEIRS[f"{name}_{size[0]}"]
            assert_allclose(values[:, ::8], expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_kid_and_the_score_are_torch_fidelitys():
    first, second = map(reference.features, (0, 1))
    classifier = ev.Extractor(lambda x: {"features": x, "logits": 5 * x}, name="x")
    options = {"subsets": 7, "subset_size": 50, "splits": 10, "seed": 2020}
    scores = ev.score(
        first, real=second, extractor=classifier, metrics=["kernel", "classes"], **options
    )
    assert_allclose(
        [scores["x/kernel_distance"], scores["x/kernel_distance_std"]], THEIRS["kid"], 1e-5
    )
    assert_allclose(
        [scores["x/classifier_score"], scores["x/classifier_score_std"]], THEIRS["score"], 1e-4
    )
    assert options.items() <= scores.protocol.items()


def test_bicubic_resizing_is_pillows_on_floats(extractor, loaded):
    image = reference.images(1, (75, 400))
    planes = [
        Image.fromarray(np.float32(plane)).resize((299, 299), Image.BICUBIC)
        for plane in image[0].transpose(2, 0, 1)
    ]
    expected = loaded[0](tf.constant((np.stack(planes, 2).clip(0, 255)[None] - 128) / 128))[
        "features"
    ]
    found = extractor(resize="bicubic").extract(image, progress=False).features
    assert_allclose(found, expected, atol=1e-4 * np.max(expected))


@pytest.mark.parametrize(
    ("is_published", "names"),
    [(False, {"kernel_distance", "classifier_score"}), (True, {"kid", "inception_score"})],
)
def test_only_the_published_weights_give_the_published_names(
    extractor, loaded, is_published, names
):
    images = reference.images(2, (32, 32))
    options = {"metrics": ["kernel", "classes"], "cache": False, "progress": False}
    scores = ev.score(images, real=images, extractor=extractor(is_published), **options)
    found = {name.removeprefix("inception/") for name in scores}
    assert found & {"kernel_distance", "classifier_score", "kid", "inception_score"} == names
    assert (scores.protocol["resize"], scores.protocol["subsets"]) == (
        "299x299 TensorFlow 1 bilinear",
        100,
    )
    assert not loaded[2]


def test_tfgans_functions_run_it_eagerly_and_in_a_small_graph(loaded, monkeypatch):
    monkeypatch.setattr(_inception, "_network", lambda: loaded[0])
    images = np.float32(reference.images(2, (32, 32))) / 128 - 1
    expected = loaded[0](tf.constant(images))
    assert_allclose(
        ev.run_inception(images, num_batches=2)["pool_3"], expected["features"], atol=1e-4
    )
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        score = session.run(ev.inception_score(tf.constant(images)))
        assert ev.frechet_inception_distance(images, images).shape == ()
        assert graph.as_graph_def().ByteSize() < 10**6
    assert score == pytest.approx(
        float(ev.classifier_score_from_logits(expected["logits"])), rel=1e-4
    )
    with pytest.raises(ValueError, match="Inception takes floats"):
        ev.run_inception(reference.images(1, (32, 32)))
    with pytest.raises(ValueError, match="must be `INCEPTION_TFHUB`"):
        ev.classifier_fn_from_tfhub("mnist/1", None)


def test_more_batches_than_images_leave_an_empty_one(loaded, monkeypatch):
    monkeypatch.setattr(_inception, "_network", lambda: loaded[0])
    assert ev.run_inception(tf.zeros([0, 8, 8, 3]), num_batches=2)["pool_3"].shape == (0, 2048)


def test_floats_up_to_255_give_a_warning(monkeypatch):
    found = {"logits": tf.zeros([1, 1008]), "features": tf.zeros([1, 2048])}
    monkeypatch.setattr(_inception, "_network", lambda: lambda _: found)
    with pytest.raises(ValueError, match="Scale these"):
        ev.run_inception(tf.fill([1, 8, 8, 3], 255.0))


def test_refused_data_writes_no_statistics_and_a_folder_holds_none(tmp_path):
    rows = np.eye(3)
    with pytest.raises(ValueError, match="at least"):
        ev.score(rows, real=rows[:1], extractor="raw", save_statistics=tmp_path / "real.npz")
    assert not (tmp_path / "real.npz").exists()
    with pytest.raises(ValueError, match="Is a directory"):
        ev.score(rows, real=tmp_path, extractor="raw")


@pytest.mark.parametrize("name", ["zip.pth", "stream.pth"])
def test_both_of_pytorchs_formats_are_read(name, tmp_path):
    found, whole = read_state_dict(reference.FOLDER / name), np.arange(12).reshape(3, 4)
    for key, expected in {
        "turned": whole.T,
        "part": whole[1:, ::2],
        "half": whole,
        "running_var": [1, 1],
        "num_batches_tracked": 0,
    }.items():
        assert_array_equal(found[key], expected)
    (tmp_path / name).write_bytes((reference.FOLDER / name).read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name} is not a state dict.*cut short"):
        read_state_dict(tmp_path / name)
    (tmp_path / name).write_text("<!DOCTYPE html>")
    with pytest.raises(ValueError, match="neither one of PyTorch's files nor safetensors"):
        read_state_dict(tmp_path / name)


def test_nothing_that_a_file_names_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "weights.pth").write_bytes(pickle.dumps(Touch(), 2))
    with pytest.raises(ValueError, match="it names the code"):
        ev.Extractor.inception(tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


def test_other_weights_are_refused_by_name(tmp_path):
    safetensors.numpy.save_file({"fc.weight": np.zeros(1)}, tmp_path / "other")
    with pytest.raises(ValueError, match=r"other is not FID's Inception: it lacks Conv2d_1a_3x3"):
        ev.Extractor.inception(tmp_path / "other")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address of a file on a server of this test's own, and its checksum."""
    (tmp_path / "file.pth").write_bytes(b"abc")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/file.pth", "ba7816bf"
        server.shutdown()


def test_the_weights_are_downloaded_once_and_known_by_their_checksum(
    served, weights, tmp_path, monkeypatch, capsys
):
    (tmp_path / "file.pth").write_bytes(weights.read_bytes())
    monkeypatch.setattr(inception, "URL", served[0])
    monkeypatch.setattr(inception, "CHECKSUM", hub.sha256(weights)[:8])
    assert ev.Extractor.inception()._names["frechet_distance"] == "fid"
    assert "file.pth:" in capsys.readouterr().err  # The bar.
    (tmp_path / "file.pth").unlink()
    assert hub.download(served[0], inception.CHECKSUM).stat().st_size == weights.stat().st_size


def test_a_failed_download_says_what_to_put_where_and_leaves_nothing(served, user_cache):
    folder = user_cache / "gantrain" / "downloads"
    with pytest.raises(
        ConnectionError, match=f"wrong checksum.*get it from {served[0]} and put it in {folder}"
    ):
        hub.download(served[0], "00000000")
    with pytest.raises(ConnectionError, match=r"cannot download missing\.pth"):
        hub.download(served[0].replace("file", "missing"), served[1])
    assert not list(folder.glob("*.pth"))
    (folder / "file.pth").write_text("mine")
    with pytest.raises(ValueError, match="is damaged, or is another file"):
        hub.download(*served)
    assert (folder / "file.pth").read_text() == "mine"
