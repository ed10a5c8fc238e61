"""Fetches tensors during a round without changing what the round does.

Fetching a tensor along with a train op can stop kernels from fusing, which changes the rounding.
Fetching it in a separate `session.run` would consume any *draw* that it needs: a `tf.data` batch, a
stateful random op's output, or an exchange with a tensor pool. So there are three plans:

1. The tensor needs no draw, as with inputs from `gantrain.data`. It is fetched separately, just
   before a sub-step, and so has the value that the sub-step will see.
2. The tensor needs draws. The variables that it reads are fetched before the sub-step, and the
   draws along with the sub-step. A second session then computes the tensor from those values.
3. The tensor also reads state that cannot be fed. It is fetched along with the sub-step.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.devices import session_config
from gantrain._base.graphs import Fetch, as_op, upstream, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import is_iterator

# TensorFlow marks these ops as stateful, but running them changes nothing.
_READS = {
    "VarHandleOp",
    "ReadVariableOp",
    "ResourceGather",
    "VariableShape",
    "VariableV2",
    "Assert",
}

Deliver = Callable[[tf.Tensor, Any], None]


class _Plan(NamedTuple):
    """What to fetch for a tensor. A tensor in neither list is computed from the fetched values."""

    sub_step: object
    before: list[tf.Tensor]  # Fetched before the sub-step.
    along: list[tf.Tensor]  # Fetched in the same `session.run` as the sub-step.


class _Request(NamedTuple):
    tensor: tf.Tensor
    plan: _Plan
    deliver: Deliver


def _has_effect(op: tf.Operation) -> bool:
    return bool(op._is_stateful and op.type not in _READS)


def uses_data(op: tf.Operation) -> bool:
    """Whether the op takes a batch from an iterator, or exchanges one with a tensor pool."""
    return any(is_iterator(x.op) or x.op.name.startswith(Role.POOL) for x in op.inputs)


def _fetchable_outputs(op: tf.Operation, needed: set[tf.Operation]) -> list[tf.Tensor]:
    """Returns the op's needed outputs. For a cond, which cannot be fetched, their identity ops."""
    sources = [op]
    if not op.graph.is_fetchable(op):
        sources = [x for t in op.outputs for x in t.consumers() if x.type == "Identity"]
    usable = [x for x in sources if x in needed and x.graph.is_fetchable(x)]
    return [t for x in usable for t in x.outputs if t.dtype not in (tf.resource, tf.variant)]


def _unoptimized(training: v1.Session) -> v1.Session:
    """Returns a session like `training` with the graph optimizer off, for computing from feeds.

    The optimizer can turn the use of a fed tensor into a control edge, which a feed does not cut.
    So in the training session, a draw could run a second time although its output is fed.
    """
    config = session_config(training._config)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(training.sess_str, training.graph, config)


class Probes:
    """Fetches the tensors that hooks have requested from the next round."""

    def __init__(self) -> None:
        self._sub_steps: dict[object, set[tf.Operation]] = {}
        self.uses_data = False  # Whether a sub-step has an iterator or a pool.
        self._plans: dict[str, _Plan | None] = {}
        self._draws: dict[tuple[str, frozenset[str]], set[tf.Operation]] = {}
        self._waiting: dict[object, list[_Request]] = {}
        # Cached by session, because training gets a new session after losing a server.
        self._unoptimized = functools.lru_cache(1)(_unoptimized)

    def add_sub_step(self, key: object, ops: set[tf.Operation]) -> None:
        self._sub_steps[key] = ops
        self.uses_data |= any(map(uses_data, filter(_has_effect, ops)))

    def _effects(self, ops: set[tf.Operation]) -> set[tf.Operation]:
        """Returns the draws among `ops` that some sub-step runs too."""
        steps = self._sub_steps.values()
        return {op for op in ops if _has_effect(op) and any(op in step for step in steps)}

    def draws(self, element: Any, fed: frozenset[str] = frozenset()) -> set[tf.Operation]:
        """Returns the draws that fetching `element` would take away from training.

        The result is empty if `element` is or depends on a train op, since those draws are its own.
        """
        if (key := (element.name, fed)) not in self._draws:
            needed = upstream(element, fed=fed)
            train_ops = map(as_op, element.graph.get_collection(v1.GraphKeys.TRAIN_OP))
            self._draws[key] = self._effects(needed) if needed.isdisjoint(train_ops) else set()
        return self._draws[key]

    def request(self, tensors: Iterable[tf.Tensor], deliver: Deliver, must: bool = False) -> None:
        """Makes the next round call `deliver(tensor, value)` for each tensor.

        A tensor is skipped with a warning if no single sub-step has all its draws. With `must`, it
        is instead fetched with the sub-step that has its batches, if any, and draws its own noise.
        """
        for tensor in tensors:
            if tensor.name not in self._plans:
                self._plans[tensor.name] = self._plan(tensor, must)
            if plan := self._plans[tensor.name]:
                self._waiting.setdefault(plan.sub_step, []).append(_Request(tensor, plan, deliver))

    def _plan(self, tensor: tf.Tensor, must: bool) -> _Plan | None:
        needed, steps = upstream(tensor), self._sub_steps
        draws = self._effects(needed)
        with_all_draws = [key for key, ops in steps.items() if draws <= ops]
        if not with_all_draws and must:
            with_data = max(steps, key=lambda key: sum(map(uses_data, draws & steps[key])))
            lacks_data = any(map(uses_data, draws - steps[with_data]))
            return None if lacks_data else _Plan(with_data, [], [tensor])
        if not with_all_draws:
            warn(f"{tensor.name} is not watched: no one train op reads all of its inputs.")
            return None
        closest = min(with_all_draws, key=lambda key: len(needed - steps[key]))
        if not draws:
            return _Plan(closest, [tensor], [])

        reads = [op for op in needed if op.type == "ReadVariableOp" and not op.control_inputs]
        reads = [op for op in reads if op.graph.is_fetchable(op)]
        along = [t for op in draws for t in _fetchable_outputs(op, needed)]
        before = [op.outputs[0] for op in reads]
        rest = upstream(tensor, fed={t.name for t in before + along})
        # State that cannot be fed, such as rows gathered from a variable, must be read in the
        # sub-step.
        if any(op._is_stateful and op.type != "Assert" for op in rest):
            return _Plan(closest, [], [tensor])
        return _Plan(closest, before, along)

    def are_waiting_for(self, key: object) -> bool:
        return key in self._waiting

    def run(self, key: object, session: v1.Session, fetches: Any, step: Fetch) -> Any:
        """Runs a sub-step, and delivers the tensors requested from it. `step` runs `fetches`."""
        requests = self._waiting.pop(key)
        before = {tensor.name: tensor for r in requests for tensor in r.plan.before}
        along = {tensor.name: tensor for r in requests for tensor in r.plan.along}
        try:
            values = session.run(before)
        except tf.errors.InvalidArgumentError:
            step()  # If the cause is a NaN, the train op has the better message.
            raise
        results, drawn = session.run([fetches, along]) if along else (step(), {})
        values |= drawn
        if rest := [request for request in requests if request.tensor.name not in values]:
            feeds = {x.name: values[x.name] for r in rest for x in r.plan.before + r.plan.along}
            values |= self._unoptimized(session).run({r.tensor.name: r.tensor for r in rest}, feeds)
        for request in requests:
            request.deliver(request.tensor, values[request.tensor.name])
        return results
