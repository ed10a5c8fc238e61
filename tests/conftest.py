import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Each core has a test process of its own. Separate ops still run in parallel, and so could race.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Pretrained models are downloaded once, although each test has an empty XDG_CACHE_HOME.
os.environ.setdefault("HF_HOME", str(Path(__file__).parents[1] / ".pytest_cache" / "huggingface"))
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import keras
import pytest
import tensorflow as tf
from tensorflow.python.util import tf_stack

from tests.time_limit import pytest_timeout_cancel_timer, pytest_timeout_set_timer  # noqa: F401

# Two logical devices, for the tests of MirroredStrategy.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

# TensorFlow walks Python's stack for each new op, only to quote it in errors. Under pytest that
# stack is deep, and the walks take a tenth of the suite's time.
_ONE_STACK = tf_stack.extract_stack()
tf_stack.extract_stack = lambda stacklevel=1: _ONE_STACK

# Taken before gantrain is imported, so that no earlier test can have changed them.
_CLASSES = keras.Layer, keras.layers.BatchNormalization, tf.Tensor, tf.__internal__.EagerTensor
_PRISTINE = {cls: dict(vars(cls)) for cls in _CLASSES}


def _replaced_methods():
    return [
        f"{cls.__name__}.{name}"
        for cls, methods in _PRISTINE.items()
        for name, method in vars(cls).items()
        if callable(method) and method is not methods.get(name)
    ]


@pytest.fixture(autouse=True)
def replaced_methods():
    """Fails any test that leaves Keras or TensorFlow changed."""
    yield _replaced_methods
    assert not _replaced_methods()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    off = item.get_closest_marker("unoptimized") is not None
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": off})


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all of TensorFlow's modules again.
    gc.set_threshold(50_000)  # Building a graph makes many objects, and frees few.


@pytest.fixture(autouse=True)
def _seeded(tmp_path_factory, monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        graph.seed = 0
        yield graph
