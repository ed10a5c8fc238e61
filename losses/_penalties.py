"""Regularizers for the discriminator."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_count
from gantrain._base.graphs import per_graph, v1
from gantrain._graph.counters import Counters, seed
from gantrain._graph.network import discriminate
from gantrain.losses._reporting import Terms, precise, report, weighted


def _squared_slopes(data: Any, inputs: Any, discriminator_fn: Any, scope: Any) -> tf.Tensor:
    """‖∇D(x)‖² for each example x, over all the floating-point parts of the data."""
    # A copy, so that no gradient arrives through conditioning that was made from the same data.
    data = tf.nest.map_structure(tf.identity, data)
    outputs = discriminate(discriminator_fn, scope, data, inputs, penalty=True)
    source_logits = outputs[0] if isinstance(outputs, tuple | list) else outputs
    gradients = tf.gradients(source_logits, _floats(data))
    squares = [tf.square(precise(gradient)) for gradient in gradients if gradient is not None]
    if not squares:
        raise ValueError("The discriminator has no gradient with respect to its data to penalize.")
    return tf.add_n([tf.reduce_sum(square, tf.range(1, tf.rank(square))) for square in squares])


def _floats(data: Any) -> list[tf.Tensor]:
    return [part for part in tf.nest.flatten(data) if part.dtype.is_floating]


@weighted
def wasserstein_gradient_penalty(
    real_data: Any,
    generated_data: Any,
    generator_inputs: Any,
    discriminator_fn: Callable[..., Any],
    discriminator_scope: Any,
    epsilon: float = 1e-10,
    target: float = 1.0,
    one_sided: bool = False,
    weights: Any = 1.0,
) -> Terms:
    """(‖∇D‖ / target - 1)², at a uniform mix of each real example and a generated one.

    `epsilon` is added under the norm's square root. With `one_sided`, only slopes above the
    target count. Gulrajani et al. 2017, "Improved Training of Wasserstein GANs".
    """
    pair = tf.nest.map_structure(tf.convert_to_tensor, (real_data, generated_data))
    if any(part.shape.rank is None for part in tf.nest.flatten(pair)):
        raise ValueError("The gradient penalty needs data of known rank. Use `tf.ensure_shape`.")
    shares = tf.random.stateless_uniform(tf.shape(tf.nest.flatten(pair)[0])[:1], seed())

    def mix(real: tf.Tensor, generated: tf.Tensor) -> tf.Tensor:
        if not real.dtype.is_floating:
            return real
        share = tf.reshape(tf.cast(shares, real.dtype), [-1] + [1] * (real.shape.rank - 1))
        return real + share * (tf.cast(generated, real.dtype) - real)

    mixed = tf.nest.map_structure(mix, *pair)
    squares = _squared_slopes(mixed, generator_inputs, discriminator_fn, discriminator_scope)
    excess = tf.sqrt(squares + epsilon) / target - 1
    return [(tf.square(tf.nn.relu(excess) if one_sided else excess), weights)]


@weighted
def r1_penalty(
    real_data: Any,
    generator_inputs: Any,
    discriminator_fn: Callable[..., Any],
    discriminator_scope: Any,
    weights: Any = 1.0,
) -> Terms:
    """‖∇D(x)‖² at real data. Multiply it by gamma / 2. Mescheder et al. 2018."""
    slopes = _squared_slopes(real_data, generator_inputs, discriminator_fn, discriminator_scope)
    return [(slopes, weights)]


@weighted
def r2_penalty(
    generated_data: Any,
    generator_inputs: Any,
    discriminator_fn: Callable[..., Any],
    discriminator_scope: Any,
    weights: Any = 1.0,
) -> Terms:
    """‖∇D(G(z))‖² at generated data. Multiply it by gamma / 2. Mescheder et al. 2018."""
    fn, scope = discriminator_fn, discriminator_scope
    return [(_squared_slopes(generated_data, generator_inputs, fn, scope), weights)]


@weighted
def dragan_penalty(
    real_data: Any,
    generator_inputs: Any,
    discriminator_fn: Callable[..., Any],
    discriminator_scope: Any,
    weights: Any = 1.0,
    *,
    noise_scale: float = 0.5,
) -> Terms:
    """(‖∇D(x + δ)‖ - 1)², near real data. Kodali et al. 2017, DRAGAN.

    δ is normal, with `noise_scale` times the standard deviation of all the batch's values.
    """

    def perturb(real: tf.Tensor) -> tf.Tensor:
        if not real.dtype.is_floating:
            return real
        noise = tf.random.stateless_normal(tf.shape(real), seed(), dtype=real.dtype)
        return real + noise_scale * tf.stop_gradient(tf.math.reduce_std(real)) * noise

    near = tf.nest.map_structure(perturb, real_data)
    squares = _squared_slopes(near, generator_inputs, discriminator_fn, discriminator_scope)
    return [(tf.square(tf.sqrt(squares + 1e-10) - 1), weights)]


@weighted
def lecam_regularizer(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    discriminator_scope: Any,
    *,
    decay: float = 0.99,
) -> Terms:
    """(D(x) - a_gen)² + (D(G(z)) - a_real)². Tseng et al. 2021, for small data sets.

    The anchors a are moving averages of the logits, from 0. They are the discriminator's state.
    """
    real, generated = discriminator_real_outputs, discriminator_gen_outputs
    with v1.variable_scope(discriminator_scope, reuse=v1.AUTO_REUSE, use_resource=True):
        anchors = v1.get_variable(
            "lecam_anchors", [2], real.dtype, tf.zeros_initializer(), None, False
        )
    now = anchors.read_value()
    means = tf.stack([tf.reduce_mean(real), tf.reduce_mean(generated)])
    update = anchors.assign(decay * now + (1 - decay) * means, read_value=False)
    v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
    return [(tf.square(real - now[1]), 1.0), (tf.square(generated - now[0]), 1.0)]


def lazy(penalty_fn: Callable[[Any], tf.Tensor], every: int) -> Callable[[Any], tf.Tensor]:
    """Returns a penalty that is `every * penalty_fn(model)` on one update in `every`, else 0.

    It counts the updates of the player whose loss holds it, starts with the first, and skips the
    work on the others. Karras et al. 2020, StyleGAN2.
    """
    check_count("every", every)

    def lazy_penalty(model: Any) -> tf.Tensor:
        def penalty() -> tf.Tensor:
            before = len(v1.get_collection(v1.GraphKeys.UPDATE_OPS))
            value = tf.cast(penalty_fn(model), tf.float32)
            if len(v1.get_collection(v1.GraphKeys.UPDATE_OPS)) > before:
                raise ValueError("A penalty that has update ops cannot be lazy. Add it directly.")
            return value

        due = tf.equal(per_graph(Counters).new("lazy") % every, 0)
        value = tf.cond(due, penalty, lambda: 0.0)
        name = getattr(penalty_fn, "__name__", "").strip("<>")
        return every * report(
            f"lazy_{name}" if name not in ("", "lambda") else "lazy_penalty", value
        )

    return lazy_penalty
