"""Fetches tensors during a round without changing what the round does.

Fetching a tensor along with a train op can stop kernels from fusing, which changes the rounding.
And a run of its own would use up any *draw* that it needs: a batch of a `tf.data` iterator, the
output of a stateful random op, or an exchange with a pool. So each tensor gets one of three plans:

1. It needs no draw, as with inputs from `gantrain.data`. It is fetched in a run of its own just
   before a sub-step, and so has the value that the sub-step will see.
2. It needs draws. The variables that it reads are fetched before the sub-step, and the draws along
   with it. A second session then computes the tensor, with those values fed.
3. It also reads state that cannot be fed. It is fetched along with the sub-step.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.checks import warn
from gantrain._base.devices import session_config
from gantrain._base.graphs import as_op, upstream, v1
from gantrain._base.roles import Role
from gantrain._graph.counters import is_iterator

# TensorFlow calls these stateful, but running them changes nothing.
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
    """What to fetch for a tensor. If it is in neither list, it is computed from them."""

    sub_step: object
    before: list[tf.Tensor]  # Fetched before the sub-step.
    along: list[tf.Tensor]  # Fetched with it.


class _Request(NamedTuple):
    tensor: tf.Tensor
    plan: _Plan
    deliver: Deliver


def _has_effect(op: tf.Operation) -> bool:
    return bool(op._is_stateful and op.type not in _READS)


def uses_data(op: tf.Operation) -> bool:
    """Whether running it takes a batch from an iterator, or exchanges one with a pool."""
    return any(is_iterator(x.op) or x.op.name.startswith(Role.POOL) for x in op.inputs)


def _fetchable_outputs(op: tf.Operation, needed: set[tf.Operation]) -> list[tf.Tensor]:
    """A branch, as in a pool, cannot be fetched. The copies of its outputs that follow it can."""
    sources = [op]
    if not op.graph.is_fetchable(op):
        sources = [x for t in op.outputs for x in t.consumers() if x.type == "Identity"]
    usable = [x for x in sources if x in needed and x.graph.is_fetchable(x)]
    return [t for x in usable for t in x.outputs if t.dtype not in (tf.resource, tf.variant)]


def _unoptimized(training: v1.Session) -> v1.Session:
    """A session on the same devices, in which nothing behind a fed tensor runs.

    The graph optimizer can turn the use of a fed tensor into a control edge. A feed does not cut
    that, so in training's own session the draw could run again.
    """
    config = session_config(training._config)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(training.sess_str, training.graph, config)


class Probes:
    """The tensors that hooks have asked the coming round for."""

    def __init__(self) -> None:
        self._sub_steps: dict[object, set[tf.Operation]] = {}
        self.uses_data = False  # Whether a sub-step has an iterator or a pool.
        self._plans: dict[str, _Plan | None] = {}
        self._draws: dict[tuple[str, frozenset[str]], set[tf.Operation]] = {}
        self._waiting: dict[object, list[_Request]] = {}
        # Training gets a new session when it has lost a server.
        self._unoptimized = functools.lru_cache(1)(_unoptimized)

    def add_sub_step(self, key: object, ops: set[tf.Operation]) -> None:
        self._sub_steps[key] = ops
        self.uses_data |= any(map(uses_data, filter(_has_effect, ops)))

    def _effects(self, ops: set[tf.Operation]) -> set[tf.Operation]:
        """The draws of training among `ops`."""
        steps = self._sub_steps.values()
        return {op for op in ops if _has_effect(op) and any(op in step for step in steps)}

    def draws(self, element: Any, fed: frozenset[str] = frozenset()) -> set[tf.Operation]:
        """The iterators, random ops and pools of training that a fetch would move on.

        A train op is entitled to them, and so has none.
        """
        if (key := (element.name, fed)) not in self._draws:
            needed = upstream(element, fed=fed)
            train_ops = map(as_op, element.graph.get_collection(v1.GraphKeys.TRAIN_OP))
            self._draws[key] = self._effects(needed) if needed.isdisjoint(train_ops) else set()
        return self._draws[key]

    def request(self, tensors: Iterable[tf.Tensor], deliver: Deliver, must: bool = False) -> None:
        """Has the coming round call `deliver(tensor, value)` for each tensor.

        If no one sub-step has all of a tensor's draws, it is left out, unless it `must` come. It is
        then fetched with the sub-step that has its batches, and draws its own noise.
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
            warn(f"{tensor.name} is not watched: no sub-step draws all the inputs that it needs.")
            return None
        closest = min(with_all_draws, key=lambda key: len(needed - steps[key]))
        if not draws:
            return _Plan(closest, [tensor], [])

        reads = [op for op in needed if op.type == "ReadVariableOp" and not op.control_inputs]
        reads = [op for op in reads if op.graph.is_fetchable(op)]
        along = [t for op in draws for t in _fetchable_outputs(op, needed)]
        before = [op.outputs[0] for op in reads]
        rest = upstream(tensor, fed={t.name for t in before + along})
        # State that cannot be fed, such as rows gathered from a variable, has to be seen as the
        # sub-step runs.
        if any(op._is_stateful and op.type != "Assert" for op in rest):
            return _Plan(closest, [], [tensor])
        return _Plan(closest, before, along)

    def are_waiting_for(self, key: object) -> bool:
        return key in self._waiting

    def run(self, key: object, session: v1.Session, fetches: Any) -> Any:
        """Runs a sub-step's `fetches`, and delivers what was waiting for it."""
        requests = self._waiting.pop(key)
        before = {tensor.name: tensor for r in requests for tensor in r.plan.before}
        along = {tensor.name: tensor for r in requests for tensor in r.plan.along}
        try:
            values = session.run(before)
        except tf.errors.InvalidArgumentError:
            session.run(fetches)  # If the cause is a NaN, the train op has the better message.
            raise
        results, drawn = session.run([fetches, along])
        values |= drawn
        if rest := [request for request in requests if request.tensor.name not in values]:
            feeds = {x.name: values[x.name] for r in rest for x in r.plan.before + r.plan.along}
            values |= self._unoptimized(session).run({r.tensor.name: r.tensor for r in rest}, feeds)
        for request in requests:
            request.deliver(request.tensor, values[request.tensor.name])
        return results
