"""A frozen ResNet, on weights in timm's layout. He et al. 2016."""

import os
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from gantrain._base import hub
from gantrain._base.checks import check_count
from gantrain._base.hub import check_weights
from gantrain._keras.mirrors import mark_pretrained

# For each architecture: the convolutions per block, and the number of blocks in each stage.
_ARCHITECTURES = {
    "resnet18": (2, [2, 2, 2, 2]),
    "resnet34": (2, [3, 4, 6, 3]),
    "resnet50": (3, [3, 4, 6, 3]),
    "resnet101": (3, [3, 4, 23, 3]),
    "resnet152": (3, [3, 8, 36, 3]),
}


class _Conv(NamedTuple):
    name: str
    norm: str  # The name of the batch norm that follows it.
    shape: tuple[int, int, int, int]  # In PyTorch's order: outputs, inputs, height, width.
    stride: int = 1
    relu: bool = True


class _Block(NamedTuple):
    branch: list[_Conv]
    shortcut: list[_Conv]  # Empty, where the block keeps the shape of its input.


_STEM = _Conv("conv1", "bn1", (64, 3, 7, 7), 2)


def backbone(
    name_or_folder: str | os.PathLike[str] = hub.RESNET_18,
    *,
    stages: int = 4,
    stored: bool = False,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a frozen, pretrained ResNet, from images to a list of feature maps.

    Images are `[n, height, width, 1 or 3]` in [-1, 1], of any size. The first feature map is the
    stem's, at half that size. Each stage adds one, at half the size again. The model is never
    trained. Checkpoints hold only a digest of its weights, and a resume refuses different weights.

    Args:
        name_or_folder: `"timm/resnet18.a1_in1k"` or `"timm/resnet50.a1_in1k"`, which are
            downloaded once from the Hugging Face hub at a pinned revision; or a folder with the
            config.json and model.safetensors of a plain timm ResNet.
        stages: How many of the ResNet's stages to keep, from 0 to 4.
        stored: Whether checkpoints hold a full copy of the weights. A generator that contains the
            backbone needs this to be loaded or exported from its run folder alone.
        dtype: A Keras policy, such as `"mixed_bfloat16"`.
    """
    check_count("stages", stages, minimum=0)
    if stages > 4:
        raise ValueError(f"A ResNet has 4 `stages`, not {stages}.")
    folder = hub.fetch(name_or_folder)
    config = hub.read_config(folder)
    if (found := config.get("architecture")) not in list(_ARCHITECTURES):
        raise ValueError(
            f"A backbone must be one of timm's {', '.join(_ARCHITECTURES)}, but the config.json of "
            f"{name_or_folder} names {found or 'no architecture'}. Use {hub.RESNET_18!r}."
        )
    depth, counts = _ARCHITECTURES[found]
    plan = [_stage(stage, depth, count) for stage, count in enumerate(counts[:stages], 1)]
    failure = f"{name_or_folder} is no timm {found}"
    weights = _checked(hub.read_weights(folder / "model.safetensors"), plan, failure)
    try:
        mean, spread = np.array([config["pretrained_cfg"][k] for k in ("mean", "std")], float)
        if mean.shape != (3,) or not (np.isfinite([mean, spread]).all() and spread.min() > 0):
            raise ValueError(mean, spread)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{failure}: its config.json needs the three colours' mean and std, in pretrained_cfg."
        ) from error
    return _resnet(weights, mean, spread, plan, stored, dtype)


def _stage(stage: int, depth: int, count: int) -> list[_Block]:
    width = 32 * 2**stage
    outputs = width if depth == 2 else 4 * width
    inputs, stride = (64, 1) if stage == 1 else (outputs // 2, 2)
    blocks = []
    for index in range(count):
        name = f"layer{stage}.{index}"
        shapes = [(width, inputs, 3, 3), (width, width, 3, 3)]
        if depth == 3:
            shapes = [(width, inputs, 1, 1), (width, width, 3, 3), (outputs, width, 1, 1)]
        branch = [  # The first 3x3 convolution is the one that strides.
            _Conv(f"{name}.conv{i}", f"{name}.bn{i}", x, stride if i == depth - 1 else 1, i < depth)
            for i, x in enumerate(shapes, 1)
        ]
        names = f"{name}.downsample.0", f"{name}.downsample.1"
        shortcut = _Conv(*names, (outputs, inputs, 1, 1), stride, relu=False)
        blocks.append(_Block(branch, [shortcut] if inputs != outputs else []))
        inputs, stride = outputs, 1
    return blocks


def _checked(weights: dict[str, Any], plan: list[list[_Block]], failure: str) -> dict[str, Any]:
    """Validates and returns the weights of the stem and of the stages in `plan`."""
    shapes: dict[str, tuple[int, ...]] = {}
    blocks = [block for stage in plan for block in stage]
    for conv in _STEM, *(conv for block in blocks for conv in block.branch + block.shortcut):
        shapes[f"{conv.name}.weight"] = conv.shape
        for part in "weight", "bias", "running_mean", "running_var":
            shapes[f"{conv.norm}.{part}"] = conv.shape[:1]
    parts = tuple({name.partition(".")[0] + "." for name in shapes})
    used = {k: x for k, x in weights.items() if k.startswith(parts) and "num_batches" not in k}
    check_weights(used, shapes, failure)
    if negative := [k for k, x in used.items() if k.endswith("running_var") and x.min() < 0]:
        raise ValueError(f"{failure}: its {negative[0]} holds a negative variance.")
    return used


def _resnet(
    weights: dict[str, Any],
    mean: Any,
    spread: Any,
    plan: list[list[_Block]],
    stored: bool,
    dtype: str | None,
) -> keras.Model:
    def convolve(x: Any, convs: list[_Conv]) -> Any:
        """Applies the convolutions, each with its batch norm folded into the kernel and bias."""
        for name, norm, _, stride, relu in convs:
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
            kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
            layer = PretrainedConv(kernel.shape, stride, relu, stored, dtype=dtype, name=name)
            layer.set_weights(
                [kernel, weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]]
            )
            x = layer(x)
        return x

    images = keras.Input([None, None, None], name="images")
    # Per-channel scaling also broadcasts a grey image's one channel to three.
    x = layers.Rescaling((0.5 / spread).tolist(), ((0.5 - mean) / spread).tolist())(images)
    maps = [x := convolve(x, [_STEM])]
    x = layers.MaxPooling2D(3, 2, dtype=dtype)(layers.ZeroPadding2D(1, dtype=dtype)(x))
    for stage in plan:
        for block in stage:
            branch = convolve(x, block.branch)
            x = layers.Add(dtype=dtype)([convolve(x, block.shortcut), branch])
            x = layers.ReLU(dtype=dtype)(x)
        maps.append(x)
    return keras.Model(images, maps, name="backbone", trainable=False)


@keras.saving.register_keras_serializable("gantrain")
class PretrainedConv(keras.Layer):
    """A frozen convolution with symmetric padding, as in PyTorch."""

    def __init__(
        self, shape: Any, stride: int, relu: bool, stored: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.stride, self.relu, self.stored = tuple(shape), stride, relu, stored
        self.kernel = self.add_weight(self.shape, "zeros", trainable=False, name="kernel")
        self.bias = self.add_weight(self.shape[-1:], "zeros", trainable=False, name="bias")
        if not stored:
            mark_pretrained(self.kernel)
            mark_pretrained(self.bias)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.stride > 1 and (edge := self.shape[0] // 2):
            # Pad separately: with explicit padding, `conv2d` does not get oneDNN's backward kernel.
            x = tf.pad(x, [[0, 0], [edge, edge], [edge, edge], [0, 0]])
        padding = "SAME" if self.stride == 1 else "VALID"
        x = tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, self.stride, padding), self.bias)
        return tf.nn.relu(x) if self.relu else x

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], *(side and -(-side // self.stride) for side in shape[1:3]), self.shape[-1]

    def get_config(self) -> dict[str, Any]:
        settings = {"shape": self.shape, "stride": self.stride, "relu": self.relu}
        return {**super().get_config(), **settings, "stored": self.stored}
