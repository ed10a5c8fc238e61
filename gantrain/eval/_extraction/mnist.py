"""The shipped MNIST classifier, which benchmarks/train_mnist_classifier.py trains.

It is applied with plain ops: building a Keras model would draw from Python's random state.
"""

from collections.abc import Callable
from importlib import resources

import numpy as np
import tensorflow as tf

from gantrain._base.files import digest


def load_mnist_classifier() -> tuple[Callable[[tf.Tensor], dict[str, tf.Tensor]], str]:
    """A function of digits `[n, 28, 28, 1]` in [-1, 1], and a digest of its weights."""
    path = resources.files("gantrain.eval") / "mnist_classifier.npz"
    with path.open("rb") as file, np.load(file) as npz:
        weights = dict(npz)

    def classify(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for name in ("conv1", "conv2"):
            x = tf.nn.conv2d(x, weights[f"{name}.kernel"], 1, "VALID")
            # The bias and the ReLU commute with pooling, and cost a quarter after it.
            x = tf.nn.relu(tf.nn.max_pool2d(x, 2, 2, "VALID") + weights[f"{name}.bias"])
        x = tf.reshape(x, [-1, len(weights["features.kernel"])])
        features = tf.nn.relu(x @ weights["features.kernel"] + weights["features.bias"])
        logits = features @ weights["logits.kernel"] + weights["logits.bias"]
        return {"features": features, "logits": logits}

    return classify, digest(*weights.values())
