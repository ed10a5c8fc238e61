"""The losses as functions of tensors ("with arguments") rather than of a model tuple.

Each loss that `args_to_gan_model` made is here as it was before. The two below take other
arguments in that form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain import losses
from gantrain._base.graphs import v1
from gantrain._graph.weighting import check_weight
from gantrain.losses._reporting import precise, report

__all__ = [name for name in dir(losses) if name.endswith(("_loss", "_penalty", "_regularizer"))]


def __getattr__(name: str) -> Callable[..., tf.Tensor]:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(losses, name).__wrapped__  # type: ignore[no-any-return]


def __dir__() -> list[str]:
    return __all__


def cycle_consistency_loss(
    data_x: Any,
    reconstructed_data_x: Any,
    data_y: Any,
    reconstructed_data_y: Any,
    scope: str | None = None,
    add_summaries: bool = False,
) -> tf.Tensor:
    """(mean |x - F(G(x))| + mean |y - G(F(y))|) / 2. Zhu et al. 2017, CycleGAN."""
    with v1.name_scope(scope, "cycle_consistency_loss"):
        x_loss, y_loss = (
            v1.losses.absolute_difference(data, reconstruction, loss_collection=None)
            for data, reconstruction in [
                (data_x, reconstructed_data_x),
                (data_y, reconstructed_data_y),
            ]
        )
        loss = (x_loss + y_loss) / 2
    return report("cycle_consistency_loss", loss, add_summaries)


def combine_adversarial_loss(
    main_loss: tf.Tensor,
    adversarial_loss: tf.Tensor,
    weight_factor: Any = None,
    gradient_ratio: Any = None,
    gradient_ratio_epsilon: float = 1e-6,
    variables: Sequence[tf.Variable] | None = None,
    scalar_summaries: bool = True,
    gradient_summaries: bool = True,
    scope: str | None = None,
) -> tf.Tensor:
    """main_loss + c * adversarial_loss, with no gradient through c.

    Give exactly one of `weight_factor`, which is c, and `gradient_ratio`. That sets c so that the
    norm of the main loss's gradient is this many times that of the weighted adversarial one, both
    with respect to `variables` (by default, all trainable ones).
    """
    if (weight_factor is None) == (gradient_ratio is None):
        raise ValueError("Give exactly one of `weight_factor` and `gradient_ratio`.")
    if isinstance(gradient_ratio, int | float) and gradient_ratio <= 0:
        raise ValueError(f"`gradient_ratio` must be above 0, not {gradient_ratio}.")
    with v1.name_scope(scope, "combine_adversarial_loss"):
        parts = {"main_loss": precise(main_loss), "adversarial_loss": precise(adversarial_loss)}
        summaries = {name: tf.reduce_mean(part) for name, part in parts.items()}
        norms = {}
        if gradient_ratio is not None or (gradient_summaries and not tf.executing_eagerly()):
            norms = {f"{name}_gradient": _norm(part, variables) for name, part in parts.items()}
        if gradient_ratio is None:
            weight = check_weight("weight_factor", weight_factor)
        else:
            main_norm, adversarial_norm = norms.values()
            ratio = check_weight("gradient_ratio", gradient_ratio)
            weight = main_norm / (adversarial_norm + gradient_ratio_epsilon) / ratio
        summaries["adversarial_weight"] = weight
        if not tf.executing_eagerly():
            shown = (summaries if scalar_summaries else {}) | (norms if gradient_summaries else {})
            for name, value in shown.items():
                v1.summary.scalar(name, value)
        main, adversarial = parts.values()
        return main + tf.stop_gradient(tf.cast(weight, main.dtype)) * adversarial


def _norm(loss: tf.Tensor, variables: Sequence[tf.Variable] | None) -> tf.Tensor:
    gradients = tf.gradients(loss, list(variables or v1.trainable_variables()))
    present = [precise(gradient) for gradient in gradients if gradient is not None]
    return tf.linalg.global_norm(present) if present else tf.zeros([], loss.dtype)
