"""TF-GAN's Inception metrics (Inception Score, FID and KID), on the published weights.

Images are floats `[n, height, width, 3]` in [-1, 1], of any size. TensorFlow 1's bilinear resize
brings them to 299 pixels. Each function wraps its `classifier` counterpart with this network.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import eagerly
from gantrain.eval import _classes, _frechet, _kernel, _streaming
from gantrain.eval import _features as batching
from gantrain.eval._extraction import inception
from gantrain.eval._features import require

INCEPTION_TFHUB = "tfgan/eval/inception/1"
INCEPTION_OUTPUT, INCEPTION_FINAL_POOL = "logits", "pool_3"
INCEPTION_DEFAULT_IMAGE_SIZE = inception.SIDE
_WIDTHS = {INCEPTION_OUTPUT: 1008, INCEPTION_FINAL_POOL: 2048}


@functools.cache
def _network() -> inception.Network:
    with eagerly():
        return inception.load_inception(None)[0]


def _outputs(images: Any) -> dict[str, tf.Tensor]:
    images, network = tf.convert_to_tensor(images), _network()
    if not images.dtype.is_floating or not images.shape.is_compatible_with([None, None, None, 3]):
        raise ValueError(
            "Inception takes floats [n, height, width, 3] in [-1, 1]; got "
            f"{images.dtype.name} {images.shape}. Scale them as (pixels - 128) / 128."
        )
    images = require(
        images,
        ~(tf.reduce_max(images) > 16),  # Far more than an unbounded generator overshoots.
        "Inception takes images in [-1, 1]; got values over 16. Scale these as "
        "(pixels - 128) / 128.",
    )

    def run(images: tf.Tensor) -> list[tf.Tensor]:
        found = network(images)
        return [found["logits"], found["features"]]

    # `py_function` keeps the weights out of the graph, which would copy them for each use.
    found = tf.py_function(run, [tf.cast(images, tf.float32)], [tf.float32] * 2)
    rows = images.shape[0] if images.shape.rank else None
    pairs = zip(_WIDTHS.items(), found, strict=True)
    return {name: tf.ensure_shape(x, [rows, width]) for (name, width), x in pairs}


def classifier_fn_from_tfhub(
    tfhub_module: str, output_fields: str | Sequence[str] | None, return_tensor: bool = False
) -> Callable[[Any], Any]:
    """Returns Inception as a function from images to a dict of `[n, width]` tensors.

    Args:
        tfhub_module: `INCEPTION_TFHUB`. For any other network, write the function yourself.
        output_fields: `"logits"`, `"pool_3"`, a list of them, or None for both.
        return_tensor: Whether to return the one field's tensor, and no dict.
    """
    if not str(tfhub_module).endswith(INCEPTION_TFHUB):
        raise ValueError(
            f"`tfhub_module` must be `INCEPTION_TFHUB`; got {tfhub_module!r}. Load any other "
            "network yourself, and pass a function that calls it as `classifier_fn`."
        )
    fields = [output_fields] if isinstance(output_fields, str) else list(output_fields or _WIDTHS)
    if not set(fields) <= set(_WIDTHS) or (return_tensor and len(fields) > 1):
        raise ValueError(
            f"`output_fields` must be among {list(_WIDTHS)}, and only one with `return_tensor`; "
            f"got {output_fields!r}."
        )

    def classifier_fn(images: Any) -> Any:
        found = _outputs(images)
        return found[fields[0]] if return_tensor else {name: found[name] for name in fields}

    return classifier_fn


def _on_inception(function: Callable[..., Any], field: str | None, what: str) -> Callable[..., Any]:
    classifier_fn = classifier_fn_from_tfhub(INCEPTION_TFHUB, field, return_tensor=bool(field))
    bound = functools.partial(function, classifier_fn=classifier_fn)
    bound.__module__ = __name__
    arguments = "".join((inspect.getdoc(function) or "").partition("\n\nArgs:")[1:])
    bound.__doc__ = (
        f"{what} of images `[n, height, width, 3]` in [-1, 1].\n\n"
        f"It is `{function.__name__}`, with Inception as `classifier_fn`.{arguments}"
    )
    return bound


run_inception = _on_inception(batching.run_classifier_fn, None, "Inception's outputs")
sample_and_run_inception = _on_inception(
    batching.sample_and_run_classifier_fn, None, "Inception's outputs"
)
inception_score = _on_inception(_classes.classifier_score, INCEPTION_OUTPUT, "The Inception Score")
inception_score_streaming = _on_inception(
    _streaming.classifier_score_streaming, INCEPTION_OUTPUT, "The Inception Score"
)
frechet_inception_distance = _on_inception(
    _frechet.frechet_classifier_distance, INCEPTION_FINAL_POOL, "FID"
)
frechet_inception_distance_streaming = _on_inception(
    _streaming.frechet_classifier_distance_streaming, INCEPTION_FINAL_POOL, "FID"
)
kernel_inception_distance = _on_inception(
    _kernel.kernel_classifier_distance, INCEPTION_FINAL_POOL, "KID"
)
kernel_inception_distance_and_std = _on_inception(
    _kernel.kernel_classifier_distance_and_std, INCEPTION_FINAL_POOL, "KID and its error"
)
