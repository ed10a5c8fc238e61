"""Regularizers for the discriminator."""

import contextlib
import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import outside_graphs, v1
from gantrain._graph.counters import seed
from gantrain._graph.logits import critics_logits
from gantrain._graph.network import discriminate
from gantrain.losses._reporting import Terms, paired, precise, weighted


def _squared_slopes(data: Any, inputs: Any, discriminator_fn: Any, scope: Any) -> tf.Tensor:
    """Returns ‖∇D(x)‖² as `[critics, examples]`, summed over the data's floating-point tensors."""
    # Copy the data, so that the gradient excludes any conditioning computed from the same tensor.
    data = tf.nest.map_structure(lambda x: x if x is None else tf.identity(x), data)
    floats = list(filter(_is_floating, tf.nest.flatten(data)))
    with tf.GradientTape(True) if outside_graphs() else contextlib.nullcontext() as tape:
        if tape:
            tape.watch(floats)
        scores = critics_logits(discriminate(discriminator_fn, scope, data, inputs, penalty=True))
    dtype, slopes = precise(scores[0]).dtype, []  # The same dtype as the adversarial loss.
    for score in scores:  # One critic at a time, since gradients could cancel in a sum.
        gradients = tape.gradient(score, floats) if tape else tf.gradients(score, floats)
        squares = [tf.square(tf.cast(x, dtype)) for x in gradients if x is not None]
        if not squares:
            raise ValueError(
                "The discriminator has no gradient with respect to its data to penalize."
            )
        slopes.append(tf.add_n([tf.reduce_sum(x, tf.range(1, tf.rank(x))) for x in squares]))
    return tf.stack(slopes)


def _over_critics(values: tf.Tensor, weights: Any) -> Terms:
    return [(tf.reduce_mean(values, 0), weights)]


def _is_floating(part: Any) -> bool:
    return part is not None and bool(tf.as_dtype(part.dtype).is_floating)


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

    `epsilon` is added under the norm's square root. With `one_sided`, only gradient norms above
    `target` are penalized. Gulrajani et al. 2017.
    """
    check_range("epsilon", epsilon, 0)
    if not tf.is_tensor(target) and not (isinstance(target, numbers.Real) and float(target) > 0):
        raise ValueError(f"`target` must be above 0, not {target!r}. For 0, use `r1_penalty`.")
    # The generator may return a list where the data is a tuple.
    reals, fakes = (
        [x if x is None else tf.convert_to_tensor(x) for x in tf.nest.flatten(nest)]
        for nest in (real_data, generated_data)
    )
    if any(part is not None and part.shape.rank is None for part in reals + fakes):
        raise ValueError("The gradient penalty needs data of known rank. Use `tf.ensure_shape`.")
    pairs = [pair if pair[0] is None else paired(*pair) for pair in zip(reals, fakes, strict=True)]
    first = next(real for real, _ in pairs if real is not None)
    shares = tf.random.stateless_uniform(tf.shape(first)[:1], seed())

    def mix(real: tf.Tensor, generated: tf.Tensor) -> tf.Tensor:
        if not _is_floating(real):
            return real
        share = tf.reshape(tf.cast(shares, real.dtype), [-1] + [1] * (real.shape.rank - 1))
        return real + share * (tf.cast(generated, real.dtype) - real)

    mixed = tf.nest.pack_sequence_as(real_data, [mix(*pair) for pair in pairs])
    squares = _squared_slopes(mixed, generator_inputs, discriminator_fn, discriminator_scope)
    excess = tf.sqrt(squares + epsilon) / target - 1
    return _over_critics(tf.square(tf.nn.relu(excess) if one_sided else excess), weights)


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
    return _over_critics(slopes, weights)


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
    return _over_critics(_squared_slopes(generated_data, generator_inputs, fn, scope), weights)


@weighted
def dragan_penalty(
    real_data: Any,
    generator_inputs: Any,
    discriminator_fn: Callable[..., Any],
    discriminator_scope: Any,
    weights: Any = 1.0,
    *,
    noise_scale: float = 0.5,
    uniform: bool = False,
) -> Terms:
    """(‖∇D(x + δ)‖ - 1)², near real data. Kodali et al. 2017, DRAGAN.

    δ is normal, with `noise_scale` times the standard deviation of all the batch's values. With
    `uniform`, as in the authors' program, it is that scale times a uniform number in [0, 1) for
    each value, times another for each example.
    """
    check_range("noise_scale", noise_scale, 0)

    def perturb(real: tf.Tensor) -> tf.Tensor:
        if not _is_floating(real):
            return real
        values, shape = precise(real), tf.shape(real)  # The variance could overflow in 16 bits.
        sample = tf.random.stateless_uniform if uniform else tf.random.stateless_normal
        noise = sample(shape, seed(), dtype=values.dtype)
        if uniform:
            noise *= sample(
                tf.concat([shape[:1], tf.ones_like(shape[1:])], 0), seed(), dtype=values.dtype
            )
        deviation = tf.stop_gradient(tf.math.reduce_std(values))
        return tf.cast(values + noise_scale * deviation * noise, real.dtype)

    near = tf.nest.map_structure(perturb, real_data)
    squares = _squared_slopes(near, generator_inputs, discriminator_fn, discriminator_scope)
    return _over_critics(tf.square(tf.sqrt(squares + 1e-10) - 1), weights)


@weighted
def lecam_regularizer(
    discriminator_real_outputs: tf.Tensor,
    discriminator_gen_outputs: tf.Tensor,
    discriminator_scope: Any,
    *,
    decay: float = 0.99,
    one_sided: bool = False,
) -> Terms:
    """(D(x) - a_gen)² + (a_real - D(G(z)))². Tseng et al. 2021, for small data sets.

    The anchors a are exponential moving averages of the logits, which start at 0 and have this
    `decay`. They are part of the discriminator's state. With `one_sided`, as in the authors'
    program, only positive differences are penalized.
    """
    check_range("decay", decay, 0, 1)
    real, generated = discriminator_real_outputs, discriminator_gen_outputs
    now = (
        tf.zeros(2, real.dtype)
        if outside_graphs()
        else _anchors(discriminator_scope, real, generated, decay)
    )
    gaps = real - now[1], now[0] - generated
    return [(tf.square(tf.nn.relu(gap) if one_sided else gap), 1.0) for gap in gaps]


def _anchors(scope: Any, real: tf.Tensor, generated: tf.Tensor, decay: float) -> tf.Tensor:
    with v1.variable_scope(scope, reuse=v1.AUTO_REUSE, use_resource=True):
        anchors = v1.get_variable(
            "lecam_anchors", [2], real.dtype, tf.zeros_initializer(), None, False
        )
    now = anchors.read_value()
    means = tf.stack([tf.reduce_mean(real), tf.reduce_mean(generated)])
    update = anchors.assign(decay * now + (1 - decay) * means, read_value=False)
    v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
    return now
