"""Losses that have weights and state of their own."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import outside_graphs
from gantrain._graph.counters import seed
from gantrain._graph.loss_calls import run_loss
from gantrain.losses._reporting import precise, report


def owning(
    loss_fn: Callable[..., tf.Tensor], *layers_or_variables: Any
) -> Callable[..., tf.Tensor]:
    """Returns `loss_fn` as a loss that has weights and state of its own.

    The player that minimizes the loss also trains those weights, and its update stores their new
    state: batch statistics, or whatever `loss_fn` assigns. Weights and state are checkpointed,
    copied back to Keras, and averaged over replicas. The layers run in training mode, and their
    regularizers are added to the loss.

    Args:
        loss_fn: A function of the model tuple that returns a scalar.
        *layers_or_variables: Keras layers, models and variables, made once, outside `loss_fn`.
    """
    if not callable(loss_fn) or isinstance(loss_fn, keras.Layer):
        raise TypeError(f"`owning` takes the loss function first, not {loss_fn!r}.")
    for owned in layers_or_variables:
        if not isinstance(owned, keras.Layer | keras.Variable | tf.Variable):
            raise TypeError(f"`owning` takes Keras layers and variables one by one, not {owned!r}.")

    @functools.wraps(loss_fn, updated=())
    def loss(*args: Any, **kwargs: Any) -> tf.Tensor:
        for owned in layers_or_variables:
            if isinstance(owned, tf.Variable) and not (outside_graphs() or owned._in_graph_mode):
                raise TypeError(
                    "An eager tf.Variable cannot enter the graph. Use a keras.Variable."
                )
        return run_loss(functools.partial(loss_fn, *args, **kwargs), owned=layers_or_variables)

    loss.keywords = getattr(loss_fn, "keywords", {})  # type: ignore[attr-defined]
    return loss


def moment_matching(momentum: float = 0.9) -> Callable[[Any], tf.Tensor]:
    """Returns a generator's loss, for a discriminator that gives `[logits, *maps]`.

    The loss moves the mean and the second moments (the Gram matrix) of each feature map
    `[n, ..., channels]` toward those of the real data, which counters mode collapse. A small batch
    estimates them badly, so the loss keeps exponential moving averages (EMAs) of them. Its value is
    the distance between the Gram matrices plus twice that between the means, divided by √channels
    and summed over the feature maps. Its gradient moves the batch's moments in the direction that
    closes the gap between the EMAs. After Santos et al. 2019, GFMN.

    Args:
        momentum: The decay of the generated data's EMA. The real data's EMA is ten times slower.
    """
    check_range("momentum", momentum, 0, 1)
    averages = _Averages(momentum, name="moments")

    def loss(model: Any) -> tf.Tensor:
        sides = model.discriminator_real_outputs, model.discriminator_gen_outputs
        if not isinstance(sides[0], list | tuple) or len(sides[0]) < 2:
            raise TypeError(
                "`moment_matching` needs a discriminator that returns `[logits, *maps]`, as "
                "`networks.projected_discriminator` does with `with_maps=True`."
            )
        moments = [[moment for x in side[1:] for moment in _moments(x)] for side in sides]
        return report("moment_matching", averages(moments))

    return owning(loss, averages)


def _moments(x: tf.Tensor) -> list[tf.Tensor]:
    rows = tf.reshape(x, [-1, x.shape[-1]])
    # Scale before the product, whose sum over rows would otherwise overflow in float16.
    scaled = rows * tf.cast(tf.math.rsqrt(tf.cast(tf.shape(rows)[0], tf.float32)), rows.dtype)
    gram = precise(tf.matmul(scaled, scaled, transpose_a=True))
    return [2 * tf.reduce_mean(precise(rows), 0), gram]


class _Averages(keras.Layer):
    def __init__(self, momentum: float, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.momentum = momentum

    def build(self, shapes: Any) -> None:
        self.steps = self.add_weight((), "zeros", trainable=False, name="steps")
        self.real, self.generated = (
            [
                self.add_weight(shape, "zeros", trainable=False, name=f"{side}_{i}")
                for i, shape in enumerate(shapes[0])
            ]
            for side in ("real", "generated")
        )

    def call(self, moments: Any) -> tf.Tensor:
        self.steps.assign(steps := self.steps + 1)
        slow, fast = (tf.maximum(1 / steps, share * (1 - self.momentum)) for share in (0.1, 1))
        total = 0.0
        for real, generated, real_now, now in zip(self.real, self.generated, *moments, strict=True):
            # The gap excludes the current batch, or each sample would be pushed away from itself.
            gap = generated - real
            real.assign(real + slow * (real_now - real))
            generated.assign(generated + fast * (now - generated))
            change = tf.reduce_sum(tf.math.l2_normalize(gap) * (now - tf.stop_gradient(now)))
            total += (tf.norm(gap) + change) / now.shape[-1] ** 0.5
        return total

    def compute_output_shape(self, shapes: Any) -> Any:
        return ()


def path_length(
    mapping: Callable[..., Any], synthesis: Callable[..., Any], *, rate: float = 0.01
) -> Callable[[Any], tf.Tensor]:
    """Returns StyleGAN2's path length penalty, (‖Jᵀy‖ - its running mean)², on half of the batch.

    J is the Jacobian of `synthesis`, and y is an image of normal noise divided by √pixels. The
    penalty encourages a fixed-size step in style space to change every image equally much. The
    running mean is the loss's own state, as in `owning`.

    Args:
        mapping: From the model's `generator_inputs` to styles, `[n, size]` or `[n, layers, size]`.
            The squared length is averaged over layers.
        synthesis: From those styles to images `[n, height, width, channels]`.
        rate: The weight of each batch in the running mean, which is 1 minus its decay.
    """
    check_range("rate", rate, 0, 1)
    mean = keras.Variable(0.0, trainable=False, dtype="float32", name="mean_path_length")

    def penalty(model: Any) -> tf.Tensor:
        half = tf.nest.map_structure(
            lambda x: x[: (tf.shape(x)[0] + 1) // 2], model.generator_inputs
        )
        styles = mapping(half)
        with tf.GradientTape() as tape:
            tape.watch(styles)
            images = synthesis(styles)
        y = tf.random.stateless_normal(tf.shape(images), seed(), dtype=images.dtype)
        y /= (images.shape[1] * images.shape[2]) ** 0.5
        slopes = tf.cast(tape.gradient(images, styles, output_gradients=y), tf.float32)
        squares = tf.reduce_sum(tf.square(slopes), -1)
        lengths = tf.sqrt(squares if squares.shape.rank == 1 else tf.reduce_mean(squares, 1))
        mean.assign(target := mean + rate * (tf.reduce_mean(lengths) - mean))
        return report("path_length", tf.reduce_mean(tf.square(lengths - tf.stop_gradient(target))))

    return owning(penalty, mean)
