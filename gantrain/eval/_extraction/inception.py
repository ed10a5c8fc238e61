"""The Inception graph of 2015-12-05, on which FID is defined, for weights with PyTorch's names."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.files import digest, sha256
from gantrain._base.graphs import eagerly
from gantrain._base.hub import check_weights, download
from gantrain._base.pickles import read_state_dict
from gantrain.eval._features import Array

URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
CHECKSUM = "6726825d"
SIDE = 299
_AT_ONCE = 16  # Images per forward pass. Larger batches use more memory and are no faster.

Network = Callable[[tf.Tensor], dict[str, tf.Tensor]]
Conv = Callable[..., tf.Tensor]


def load_inception(weights: str | os.PathLike[str] | None) -> tuple[Network, str, bool]:
    """Returns the network, a digest of its weights, and whether those are the published weights.

    The network takes images of any size in [-1, 1].
    """
    path = download(URL, CHECKSUM) if weights is None else Path(weights).expanduser()
    arrays, used = read_state_dict(path), []

    def weight(name: str, *shape: int) -> Array:
        found = {name: arrays[name]} if name in arrays else {}
        check_weights(found, {name: shape}, f"{path} is not FID's Inception")
        used.append(arrays[name].astype(np.float32))
        return used[-1]

    # Tracing checks each weight. AutoGraph is off, since it would wrap that check's error.
    traced = tf.function(lambda images: inception(images, weight), autograph=False)
    with tf.init_scope():
        run = traced.get_concrete_function(tf.TensorSpec([None, SIDE, SIDE, 3]))

    def network(images: tf.Tensor) -> dict[str, tf.Tensor]:
        if not len(images):  # oneDNN's convolution gives an empty batch the wrong shape.
            return {name: tf.zeros([0, x.shape[1]]) for name, x in run.structured_outputs.items()}
        parts = (images[i : i + _AT_ONCE] for i in range(0, len(images), _AT_ONCE))
        found = [run(tf.raw_ops.ResizeBilinear(images=part, size=[SIDE, SIDE])) for part in parts]
        return {name: tf.concat([part[name] for part in found], 0) for name in found[0]}

    version = digest(*used)
    used.clear()
    arrays.clear()
    return network, version, weights is None or sha256(path).startswith(CHECKSUM)


def inception(x: tf.Tensor, weight: Callable[..., Array]) -> dict[str, tf.Tensor]:
    """Returns 2,048 features, and 1,008 logits without bias, as the Inception Score requires."""

    def conv(
        x: tf.Tensor, name: str, filters: int, size: Any = 1, stride: int = 1, pad: bool = True
    ) -> tf.Tensor:
        kernel = weight(
            f"{name}.conv.weight", filters, x.shape[3], *np.broadcast_to(size, 2).tolist()
        )
        gamma, beta, mean, variance = (
            weight(f"{name}.bn.{part}", filters)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-3)  # The batch norm is folded in.
        padding = "SAME" if pad and stride == 1 else "VALID"
        x = tf.nn.conv2d(x, _captured(kernel.transpose(2, 3, 1, 0) * scale), stride, padding)
        return tf.nn.relu(tf.nn.bias_add(x, beta - scale * mean))

    def within(block: str) -> Conv:
        return lambda x, name, *args: conv(x, f"Mixed_{block}.branch{name}", *args)

    x = conv(conv(x, "Conv2d_1a_3x3", 32, 3, 2), "Conv2d_2a_3x3", 32, 3, pad=False)
    x = _halved(conv(x, "Conv2d_2b_3x3", 64, 3))
    x = _halved(conv(conv(x, "Conv2d_3b_1x1", 80), "Conv2d_4a_3x3", 192, 3, pad=False))
    for block, pooled in ("5b", 32), ("5c", 64), ("5d", 64):
        x = _at_35(x, within(block), pooled)
    x = _to_17(x, within("6a"))
    for block, inner in ("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192):
        x = _at_17(x, within(block), inner)
    x = _to_8(x, within("7a"))
    x = _at_8(_at_8(x, within("7b"), tf.nn.avg_pool2d), within("7c"), tf.nn.max_pool2d)
    features = tf.reduce_mean(x, [1, 2])
    return {"features": features, "logits": features @ _captured(weight("fc.weight", 1008, 2048).T)}


def _captured(weights: Array) -> tf.Tensor:
    """Returns an eager tensor, since the graph optimizer copies a graph constant many times."""
    with eagerly():
        return tf.constant(weights)


_WIDE, _TALL = (1, 7), (7, 1)


def _chain(x: tf.Tensor, conv: Conv, name: str, *layers: tuple[Any, ...]) -> tf.Tensor:
    for number, layer in enumerate(layers, 1):
        x = conv(x, f"{name}_{number}", *layer)
    return x


def _halved(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "VALID")


def _at_35(x: tf.Tensor, conv: Conv, pooled: int) -> tf.Tensor:
    branches = [
        conv(x, "1x1", 64),
        _chain(x, conv, "5x5", (48, 1), (64, 5)),
        _chain(x, conv, "3x3dbl", (64, 1), (96, 3), (96, 3)),
        conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), "_pool", pooled),
    ]
    return tf.concat(branches, 3)


def _to_17(x: tf.Tensor, conv: Conv) -> tf.Tensor:
    double = _chain(x, conv, "3x3dbl", (64, 1), (96, 3), (96, 3, 2))
    return tf.concat([conv(x, "3x3", 384, 3, 2), double, _halved(x)], 3)


def _at_17(x: tf.Tensor, conv: Conv, n: int) -> tf.Tensor:
    branches = [
        conv(x, "1x1", 192),
        _chain(x, conv, "7x7", (n, 1), (n, _WIDE), (192, _TALL)),
        _chain(x, conv, "7x7dbl", (n, 1), (n, _TALL), (n, _WIDE), (n, _TALL), (192, _WIDE)),
        conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), "_pool", 192),
    ]
    return tf.concat(branches, 3)


def _to_8(x: tf.Tensor, conv: Conv) -> tf.Tensor:
    branches = [
        _chain(x, conv, "3x3", (192, 1), (320, 3, 2)),
        _chain(x, conv, "7x7x3", (192, 1), (192, _WIDE), (192, _TALL), (192, 3, 2)),
        _halved(x),
    ]
    return tf.concat(branches, 3)


def _at_8(x: tf.Tensor, conv: Conv, pool: Callable[..., tf.Tensor]) -> tf.Tensor:
    single, double = conv(x, "3x3_1", 384), _chain(x, conv, "3x3dbl", (448, 1), (384, 3))
    branches = [
        conv(x, "1x1", 320),
        conv(single, "3x3_2a", 384, (1, 3)),
        conv(single, "3x3_2b", 384, (3, 1)),
        conv(double, "3x3dbl_3a", 384, (1, 3)),
        conv(double, "3x3dbl_3b", 384, (3, 1)),
        conv(pool(x, 3, 1, "SAME"), "_pool", 192),
    ]
    return tf.concat(branches, 3)
