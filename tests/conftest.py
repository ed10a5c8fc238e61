import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import pytest
import tensorflow as tf

# Two logical devices, for the tests of MirroredStrategy.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all of TensorFlow's modules again.


@pytest.fixture(autouse=True)
def _seeded(tmp_path_factory, monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        graph.seed = 0
        yield graph
