"""The losses as functions of tensors ("with arguments") rather than of a model tuple.

Each loss that `args_to_gan_model` wraps is available here unwrapped. `cycle_consistency_loss` and
`combine_adversarial_loss` are defined here, since their tensor forms take different arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from gantrain import losses
from gantrain._base.graphs import v1
from gantrain._graph.loss_calls import check_weight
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
    """(mean |x - F(G(x))| + mean |y - G(F(y))|) / 2. Zhu et al. 2017, CycleGAN.

    Args:
        data_x: x: a batch of one domain.
        reconstructed_data_x: F(G(x)), of the same shape.
        data_y: y: a batch of the other domain.
        reconstructed_data_y: G(F(y)), of the same shape.
        scope: The name scope of the loss's ops.
        add_summaries: Whether to add a summary of the loss.
    """
    with v1.name_scope(scope, "cycle_consistency_loss"):
        x_loss, y_loss = (
            v1.losses.absolute_difference(data, reconstruction)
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

    A `weight_factor` or `gradient_ratio` of 0 leaves the main loss alone. Losses that share only
    their first dimension are averaged for each example.

    Args:
        main_loss: A scalar, or a loss for each example.
        adversarial_loss: A scalar, or a loss for each example.
        weight_factor: c itself. Give exactly one of this and `gradient_ratio`.
        gradient_ratio: Sets c so that the norm of the other loss's gradient is this many times that
            of the weighted adversarial one.
        gradient_ratio_epsilon: Added to the adversarial gradient's norm, before dividing by it.
        variables: What the gradients are taken with respect to. By default, all trainable ones.
        scalar_summaries: Whether to add summaries of both losses and of c.
        gradient_summaries: Whether to add summaries of both gradients' norms.
        scope: The name scope of the loss's ops.
    """
    if (weight_factor is None) == (gradient_ratio is None):
        raise ValueError("Give exactly one of `weight_factor` and `gradient_ratio`.")
    name = "weight_factor" if gradient_ratio is None else "gradient_ratio"
    given = check_weight(name, weight_factor if gradient_ratio is None else gradient_ratio)
    if not tf.is_tensor(gradient_ratio_epsilon):
        check_weight("gradient_ratio_epsilon", gradient_ratio_epsilon)
    is_off = not tf.is_tensor(given) and given == 0
    follows_gradients = gradient_ratio is not None and not is_off
    if follows_gradients and tf.executing_eagerly():
        raise RuntimeError(
            "`gradient_ratio` needs the gradients of losses that are already computed, which only "
            "a graph has. Outside one, give a `weight_factor`."
        )
    with v1.name_scope(scope, "combine_adversarial_loss"):
        main, adversarial = _aligned(precise(main_loss), precise(adversarial_loss))
        parts = {"main_loss": main, "adversarial_loss": tf.cast(adversarial, main.dtype)}
        summaries = {name: tf.reduce_mean(part) for name, part in parts.items()}
        norms = {}
        if follows_gradients or (gradient_summaries and not tf.executing_eagerly()):
            norms = {f"{name}_gradient": _norm(part, variables) for name, part in parts.items()}
        weight = tf.cast(tf.convert_to_tensor(given, dtype_hint=main.dtype), main.dtype)
        if follows_gradients:
            main_norm, adversarial_norm = (tf.cast(norm, main.dtype) for norm in norms.values())
            balance = main_norm / (adversarial_norm + gradient_ratio_epsilon)
            weight = tf.math.divide_no_nan(balance, weight)
        summaries["adversarial_weight"] = tf.reduce_mean(weight)
        if not tf.executing_eagerly():
            shown = (summaries if scalar_summaries else {}) | (norms if gradient_summaries else {})
            for name, value in shown.items():
                v1.summary.scalar(name, value)
        return main if is_off else main + tf.stop_gradient(weight) * parts["adversarial_loss"]


def _aligned(*pair: tf.Tensor) -> Sequence[tf.Tensor]:
    """Averages each loss per example if their shapes differ: [n] + [n, 1] would give [n, n]."""
    first, second = (loss.shape for loss in pair)
    batched = first.rank and second.rank and first[:1].is_compatible_with(second[:1])
    if not batched or first.is_compatible_with(second):
        return pair
    return [tf.reduce_mean(loss, list(range(1, loss.shape.rank))) for loss in pair]


def _norm(loss: tf.Tensor, variables: Sequence[tf.Variable] | None) -> tf.Tensor:
    variables = v1.trainable_variables() if variables is None else variables
    gradients = tf.gradients(loss, [variables] if tf.is_tensor(variables) else list(variables))
    present = [precise(gradient) for gradient in gradients if gradient is not None]
    return tf.linalg.global_norm(present) if present else tf.zeros([], loss.dtype)
