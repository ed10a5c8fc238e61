"""Loads networks from PyTorch state dicts in safetensors files, with the authors' weight names."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from numpy.typing import NDArray

from gantrain._base import hub
from gantrain._base.hub import check_weights
from gantrain.networks import _r3gan, _stylegan2

Weights = dict[str, NDArray[Any]]

# Patterns that turn the authors' weight names into those of the Keras layers.
_RENAMES = {
    r"^Model\.": "",
    r"\.Layer\.weight$": ".weight",
    r"NonLinearity(\d)\.Bias$": r"LinearLayer\1.bias",
    r"\.(Basis|const)$": ".grid",
    r"EmbeddingLayer\.weight$": "EmbeddingLayer.embeddings",
    r"\.weight$": ".kernel",
    r"noise_strength$": "noise.scale",
    r"noise_const$": "noise.plane",
}
_FILTERS = "resample_filter", "Resampler.Kernel"  # Constant filters, which are not loaded.
# Unsupported StyleGAN implementations, each recognized by a weight name that only it has.
_OTHER_PORTS = {
    r"input\.input|convs\.1\.conv1\.0\.weight": "rosinality's stylegan2-pytorch",
    r"constant_input\.weight": "BasicSR or MMGeneration",
    r"early_layer\.const": "GenForce",
    r"synthesis\.input\.freqs": "StyleGAN3",
    r"4x4/(Const|Conv)/\w+": "NVIDIA's TensorFlow program",
}
_PICKLES = ".pkl", ".pickle", ".pt", ".pth", ".ckpt"


class Layout(NamedTuple):
    """The function and the arguments that build the network in a file."""

    make: Callable[..., keras.Model]
    image_shape: tuple[int, ...]
    options: dict[str, Any]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the weights' shapes by name, from a graph that never runs or allocates them."""
        with tf.Graph().as_default():
            model = self.make(self.image_shape, **self.options)
        return {_name(weight): tuple(weight.shape) for weight in model.weights}


def from_state_dict(
    path: str | os.PathLike[str], *, size: Sequence[int] | None = None, dtype: str | None = None
) -> keras.Model:
    """Returns the StyleGAN2-ADA or R3GAN generator or discriminator in a safetensors file.

    Its size, depth and classes follow from the names and shapes there. It is called on noise or on
    `[n, height, width, channels]` images, or on `[those, integer labels]` if it is conditional.
    A weight that is missing, extra, of another shape or not finite raises `ValueError`.

    Args:
        path: A state dict with the authors' names. A pickle is refused, since it can run code.
        size: The images' height and width, for a StyleGAN2 discriminator whose smallest feature map
            is not 4x4. Its weights do not say which side is the longer.
        dtype: A Keras policy for the hidden layers, such as `"mixed_float16"`.
    """
    weights, layout = read(path, size)
    model = layout.make(layout.image_shape, **layout.options, dtype=dtype)
    fill(model, weights)
    return model


def read(path: str | os.PathLike[str], size: Any = None) -> tuple[Weights, Layout]:
    """Returns a file's validated weights, with Keras's names and shapes, and its `Layout`."""
    weights = _renamed(arrays := _arrays(Path(path).expanduser()))
    if not (signs := [sign for sign in _KINDS if sign in weights]):
        for pattern, port in _OTHER_PORTS.items():
            if any(re.search(f"({pattern})$", name) for name in arrays):
                raise ValueError(
                    f"{path} has the weight names of {port}. gantrain reads those of NVIDIA's "
                    "stylegan2-ada-pytorch and of R3GAN, so use that program's copy of the network."
                )
        raise ValueError(
            f"{path} is no generator or discriminator of StyleGAN2-ADA or R3GAN. Its names start "
            f"with {', '.join(sorted({name.split('.')[0] for name in weights})[:5]) or 'nothing'}."
        )
    try:
        layout = _KINDS[signs[0]]({name: value.shape for name, value in weights.items()}, size)
        shapes = layout.shapes()
    except (LookupError, ValueError, ZeroDivisionError) as error:
        raise ValueError(f"{path} is incomplete, or has odd shapes: {error!r}") from error
    for name in weights.keys() & shapes.keys():
        # PyTorch has axes of length 1 in other places, as in a depthwise kernel.
        if weights[name].squeeze().shape == tuple(n for n in shapes[name] if n > 1):
            weights[name] = weights[name].reshape(shapes[name])
    check_weights(weights, shapes, f"{path} is not quite a {layout.make.__name__}")
    return weights, layout


def _renamed(arrays: Weights) -> Weights:
    weights = {}
    for name, value in arrays.items():
        if not name.endswith(_FILTERS):
            for old, new in _RENAMES.items():
                name = re.sub(old, new, name)
            axes = {4: (2, 3, 1, 0), 3: (1, 2, 0)}.get(value.ndim)  # None reverses the axes.
            weights[name] = value if name.endswith("plane") else value.transpose(axes)
    return weights


def _arrays(path: Path) -> Weights:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a safetensors file.")
    try:
        return hub.read_weights(path)
    except ValueError as error:
        if path.suffix.lower() not in _PICKLES:
            raise
        raise ValueError(
            f"{path} looks like a pickle, which gantrain does not open, since it can run code. "
            'Convert it to safetensors, as under "Published weights" in the manual.'
        ) from error


def fill(model: keras.Model, weights: Weights) -> list[str]:
    """Assigns the weights whose name and shape match, and returns the names left unassigned."""
    unfilled = []
    for variable in model.weights:
        if (name := _name(variable)) in weights and weights[name].shape == variable.shape:
            variable.assign(weights[name].astype(variable.dtype))
        else:
            unfilled.append(name)
    return unfilled


def _name(weight: keras.Variable) -> str:
    return ".".join(weight.path.split("/")[-2:])


def _count(shapes: Any, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, name)) for name in shapes)


def _stylegan2_generator(shapes: Any, size: Any) -> Layout:
    side = 2 * 2 ** _count(shapes, r".*torgb\.kernel")
    *_, last, colours = shapes[f"synthesis.b{side}.torgb.kernel"]
    classes, embedding = shapes.get("mapping.embed.kernel", (0, 0))
    options = {
        "latent_size": shapes["mapping.fc0.kernel"][0] - embedding,
        "classes": classes,
        "width": shapes["synthesis.b4.grid"][2],
        "channel_base": last * side,
        "style_size": shapes["mapping.w_avg"][0],
        "mapping_layers": _count(shapes, r"mapping\.fc\d+\.kernel"),
        "grid": list(shapes["synthesis.b4.grid"][:2]),
    }
    size = [cells * side // 4 for cells in options["grid"]]
    return Layout(_stylegan2.stylegan2_generator, (*size, colours), options)


def _stylegan2_discriminator(shapes: Any, size: Any) -> Layout:
    side = 4 * 2 ** _count(shapes, r"b\d+\.conv0\.kernel")
    *_, colours, first = shapes[f"b{side}.fromrgb.kernel"]
    inputs, width = shapes["b4.fc.kernel"]
    grid = [4 * pixels // side for pixels in size or (side, side)]
    if not size and inputs != 16 * width:
        raise ValueError(
            f"its last feature map has {inputs // width} cells, so give the images' `size`"
        )
    options = {
        "grid": grid,
        "mapping_layers": _count(shapes, r"mapping\.fc\d+\.kernel"),
        "classes": shapes.get("mapping.embed.kernel", [0])[0],
        "width": width,
        "channel_base": first * side,
        "skips": f"b{side}.skip.kernel" in shapes,
    }
    size = [cells * side // 4 for cells in grid]
    return Layout(_stylegan2.stylegan2_discriminator, (*size, colours), options)


def _r3gan_stages(shapes: Any, is_generator: bool) -> tuple[int, dict[str, Any]]:
    """Returns the image side, and the options that the generator and discriminator share."""
    stages: dict[int, list[Any]] = {}
    for name, shape in shapes.items():
        if found := re.fullmatch(r"MainLayers\.(\d+)\..*LinearLayer2\.kernel", name):
            stages.setdefault(int(found[1]), []).append(shape)
    ordered = [stages[i] for i in range(len(stages))][:: 1 if is_generator else -1]
    classes, embedding = shapes.get("EmbeddingLayer.embeddings", (0, 0))
    return 2 * 2 ** len(stages), {
        "classes": classes,
        **({"embedding_size": embedding} if classes else {}),
        "width": [blocks[0][3] // 2 for blocks in ordered],
        "blocks": [len(blocks) for blocks in ordered],
        "groups": [blocks[0][3] // blocks[0][2] for blocks in ordered],
    }


def _r3gan_generator(shapes: Any, size: Any) -> Layout:
    side, options = _r3gan_stages(shapes, is_generator=True)
    inputs = shapes["MainLayers.0.Layers.0.LinearLayer.kernel"][0]
    options["latent_size"] = inputs - options.get("embedding_size", 0)
    return Layout(
        _r3gan.r3gan_generator, (side, side, shapes["AggregationLayer.kernel"][3]), options
    )


def _r3gan_discriminator(shapes: Any, size: Any) -> Layout:
    side, options = _r3gan_stages(shapes, is_generator=False)
    colours = shapes["ExtractionLayer.kernel"][2]
    return Layout(_r3gan.r3gan_discriminator, (side, side, colours), options)


# The function that infers each network's `Layout`, keyed by a weight name unique to that network.
_KINDS = {
    "synthesis.b4.grid": _stylegan2_generator,
    "b4.fc.kernel": _stylegan2_discriminator,
    "AggregationLayer.kernel": _r3gan_generator,
    "ExtractionLayer.kernel": _r3gan_discriminator,
}
