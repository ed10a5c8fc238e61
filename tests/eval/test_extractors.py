import gc
import json
from importlib import resources
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import gantrain
from gantrain._base import hub
from gantrain.eval import Extractor
from tests.eval import dinov2_reference
from tests.eval.helpers import in_graph

ROWS = np.random.RandomState(0).randn(10, 4).astype(np.float32)
DIGITS = gantrain.data.mnist()[0][:20]


def test_the_mnist_classifier_is_small_and_accurate_on_test_digits():
    assert len((resources.files("gantrain.eval") / "mnist_classifier.npz").read_bytes()) < 1e6
    with np.load(Path(__file__).with_name("mnist_test.npz")) as npz:
        features, logits = Extractor.mnist().extract(npz["x_test"])
        assert np.mean(logits.argmax(1) == npz["y_test"]) >= 0.985
    assert features.shape == (1000, 128)


def test_the_mnist_weights_are_those_that_earlier_scores_used():
    assert Extractor.mnist().version == "ffb380dbce2194d0"


def test_the_mnist_network_works_in_a_graph():
    mnist = Extractor.mnist()
    outputs = in_graph(mnist.network, np.float32(DIGITS / 127.5 - 1))
    assert_allclose(outputs["logits"], mnist.extract(DIGITS).logits, atol=1e-4)


def test_dinov2_matches_transformers():
    dinov2 = Extractor.dinov2()
    features = [dinov2.extract(images).features[0] for images in dinov2_reference.images()]
    assert_allclose(features, np.load(dinov2_reference.FEATURES), atol=2e-4, rtol=0)
    folder = hub.fetch("facebook/dinov2-small")
    assert Extractor.dinov2(str(folder)).version == dinov2.version


def test_dinov2_from_a_wrong_folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(FileNotFoundError, match=r"lacks model\.safetensors"):
        Extractor.dinov2(tmp_path)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ValueError, match="must be a DINOv2 model"):
        Extractor.dinov2(tmp_path)


def test_dinov2_with_more_layers_in_its_config_than_in_its_weights(tmp_path):
    folder = hub.fetch(hub.DINOV2)
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    config = hub.read_config(folder) | {"num_hidden_layers": 13}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"it lacks encoder\.layer\.12"):
        Extractor.dinov2(tmp_path)


def test_a_keras_model_and_its_saved_model(tmp_path):
    inputs = keras.Input((4,))
    dense = keras.layers.Dense(3)
    hidden = keras.layers.Dropout(0.5)(dense(inputs))
    model = keras.Model(inputs, {"features": hidden, "logits": hidden * 2}, name="net")
    model.export(tmp_path / "saved", verbose=False)
    expected = ROWS @ dense.kernel.numpy()
    for network, name in [(model, "net"), (tmp_path / "saved", "saved")]:
        extractor = Extractor(network)
        gc.collect()
        assert extractor.name == name
        assert_allclose(extractor.extract(ROWS, batch_size=3), [expected, 2 * expected], atol=1e-5)


@pytest.mark.parametrize("with_signature", [True, False])
def test_a_saved_model_with_one_output(tmp_path, with_signature):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    module.__call__ = tf.function(lambda x: x * module.scale, autograph=False)
    traced = module.__call__.get_concrete_function(tf.TensorSpec([None, 4]))
    tf.saved_model.save(module, tmp_path, signatures=traced if with_signature else {})
    assert_allclose(Extractor(str(tmp_path)).extract(ROWS).features, 3 * ROWS)


def test_raw_values_are_flattened_and_keep_their_precision():
    data = 1e12 + np.arange(12.0).reshape(3, 2, 2)
    features, logits = Extractor.raw().extract(data)
    assert_array_equal(features, data.reshape(3, 4))
    assert logits is None


def test_images_are_converted_resized_and_widened():
    extractor = Extractor(tf.identity, pixel_range=(-1, 1), image_size=(2, 4), channels=3)
    features = extractor.extract(np.full((1, 9, 7), 0.2), pixel_range=(0, 1)).features
    assert_allclose(features, np.full((1, 2 * 4 * 3), -0.6), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: Extractor("no-such-folder"),
            FileNotFoundError,
            "'raw', 'mnist', 'dinov2', 'inception' or",
        ),
        (lambda: Extractor(abs, pixel_range=(1, 0)), ValueError, r"must be \(black, white\)"),
        (lambda: Extractor(abs, channels=3), ValueError, "need a `pixel_range`"),
        (lambda: Extractor(lambda x: (x, x)).extract(ROWS), ValueError, "got 2 outputs"),
        (lambda: Extractor(lambda x: x[:1]).extract(ROWS), ValueError, "each of the 10 samples"),
        (lambda: Extractor(tf.sqrt).extract(ROWS), ValueError, r"`sqrt\(data\)` must be finite"),
        (lambda: Extractor.mnist().extract(DIGITS.repeat(3, -1)), ValueError, "width, 1]"),
        (lambda: Extractor.mnist().extract(DIGITS / 255), ValueError, "must be declared"),
        (lambda: Extractor.mnist().extract(DIGITS[:0]), ValueError, "at least one"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
