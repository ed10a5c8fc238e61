"""Fetches tensors during a round without changing what the round does.

A tensor that is a pure function of the variables, as all from `gantrain.data` are, is fetched in a
run of its own just before a sub-step. It has the value that the sub-step will see, and the
sub-step's own run, with its fused kernels and so its rounding, stays as it is. A tensor that
would draw from training's iterators or random ops rides along with a sub-step that draws anyway.
"""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from gantrain._checks import warn
from gantrain._graph import upstream, v1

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


class Watchers:
    def __init__(self) -> None:
        self._sub_steps: dict[object, set[tf.Operation]] = {}
        self._places: dict[str, tuple[object, bool] | None] = {}
        self._waiting: dict[object, list[tuple[tf.Tensor, bool, Deliver]]] = {}

    def add_sub_step(self, key: object, ops: set[tf.Operation]) -> None:
        self._sub_steps[key] = ops

    def request(self, tensors: Iterable[tf.Tensor], deliver: Deliver) -> None:
        """Has the coming round call `deliver(tensor, value)` for each tensor."""
        for tensor in tensors:
            if tensor.name not in self._places:
                self._places[tensor.name] = self._place(tensor)
            if place := self._places[tensor.name]:
                self._waiting.setdefault(place[0], []).append((tensor, place[1], deliver))

    def _place(self, tensor: tf.Tensor) -> tuple[object, bool] | None:
        """The sub-step that is closest to computing the tensor, and whether it must ride along."""
        needed = upstream(tensor)
        draws = {
            op
            for op in needed
            if op._is_stateful
            and op.type not in _READS
            and any(op in ops for ops in self._sub_steps.values())
        }
        harmless = [key for key, ops in self._sub_steps.items() if draws <= ops]
        if not harmless:
            warn(f"{tensor.name} is not watched: no sub-step draws all the inputs that it needs.")
            return None
        return min(harmless, key=lambda key: len(needed - self._sub_steps[key])), bool(draws)

    def wait_for(self, key: object) -> bool:
        return key in self._waiting

    def run(self, key: object, session: v1.Session, fetches: Any) -> Any:
        """Runs a sub-step's `fetches`, and delivers what was waiting for it."""
        waiting = self._waiting.pop(key)
        riding = {tensor.name: tensor for tensor, rides, _ in waiting if rides}
        try:
            values = session.run({tensor.name: tensor for tensor, rides, _ in waiting if not rides})
        except tf.errors.InvalidArgumentError:
            session.run(fetches)  # If the cause is a NaN, the train op has the better message.
            raise
        results, more = session.run([fetches, riding])
        values |= more
        for tensor, _, deliver in waiting:
            deliver(tensor, values[tensor.name])
        return results
