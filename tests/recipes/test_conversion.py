"""Each recipe's export converts to TFLite and to ONNX, and draws the same there."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
from numpy.testing import assert_allclose

import gantrain
from gantrain import recipes
from gantrain.recipes._settings import catalogue
from tests.recipes.test_translation import two_folders

pytestmark = [pytest.mark.slow, pytest.mark.unoptimized]


def export(kind, folder):
    """Returns batches of inputs for the SavedModel of a run at step 1."""
    random, settings = np.random.RandomState(0), {"width": 4, "batch_size": 2, "steps": 1}
    if issubclass(kind, recipes.Translation):
        recipes.train(kind(data=two_folders(folder / "data"), size=32, **settings), folder / "run")
        batches = [[random.uniform(-1, 1, [1, *size, 3])] for size in [(32, 32), (37, 50)]]
    else:
        images = random.randint(0, 256, [40, 16, 16, 3], np.uint8)
        data = gantrain.data.ImageSet(images, np.arange(40) % 2, ("a", "b"), (), None)
        recipe = kind(data=data, conditional=True, keeps_best=False, **settings)
        size = recipes.train(recipe, folder / "run").inputs[0].shape[1]
        batches = [[random.randn(n, size), np.arange(n, dtype="int32") % 2] for n in (1, 3)]
    gantrain.export(folder / "run", folder / "saved")
    return [[x.astype("float32") if x.dtype == float else x for x in batch] for batch in batches]


@pytest.mark.parametrize("name", catalogue())
def test_tflite_and_onnx_draw_what_the_saved_model_draws(name, tmp_path):
    batches, path = export(catalogue()[name], tmp_path), str(tmp_path / "saved")
    saved = tf.saved_model.load(path)
    flat = tf.lite.TFLiteConverter.from_saved_model(path).convert()
    lite = tf.lite.Interpreter(model_content=flat).get_signature_runner()
    graph, inputs, outputs = tf2onnx.tf_loader.from_saved_model(path, None, None)
    onnx, _ = tf2onnx.convert.from_graph_def(graph, input_names=inputs, output_names=outputs)
    session = onnxruntime.InferenceSession(onnx.SerializeToString())
    for batch in batches:
        expected = saved.serve(batch if len(batch) > 1 else batch[0])
        (found,) = lite(**dict(zip(sorted(lite.get_input_details()), batch, strict=True))).values()
        assert_allclose(found, expected, atol=1e-3)
        (found,) = session.run(None, dict(zip(sorted(inputs), batch, strict=True)))
        assert_allclose(found, expected, atol=1e-3)
