"""A frozen ResNet, on weights in timm's layout. He et al. 2016."""

import itertools
import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from gantrain._base import hub
from gantrain._base.checks import check_count
from gantrain._keras.mirrors import mark_pretrained

_ARCHITECTURES = "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"


def backbone(
    name_or_folder: str | os.PathLike[str] = hub.RESNET_18,
    *,
    stages: int = 4,
    dtype: str | None = None,
) -> keras.Model:
    """Returns a frozen, pretrained ResNet, from images to a list of feature maps.

    Images are `[n, height, width, 1 or 3]` in [-1, 1], of any size. The first map is the stem's,
    at half that size. Each stage's follows, at half the size again. The model is never trained.
    Checkpoints hold a digest of its weights instead of a copy, and a resume refuses other ones.

    Args:
        name_or_folder: `"timm/resnet18.a1_in1k"` or `"timm/resnet50.a1_in1k"`, which are
            downloaded once from the Hugging Face hub at a pinned revision; or a folder with the
            config.json and model.safetensors of a plain timm ResNet.
        stages: How many to keep, from 0 to 4.
        dtype: A Keras policy, such as `"mixed_bfloat16"`.
    """
    check_count("stages", stages, minimum=0)
    if stages > 4:
        raise ValueError(f"A ResNet has 4 `stages`, not {stages}.")
    folder = hub.fetch(name_or_folder)
    config = hub.read_config(folder)
    if (found := config.get("architecture")) not in _ARCHITECTURES:
        raise ValueError(
            f"A backbone must be one of timm's {', '.join(_ARCHITECTURES)}, but the config.json of "
            f"{name_or_folder} names {found or 'no architecture'}. Use {hub.RESNET_18!r}."
        )
    try:
        weights = hub.read_weights(folder / "model.safetensors")
        return _resnet(weights, config["pretrained_cfg"], stages, dtype)
    except KeyError as error:
        raise ValueError(f"{name_or_folder} is no timm {found}: it lacks {error}.") from None


def _resnet(weights: dict[str, Any], colours: Any, stages: int, dtype: str | None) -> keras.Model:
    def convolve(x: Any, name: str, norm: str, stride: int = 1, relu: bool = True) -> Any:
        """A convolution, with the batch norm that follows it folded in."""
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
        layer = PretrainedConv(kernel.shape, stride, relu, dtype=dtype, name=name)
        layer.set_weights(
            [kernel, weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]]
        )
        return layer(x)

    def block(x: Any, name: str, stride: int) -> Any:
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        branch = x
        for i in range(1, depth + 1):  # The first 3x3 convolution is the one that strides.
            step = stride if i == depth - 1 else 1
            branch = convolve(branch, f"{name}.conv{i}", f"{name}.bn{i}", step, relu=i < depth)
        if f"{name}.downsample.0.weight" in weights:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride, relu=False)
        return layers.ReLU(dtype=dtype)(layers.Add(dtype=dtype)([x, branch]))

    images = keras.Input([None, None, None], name="images")
    mean, spread = np.array(colours["mean"]), np.array(colours["std"])
    # Scaling each colour by its own number also turns one grey channel into three.
    x = layers.Rescaling((0.5 / spread).tolist(), ((0.5 - mean) / spread).tolist())(images)
    maps = [x := convolve(x, "conv1", "bn1", 2)]
    x = layers.MaxPooling2D(3, 2, dtype=dtype)(layers.ZeroPadding2D(1, dtype=dtype)(x))
    for stage in range(1, stages + 1):
        x = block(x, f"layer{stage}.0", 1 if stage == 1 else 2)
        names = (f"layer{stage}.{index}" for index in itertools.count(1))
        for name in itertools.takewhile(lambda name: f"{name}.conv1.weight" in weights, names):
            x = block(x, name, 1)
        maps.append(x)
    return keras.Model(images, maps, name="backbone", trainable=False)


@keras.saving.register_keras_serializable("gantrain")
class PretrainedConv(keras.Layer):
    """A convolution that never changes. It pads both sides alike, as PyTorch does."""

    def __init__(self, shape: Any, stride: int, relu: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.stride, self.relu = tuple(shape), stride, relu
        self.kernel = self.add_weight(self.shape, "zeros", trainable=False, name="kernel")
        self.bias = self.add_weight(self.shape[-1:], "zeros", trainable=False, name="bias")
        mark_pretrained(self.kernel)
        mark_pretrained(self.bias)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.stride > 1 and (edge := self.shape[0] // 2):
            # With the padding as its argument, a convolution misses oneDNN's backward kernel.
            x = tf.pad(x, [[0, 0], [edge, edge], [edge, edge], [0, 0]])
        padding = "SAME" if self.stride == 1 else "VALID"
        x = tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, self.stride, padding), self.bias)
        return tf.nn.relu(x) if self.relu else x

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], *(side and -(-side // self.stride) for side in shape[1:3]), self.shape[-1]

    def get_config(self) -> dict[str, Any]:
        settings = {"shape": self.shape, "stride": self.stride, "relu": self.relu}
        return {**super().get_config(), **settings}
