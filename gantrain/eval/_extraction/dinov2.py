"""DINOv2's vision transformer in TensorFlow, on weights in Hugging Face's layout."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base import hub
from gantrain._base.files import digest
from gantrain._base.hub import check_weights
from gantrain.eval._features import Array

# ImageNet's channel statistics, with which the network was trained.
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_dinov2(source: str | Path, side: int) -> tuple[Callable[[tf.Tensor], tf.Tensor], str]:
    """Returns DINOv2, a function of `[n, side, side, 3]` in [0, 1], and a digest of its weights."""
    folder = hub.fetch(source)
    config = hub.read_config(folder)
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        raise ValueError(
            f"`source` must be a DINOv2 model without registers or SwiGLU; {source} is not. "
            "Use facebook/dinov2-small."
        )
    if not isinstance(side, int) or side < 1 or side % config["patch_size"]:
        raise ValueError(
            f"`image_size` must be a multiple of the model's patches, {config['patch_size']} "
            f"pixels, not {side!r}."
        )
    weights = hub.read_weights(folder / "model.safetensors")
    shapes = _shapes(config)
    found = {name: weights[name] for name in shapes.keys() & weights.keys()}
    check_weights(
        found, shapes, f"{folder} does not hold the DINOv2 that its config.json describes"
    )
    version = digest(*(weights[name] for name in sorted(weights)))
    return _Transformer(weights, config, side), version


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each weight that `_Transformer` uses."""
    width, patch = config["hidden_size"], config["patch_size"]
    hidden, tokens = int(width * config["mlp_ratio"]), 1 + (config["image_size"] // patch) ** 2
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, tokens, width),
    }
    kernels: dict[str, tuple[int, ...]] = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
        "layernorm": (width,),
    }
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        for number in 1, 2:
            shapes[f"{layer}.layer_scale{number}.lambda1"] = (width,)
            kernels[f"{layer}.norm{number}"] = (width,)
        for part in "attention.query", "attention.key", "attention.value", "output.dense":
            kernels[f"{layer}.attention.{part}"] = width, width
        kernels |= {f"{layer}.mlp.fc1": (hidden, width), f"{layer}.mlp.fc2": (width, hidden)}
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


class _Transformer:
    """Maps images to the class token after the last layer norm."""

    def __init__(self, weights: dict[str, Array], config: dict[str, Any], side: int) -> None:
        self._config = config
        self._weights = weights
        self._positions = _resize_positions(
            weights["embeddings.position_embeddings"][0], side // config["patch_size"]
        )

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        x = self._embed((images - _MEAN) / _STD)
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            attended = self._attend(self._norm(x, f"{layer}.norm1"), f"{layer}.attention")
            x += attended * self._weights[f"{layer}.layer_scale1.lambda1"]
            hidden = tf.nn.gelu(self._dense(self._norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
            mixed = self._dense(hidden, f"{layer}.mlp.fc2")
            x += mixed * self._weights[f"{layer}.layer_scale2.lambda1"]
        return self._norm(x[:, 0], "layernorm")

    def _embed(self, images: tf.Tensor) -> tf.Tensor:
        name = "embeddings.patch_embeddings.projection"
        kernel = self._weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        patches = tf.nn.conv2d(images, kernel, self._config["patch_size"], "VALID")
        patches = tf.reshape(patches, [-1, *self._positions[1:].shape])
        token = tf.tile(self._weights["embeddings.cls_token"], [tf.shape(images)[0], 1, 1])
        return tf.concat([token, patches + self._weights[f"{name}.bias"]], 1) + self._positions

    def _attend(self, x: tf.Tensor, name: str) -> tf.Tensor:
        _, tokens, width = x.shape
        heads = self._config["num_attention_heads"]
        query, key, value = (
            tf.reshape(
                self._dense(x, f"{name}.attention.{role}"), [-1, tokens, heads, width // heads]
            )
            for role in ("query", "key", "value")
        )
        attention = tf.nn.softmax(tf.einsum("nqhd,nkhd->nhqk", query / (width / heads) ** 0.5, key))
        mixed = tf.reshape(tf.einsum("nhqk,nkhd->nqhd", attention, value), [-1, tokens, width])
        return self._dense(mixed, f"{name}.output.dense")

    def _dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        product = tf.einsum("nti,oi->nto", x, self._weights[f"{name}.weight"])
        return product + self._weights[f"{name}.bias"]

    def _norm(self, x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        x = (x - mean) * tf.math.rsqrt(variance + self._config["layer_norm_eps"])
        return x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _resize_positions(positions: Array, side: int) -> Array:
    """Resizes the patches' position embeddings to `side` by `side`, and keeps the class token's."""
    old = round((len(positions) - 1) ** 0.5)
    # PyTorch's bicubic weights: Keys's kernel with a = -0.75, where TensorFlow has -0.5.
    centres = (np.arange(side)[:, np.newaxis] + 0.5) * old / side - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    resize = np.einsum("it,itj->ij", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)])
    grid = positions[1:].reshape(old, old, -1)
    grid = np.einsum("ia,jb,abc->ijc", resize, resize, grid, optimize=True)
    return np.vstack([positions[:1], grid.reshape(side * side, -1)], dtype=np.float32)
