"""A train op for any loss: propose a step, check that it is finite, apply it."""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain._base import graphs
from gantrain._base.devices import on_host
from gantrain._base.graphs import attach, attached, per_graph, upstream, v1
from gantrain._graph import optimizers, speedups, updates
from gantrain._graph.counters import Counters
from gantrain._graph.effects import Start, Term
from gantrain._graph.loss_calls import Owned
from gantrain._keras.mirrors import Mirrors, refuse_direct_calls
from gantrain._keras.optimizers import Gradients

GATE_OP = v1.train.Optimizer.GATE_OP
THE_GLOBAL_STEP: Any = object()
_NO_GRADIENT = (
    "TensorFlow cannot differentiate the {} loss: {}... A gradient penalty needs a second "
    "derivative of each layer, and an op whose name ends in Grad has none. Replace that layer, as "
    "by a strided or transposed convolution, or use spectral norm in place of the penalty."
)
# The message of a failed `assertion`. TensorFlow puts each of its parts in brackets.
MESSAGE = re.compile(
    r"(?P<failure>The (?P<player>\w+) [\w ]+ is not finite at global step)\] \[(?P<step>\d+)\] "
    r"\[[^]]*\] \[(?P<first>.*?)\.\]"
)


class Proposal(NamedTuple):
    """All that a step would change, computed but not yet applied."""

    losses: list[tf.Tensor]
    gradients: Gradients
    assignments: list[tf.Operation]
    values: list[tf.Tensor]  # What each assignment writes.
    other_updates: list[tf.Operation]
    terms: list[Term]
    inputs: Mapping[str, tf.Tensor] = {}  # The batch and the noise, by name.


class Player(NamedTuple):
    """A note that describes a train op to hooks. A CycleGAN has two losses, models and ops."""

    role: str  # "generator" or "discriminator", or "total" from `create_train_op`.
    losses: list[tf.Tensor]
    terms: list[Term]
    models: Sequence[Any] = ()
    train_ops: Sequence[tf.Tensor] = ()
    gradients: Sequence[tuple[Any, tf.Variable]] = ()
    optimizer: v1.train.Optimizer = None
    inputs: Mapping[str, tf.Tensor] = {}  # The batch and noise of the latest step, even if failed.


def propose(
    name: str,
    objectives: Sequence[tuple[tf.Tensor, Iterable[Any]]],
    optimizer: v1.train.Optimizer,
    update_ops: Iterable[Any],
    **gradient_options: Any,
) -> Proposal:
    """Computes each loss's gradients for its listed and owned variables, and the state updates."""
    losses = [_scalar(name, loss) for loss, _ in objectives]
    checked = [
        (loss, _trainable(name, [*(group or ()), *owned_variables(loss)]))
        for loss, (_, group) in zip(losses, objectives, strict=True)
    ]
    state = [pair for owned in attached(Owned, losses) for pair in owned.state]
    update_ops = [*update_ops, *updates.assignments(state)]
    refuse_direct_calls(losses, update_ops)
    optimizers.build(optimizer, _trainable(name, [v for _, group in checked for v in group]))
    gradients: Gradients = []
    for loss, variables in checked:
        try:
            with speedups.without_zero_gradients():
                pairs = optimizer.compute_gradients(loss, variables, **gradient_options)
        except LookupError as error:
            raise ValueError(
                _NO_GRADIENT.format(name, " ".join(str(error).split()[:16]))
            ) from error
        if all(gradient is None for gradient, _ in pairs):
            raise ValueError(
                f"The {name} loss depends on none of the variables that it should train "
                f"({', '.join(v.op.name for v in variables[:3])}, ...). Look for swapped losses, "
                "or a `stop_gradient`, rounding or `argmax` on the way."
            )
        gradients += _dense(pairs)
    # Both directions of a CycleGAN may own one variable.
    gradients = [
        (tf.add_n(parts) if len(parts) > 1 else parts[0], variable)
        for variable, parts in updates.grouped(pair[::-1] for pair in gradients)
    ]
    assignments, others = updates.split(update_ops, losses)
    values = [op.inputs[1] for op in assignments]
    return Proposal(losses, gradients, assignments, values, others, attached(Term, losses))


def _dense(pairs: Gradients) -> Gradients:
    """Densifies gradients and drops None. Sparse Adam would square repeated rows before summing."""
    return [(tf.convert_to_tensor(g), variable) for g, variable in pairs if g is not None]


def owned_variables(loss: Any) -> list[tf.Variable]:
    notes = attached(Owned, loss) if tf.is_symbolic_tensor(loss) else []
    return [variable for owned in notes for variable in owned.variables]


def apply(
    name: str,
    proposal: Proposal,
    optimizer: v1.train.Optimizer,
    *,
    global_step: tf.Variable | None = None,
    rivals: Any = (),
    models: Sequence[Any] = (),
    transform_grads_fn: Callable[[Gradients], Gradients] | None = None,
    summarize_gradients: bool = False,
    check_numerics: bool = True,
) -> list[tf.Tensor]:
    """Returns a train op for each loss. Any of them applies all the gradients.

    `rivals` are the losses of other train ops that may run in the same `session.run`. The update
    waits until they have read the variables that it writes.
    """
    losses, gradients, assignments, values, other_updates, terms, inputs = proposal
    if transform_grads_fn is not None:
        gradients = _dense(transform_grads_fn(gradients))
    if summarize_gradients:
        add_gradients_summaries(gradients)

    tensors = [gradient for gradient, _ in gradients]
    needed = upstream(losses, tensors, values, other_updates)
    # No variable changes until everything in the `session.run` has read it.
    written = {v.op for _, v in gradients} | {op.inputs[0].op for op in assignments}
    readers = [op for op in upstream(rivals) if any(t.op in written for t in op.inputs)]
    # A `tf.cond` that reads a variable is only known to be done when its outputs are.
    reads = [tf.identity(t) for op in sorted(readers, key=lambda op: op.name) for t in op.outputs]
    ready = [*losses, *tensors, *values, *reads]
    if check_numerics:
        named = [
            (f"the gradient of {v.op.name}", t)
            for (_, v), t in zip(gradients, tensors, strict=True)
        ]
        named = [] if optimizers.skips_overflow(optimizer) else named
        named += [
            (f"the new value of {op.inputs[0].op.name}", x)
            for op, x in zip(assignments, values, strict=True)
        ]
        inputs, copies = kept(inputs, needed)
        with tf.control_dependencies(copies):
            ready.append(assertion(name, terms, losses, named))

    with tf.control_dependencies(ready + other_updates):
        updated = updates.assign(assignments, values) + per_graph(Counters).advance(needed)
        with tf.control_dependencies(updated):
            applied = _step(optimizer, gradients, global_step, attached(Start, losses))
    with tf.control_dependencies([applied]):
        train_ops = [tf.identity(loss, name="train_op") for loss in losses]
    v1.get_collection_ref(v1.GraphKeys.TRAIN_OP).extend(train_ops)
    player = Player(name, losses, terms, models, train_ops, gradients, optimizer, inputs)
    for train_op in train_ops:
        attach(train_op, player)
    return train_ops


def _step(
    optimizer: v1.train.Optimizer, gradients: Gradients, global_step: Any, starts: list[Start]
) -> Any:
    """Applies the gradients, but skips all-zero ones until the first delayed loss starts.

    Adam would count those steps, and its first real update would be up to 32 times too large.
    """
    if not starts or optimizers.synchronizer(optimizer):
        return optimizer.apply_gradients(gradients, global_step=global_step)
    has_started = graphs.global_step() >= min(start.step for start in starts)
    is_due = tf.reduce_any(
        [has_started, *(tf.reduce_any(tf.not_equal(g, 0)) for g, _ in gradients)]
    )
    applied = tf.cond(is_due, lambda: tf.group(optimizer.apply_gradients(gradients)), tf.no_op)
    with tf.control_dependencies([applied]):
        return applied if global_step is None else global_step.assign_add(1, read_value=False)


def create_train_op(
    total_loss: tf.Tensor,
    optimizer: Any,
    global_step: Any = THE_GLOBAL_STEP,
    update_ops: Iterable[Any] | None = None,
    variables_to_train: Iterable[Any] | None = None,
    transform_grads_fn: Callable[[Gradients], Gradients] | None = None,
    summarize_gradients: bool = False,
    gate_gradients: int = GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    check_numerics: bool = True,
) -> tf.Tensor:
    """Returns a tensor that runs the update ops, applies the gradients and evaluates to the loss.

    Args:
        total_loss: The scalar to minimize.
        optimizer: A Keras 3 optimizer or a `tf.compat.v1.train.Optimizer`.
        global_step: The variable to increment, by default the global step. None for no increment.
        update_ops: By default the `UPDATE_OPS` collection. `[]` for none.
        variables_to_train: Graph or Keras variables. By default all trainable ones.
        transform_grads_fn: Maps a list of `(gradient, variable)` pairs to another.
        summarize_gradients: Whether to add a histogram and a norm for each gradient.
        gate_gradients: As in `tf.compat.v1.train.Optimizer.compute_gradients`.
        aggregation_method: How gradients are summed, as in `tf.gradients`.
        colocate_gradients_with_ops: Whether each gradient op runs on its forward op's device.
        check_numerics: Whether a non-finite loss, gradient or state raises
            `tf.errors.InvalidArgumentError`, before any variable changes.
    """
    graphs.root_graph()
    optimizer = optimizers.as_v1(optimizer)
    variables = v1.trainable_variables() if variables_to_train is None else variables_to_train
    proposal = propose(
        "total",
        [(total_loss, variables)],
        optimizer,
        v1.get_collection(v1.GraphKeys.UPDATE_OPS) if update_ops is None else update_ops,
        gate_gradients=gate_gradients,
        aggregation_method=aggregation_method,
        colocate_gradients_with_ops=colocate_gradients_with_ops,
    )
    (train_op,) = apply(
        "total",
        proposal,
        optimizer,
        global_step=graphs.global_step() if global_step is THE_GLOBAL_STEP else global_step,
        transform_grads_fn=transform_grads_fn,
        summarize_gradients=summarize_gradients,
        check_numerics=check_numerics,
    )
    return train_op


def add_gradients_summaries(grads_and_vars: Gradients) -> list[tf.Tensor]:
    """Adds, and returns, summaries of each gradient's histogram and L2 norm.

    Args:
        grads_and_vars: A list of `(gradient, variable)` pairs. A gradient of None is left out.
    """
    summaries = []
    for gradient, variable in grads_and_vars:
        if gradient is not None:
            values = tf.reshape(tf.cast(getattr(gradient, "values", gradient), tf.float32), [-1])
            finite = tf.boolean_mask(values, tf.math.is_finite(values))  # Histograms refuse NaN.
            with graphs.at_root():
                summaries += [
                    v1.summary.histogram(f"{variable.op.name}_gradient", finite),
                    v1.summary.scalar(f"{variable.op.name}_gradient_norm", tf.norm(values)),
                ]
    return summaries


def _scalar(name: str, loss: Any) -> tf.Tensor:
    if not (loss := tf.convert_to_tensor(loss)).shape.is_compatible_with([]):
        raise ValueError(
            f"The {name} loss must be a scalar, but has shape {loss.shape}. Reduce it, for "
            "example with `tf.reduce_mean`."
        )
    return loss


def _trainable(name: str, variables: Iterable[Any] | None) -> list[tf.Variable]:
    found = {}
    for variable in variables or ():
        if isinstance(variable, keras.Variable):
            if (mirror := per_graph(Mirrors).get(variable)) is None:
                raise ValueError(
                    f"The Keras variable {variable.path!r} is not in the graph. Call its model "
                    "through `gantrain.network(model, scope)` first."
                )
            variable = mirror.variable
        if not variable.trainable:
            raise ValueError(f"{variable.op.name!r} is not trainable. Leave it out, or thaw it.")
        found[id(variable)] = variable
    if not found:
        raise ValueError(
            f"The {name} loss has no variables to train. Thaw a layer, or to hold a player still, "
            "give it 0 steps in `GANTrainSteps`."
        )
    return list(found.values())


def assertion(
    player: str,
    terms: Sequence[Term],
    losses: Sequence[tf.Tensor],
    others: Sequence[tuple[str, tf.Tensor]],
) -> tf.Operation:
    """Returns an op that fails if a loss or one of `others` is not finite. `terms` say where."""
    loss = tf.add_n([tf.cast(loss, tf.float32) for loss in losses])
    # `l2_loss` is one kernel per tensor, and also catches values whose square overflows in Adam.
    checked = [("the loss", loss)] + [
        (name, tf.nn.l2_loss(tf.cast(t, tf.float32))) for name, t in others if t.dtype.is_floating
    ]
    scalars = [term for term in terms if term.value.shape.rank == 0]
    named = [(f"the term {t.name!r}", tf.cast(t.value, tf.float32)) for t in scalars] + checked
    named.append(("the sum of the squared gradients", tf.add_n([value for _, value in checked])))
    values = tf.stack([value for _, value in named])
    step = v1.train.get_global_step()
    # On the host, the check waits for a single copy from the GPU: that of `values`.
    with on_host():
        finite = tf.math.is_finite(values)
        first = tf.gather([f"{name}." for name, _ in named], tf.argmin(finite))

        def check(what: str, condition: tf.Tensor) -> tf.Operation:
            # An `Assert` formats its data only on failure, so a healthy step builds no strings.
            failure = f"The {player} {what} is not finite at global step"
            then = "The step was not applied. The first value that is not finite is"
            data = [failure, 0 if step is None else step, then, first]
            return tf.raw_ops.Assert(condition=condition, data=data)

        with tf.control_dependencies([check("loss", finite[len(scalars)])]):
            return check("gradient or layer state", finite[-1])


def kept(
    inputs: Mapping[str, tf.Tensor], needed: set[tf.Operation]
) -> tuple[dict[str, tf.Tensor], list[tf.Operation]]:
    """Returns tensors that read a step's inputs after it has failed, and the ops that store them.

    Fetching an input again would take an iterator's next batch. Storing it copies no data.
    """
    later, holds = dict(inputs), []
    for name, tensor in inputs.items():
        if tensor.op in needed:
            hold, later[name] = _held(tensor)
            holds.append(hold)
    return later, holds


def _held(tensor: tf.Tensor) -> tuple[tf.Operation, tf.Tensor]:
    """Returns an op that stores the tensor in a variable that is never saved, and a read of it."""
    # Leaving the caller's device scopes keeps the variable off any parameter server.
    with tf.device(None), tf.device(tensor.device):
        # The name is unique, because sessions on one server share variables of the same name.
        options = {"dtype": tensor.dtype, "shape": tensor.shape, "shared_name": uuid.uuid4().hex}
        handle = tf.raw_ops.VarHandleOp(**options, name="held")
        hold = tf.raw_ops.AssignVariableOp(resource=handle, value=tensor)
        return hold, tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype)
