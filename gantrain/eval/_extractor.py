"""Feature extractors: the space in which samples are compared."""

import functools
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gantrain._base.files import digest
from gantrain.eval._extraction import (
    Features,
    PixelRange,
    as_range,
    checked_range,
    extract,
    from_array,
    require_eager,
    unchanged,
)
from gantrain.eval._extraction.dinov2 import load_dinov2
from gantrain.eval._extraction.inception import SIDE, load_inception

_PUBLISHED_NAMES = {
    "frechet_distance": "fid",
    "kernel_distance": "kid",
    "kernel_distance_std": "kid_std",
    "classifier_score": "inception_score",
    "classifier_score_std": "inception_score_std",
}


class Extractor:
    """A network that maps samples to features, with its name and the input that it expects.

    Args:
        network: A callable, a Keras model or the folder of a SavedModel. It gets a batch as a
            float32 tensor and returns features, which are flattened to `[n, width]`, or a dict
            with `"features"` and optionally `"logits"`. It stays available as `.network`.
        name: The prefix of each score's name. By default, the network's name.
        pixel_range: The `(black, white)` that it expects. Images are rounded to 256 levels and
            brought to this range. Without it, values go in as they are.
        image_size: The `(height, width)` to which images are resized: bicubic, antialiased and
            uncropped.
        channels: The channels that it expects. Grey images are repeated to this number.
        version: Identifies the weights in the protocol and the cache. Keras models and SavedModels
            default to a hash of their weights. Other callables are cached only with a version.
    """

    # This extractor's names for metrics, such as `fid` for `frechet_distance`.
    _names: Mapping[str, str] = {}
    _subsets, _splits = 0, 0  # Defaults for `score`'s `subsets` and `splits`; 0 means unset.

    def __init__(
        self,
        network: Callable[..., Any] | str | Path,
        *,
        name: str | None = None,
        pixel_range: PixelRange | None = None,
        image_size: tuple[int, int] | None = None,
        channels: int | None = None,
        version: str | None = None,
    ) -> None:
        if isinstance(network, str | Path):
            folder = Path(network).expanduser().resolve()
            network, saved_version = _load_saved_model(folder)
            name, version = name or folder.name, version or saved_version
        if pixel_range is None and (image_size or channels):
            raise ValueError("`image_size` and `channels` need a `pixel_range`; got none.")
        own_name = getattr(network, "name", None) or getattr(network, "__name__", "")
        self.network = network
        self.name = name or (own_name if own_name.isidentifier() else "custom")
        self.pixel_range = as_range("pixel_range", pixel_range)
        self.image_size = image_size and (image_size[0], image_size[1])
        self.channels = channels
        self._version = version

    @property
    def _resize(self) -> str | None:
        size = self.image_size
        return size and f"{size[0]}x{size[1]} antialiased bicubic"

    @property
    def version(self) -> str | None:
        """The version given, or a digest of the weights as they are now."""
        if self._version is None and isinstance(self.network, keras.Layer):
            return digest(*self.network.get_weights())
        return self._version

    @staticmethod
    def raw(*, pixel_range: PixelRange | None = None) -> "Extractor":
        """Uses the values as features: for tabular and toy data, or pixels with `pixel_range`."""
        return Extractor(unchanged, name="raw", pixel_range=pixel_range)

    @staticmethod
    def mnist() -> "Extractor":
        """The shipped digit classifier: 128 features and 10 logits, for grey images."""
        network, version = load_mnist_classifier()
        return Extractor(
            network,
            name="mnist",
            pixel_range=(-1, 1),
            image_size=(28, 28),
            channels=1,
            version=version,
        )

    @staticmethod
    def dinov2(
        source: str | Path = "facebook/dinov2-small", *, image_size: int = 224
    ) -> "Extractor":
        """DINOv2's class token, for any images: 384 features from the default `source`.

        Oquab et al. 2023.

        Args:
            source: A model on Hugging Face, or a folder with its config.json and
                model.safetensors. The revisions of `facebook/dinov2-small`, `-base` and `-large`
                are pinned. Published distances use the large one.
            image_size: The side to which images are resized, a multiple of 14. Half the side is
                four times as quick, and gives distances on another scale.
        """
        network, version = load_dinov2(source, image_size)
        return Extractor(
            network,
            name="dinov2",
            pixel_range=(0, 1),
            image_size=(image_size, image_size),
            channels=3,
            version=version,
        )

    @staticmethod
    def inception(weights: str | Path | None = None, *, resize: str = "bilinear") -> "Extractor":
        """The Inception network of 2015 that FID is defined on: 2,048 features and 1,008 logits.

        Only with the published file are scores named `fid`, `kid` and `inception_score`.

        Args:
            weights: The state dict that torch-fidelity and pytorch-fid publish, in either of
                PyTorch's formats or as safetensors. By default it is downloaded once (96 MB).
            resize: `"bilinear"` is TensorFlow 1's rule, which most papers use. `"bicubic"` has
                antialiasing, as in clean-fid, and gives other figures.
        """
        if resize not in ("bilinear", "bicubic"):
            raise ValueError(f'`resize` must be "bilinear" or "bicubic"; got {resize!r}.')
        network, version, is_published = load_inception(weights)
        extractor = _Inception(
            lambda levels: network((levels - 128) / 128),
            name="inception",
            pixel_range=(0, 255),
            image_size=(SIDE, SIDE) if resize == "bicubic" else None,
            channels=3,
            version=version,
        )
        extractor._names = _PUBLISHED_NAMES if is_published else {}
        return extractor

    def extract(
        self,
        data: Any,
        *,
        pixel_range: PixelRange | None = None,
        batch_size: int = 64,
        progress: bool = True,
    ) -> Features:
        """Returns the arrays `(features, logits)`: `[n, width]`, and `[n, classes]` or None.

        Args:
            data: An array with a row for each sample, such as images `[n, height, width, c]`.
            pixel_range: The data's `(black, white)`. uint8 images need none.
            batch_size: How many samples go through the network at once.
            progress: Whether work that lasts over a second shows a bar.
        """
        require_eager()
        source = from_array(data, pixel_range, "data")
        checked_range(self, source, batch_size)
        return extract(self, source, batch_size, progress)


class _Inception(Extractor):
    _subsets, _splits = 100, 10

    @property
    def _resize(self) -> str:
        return super()._resize or f"{SIDE}x{SIDE} TensorFlow 1 bilinear"


def as_extractor(extractor: Any) -> Extractor:
    if isinstance(extractor, str) and extractor in ("raw", "mnist", "dinov2", "inception"):
        return _built_in(extractor)
    return extractor if isinstance(extractor, Extractor) else Extractor(extractor)


@functools.cache
def _built_in(name: str) -> Extractor:
    """Returns a built-in extractor. It is cached, since a run scores many times."""
    extractor: Extractor = getattr(Extractor, name)()
    return extractor


def _load_saved_model(folder: Path) -> tuple[Callable[[tf.Tensor], Any], str]:
    if not tf.saved_model.contains_saved_model(str(folder)):
        raise FileNotFoundError(
            f"An extractor given as text must be 'raw', 'mnist', 'dinov2', 'inception' or a "
            f"SavedModel folder; {folder} has no saved_model.pb. Load a .keras file with Keras "
            "and pass the model."
        )
    model = tf.saved_model.load(str(folder))
    files = [folder / "saved_model.pb", *sorted(folder.glob("variables/*"))]
    version = digest(*(np.fromfile(file, np.uint8) for file in files))
    # The signature is looked up on each call, so the closure keeps the model's variables alive.
    return lambda batch: model.signatures.get("serving_default", model)(batch), version


def load_mnist_classifier() -> tuple[Callable[[tf.Tensor], dict[str, tf.Tensor]], str]:
    """Returns the classifier, a function of `[n, 28, 28, 1]` in [-1, 1], and its weights' digest.

    benchmarks/train_mnist_classifier.py trains it. It is applied with plain ops, since building a
    Keras model would draw from Python's random state.
    """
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
