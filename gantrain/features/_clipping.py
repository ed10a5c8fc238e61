"""Optimizers that limit weights after each update."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from gantrain._base.checks import check_range
from gantrain._base.graphs import per_graph, v1
from gantrain._graph.optimizers import as_v1
from gantrain._keras.mirrors import Mirrors
from gantrain._keras.optimizers import Gradients
from gantrain._tuples import directions
from gantrain.features._checks import check_axis

Axes = Sequence[int]


class VariableClippingOptimizer(v1.train.Optimizer):
    """Wraps an optimizer, and clips variables to an L2 norm of `max_norm` after each update.

    In Keras, a layer's `kernel_constraint=keras.constraints.MaxNorm(...)` does the same.

    Args:
        opt: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        vars_to_clip_dims: For each variable to clip, the axes that the norm is taken over. With
            no axes, each value is clamped. It is a dict, or a list of `(variable, axes)` pairs,
            which suits Keras variables since they cannot be keys.
        max_norm: The largest norm that a variable keeps.
        use_locking: Passed to the assignments.
        colocate_clip_ops_with_vars: Whether to clip on each variable's own device.
        name: The name scope of the ops.
    """

    def __init__(
        self,
        opt: Any,
        vars_to_clip_dims: Mapping[Any, Axes] | Iterable[tuple[Any, Axes]],
        max_norm: Any,
        use_locking: bool = False,
        colocate_clip_ops_with_vars: bool = False,
        name: str = "VariableClipping",
    ) -> None:
        super().__init__(use_locking, name)
        check_range("max_norm", max_norm, 0)
        self._opt = as_v1(opt, "opt")
        self._max_norm, self._colocate = max_norm, colocate_clip_ops_with_vars
        given = vars_to_clip_dims
        pairs = given.items() if isinstance(given, Mapping) else given
        self._clipped = [
            (v, [check_axis("vars_to_clip_dims", axis, v) for axis in tf.get_static_value(axes)])
            for v, axes in pairs
        ]

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._opt.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self, grads_and_vars: Gradients, global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        pairs = list(grads_and_vars)
        axes = {id(_in_graph(variable)): dims for variable, dims in self._clipped}
        with v1.name_scope(name, self.get_name()):
            update = self._opt.apply_gradients(pairs, global_step=global_step)
            with tf.control_dependencies([update]):
                updated = [v for gradient, v in pairs if gradient is not None and id(v) in axes]
                return tf.group(update, *(self._clip(v, axes[id(v)]) for v in updated))

    def _clip(self, variable: tf.Variable, axes: Axes) -> Any:
        with tf.device(variable.device if self._colocate else ""):
            value = variable.read_value()
            limit = tf.cast(self._max_norm, value.dtype)
            if len(axes):
                norm = tf.sqrt(tf.reduce_sum(tf.square(value), list(axes), keepdims=True))
                value = tf.where(norm > limit, value * (limit / norm), value)
            else:
                value = tf.clip_by_value(value, -limit, limit)
            return variable.assign(value, use_locking=self._use_locking, read_value=False)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._opt.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._opt.get_slot_names()

    def variables(self) -> Any:
        return self._opt.variables()


def _in_graph(variable: Any) -> tf.Variable:
    if not isinstance(variable, keras.Variable):
        return variable
    if (mirror := per_graph(Mirrors).get(variable)) is None:
        raise ValueError(
            f"Cannot clip {variable.path!r}, since no network in this graph uses it. Pass the "
            "variables of the model that is being trained."
        )
    return mirror.variable


def clip_variables(
    optimizer: Any, variables: Iterable[Any], weight_clip: Any
) -> VariableClippingOptimizer:
    """Returns an optimizer that clamps weights after it updates them. Arjovsky et al. 2017.

    Args:
        optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        variables: The Keras or graph variables to clamp.
        weight_clip: The largest absolute value that a weight keeps.
    """
    check_range("weight_clip", weight_clip, 0)
    return VariableClippingOptimizer(
        as_v1(optimizer),
        [(variable, []) for variable in variables],
        weight_clip,
        use_locking=True,
        colocate_clip_ops_with_vars=True,
    )


def clip_discriminator_weights(
    optimizer: Any, model: Any, weight_clip: Any
) -> VariableClippingOptimizer:
    """`clip_variables` for the model's discriminator, or for both of a CycleGAN's.

    Args:
        optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        model: A model tuple of any family.
        weight_clip: The largest absolute value that a weight keeps.
    """
    variables = [v for side in directions(model) for v in side.discriminator_variables]
    return clip_variables(optimizer, variables, weight_clip)
