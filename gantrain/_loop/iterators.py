"""Restores the positions of `tf.data` iterators when a run resumes.

Saving an iterator's own state would put its shuffle buffer, with training examples, in the
checkpoint. So the train ops count the elements that they take, and a resume skips that many.
"""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from gantrain._base.files import digest
from gantrain._base.graphs import at_root, per_graph, v1
from gantrain._graph.counters import Counters
from gantrain._graph.repeatability import reshuffle
from gantrain._loop.hook import Memory, RoundHook, Watch
from gantrain._store.folder import log

PASSES = "passes"  # The name of the `Memory` that counts finished passes (epochs) over the data.


@dataclasses.dataclass
class _Iterator:
    taken: tf.Variable  # How many elements training has taken in this epoch.
    first: Memory  # A hash of the epoch's first element, or 0.
    watch: Watch  # Fetches that first element.
    element: list[tf.Tensor]
    initializers: list[tf.Operation]  # A one-shot iterator has none.
    skipped: int = 0
    # Whether the data or its order has changed, so that the skipped elements may be unseen ones.
    is_new: bool = False
    stop_at: int | None = None


class IteratorPositions(RoundHook):
    """Restores iterator positions. It follows the user's hooks, which may initialize iterators."""

    def build(self) -> None:
        self._iterators = []
        for handle, draw, taken in per_graph(Counters).iterators():
            spec = {name: handle.get_attr(name) for name in ("output_types", "output_shapes")}
            with at_root("skip"), tf.device(handle.device):
                element = tf.raw_ops.IteratorGetNext(iterator=handle.outputs[0], **spec)
            users = handle.outputs[0].consumers()
            self._iterators.append(
                _Iterator(
                    taken,
                    Memory(f"first/{taken.op.name}", np.int64(0)),
                    Watch(self.run, _watchable(draw)),
                    element,
                    [op for op in users if op.type == "MakeIterator"],
                )
            )

        if self._iterators:
            self._counters, self._passes = per_graph(Counters), Memory(PASSES, np.int64(0))
            reshuffle([op for x in self._iterators for op in x.initializers], self._passes.value)

    def on_start(self) -> None:
        if self._iterators:
            self._counters.passes = int(self._passes.get(self.session))
        for iterator in self._iterators:
            iterator.skipped = self.session.run(iterator.taken)
            if iterator.skipped:
                with contextlib.suppress(tf.errors.OutOfRangeError):
                    self._skip(iterator)
            else:
                iterator.watch.ask()

    def _skip(self, iterator: _Iterator) -> None:
        log.warning(
            "Reading past the %d batches of tf.data that the run has had.", iterator.skipped
        )
        take = self.session.make_callable(iterator.element[0].op)
        if known := iterator.first.get(self.session):
            first = _digest(self.session.run(iterator.element))
            iterator.is_new = first != known
            iterator.first.set(self.session, first)
        for _ in range(iterator.skipped - bool(known)):
            take()

    def on_round(self) -> None:
        for iterator in self._iterators:
            if element := iterator.watch.take():
                iterator.first.set(self.session, _digest(element))
            if iterator.stop_at and self.session.run(iterator.taken) >= iterator.stop_at:
                self.session.run(iterator.taken.initializer)
                self._end_pass()
                self.stop()

    def _end_pass(self) -> None:
        self._counters.passes += 1
        self._passes.set(self.session, self._counters.passes)

    def at_end_of_data(self, has_trained: bool) -> bool:
        """Makes exhausted iterators start a new epoch. Returns whether this run continues with it.

        The run continues if the resume left too little data for one round, or to train on elements
        that the resume skipped although they were new.
        """
        ended = [iterator for iterator in self._iterators if _has_ended(iterator, self.session)]
        self.session.run([iterator.taken.initializer for iterator in ended])
        again = [x for x in ended if x.skipped and (x.is_new or not has_trained)]
        if ended and not (again and has_trained):
            self._end_pass()
        if not again:
            return False
        if any(len(iterator.initializers) != 1 for iterator in ended):
            if has_trained:
                return False
            raise ValueError(
                "The run resumes at the end of its data, and this iterator cannot start again. "
                "Use `dataset.repeat()`, or take the batches from `gantrain.data.from_dataset`."
            )
        for iterator in ended:
            self.session.run(iterator.initializers)
            iterator.stop_at = iterator.skipped if has_trained else None
            iterator.skipped = 0
            iterator.watch.ask()
        return True


def _watchable(draw: tf.Operation) -> list[tf.Tensor]:
    """Returns the element that an op draws, or [] if it is optional or has variant tensors."""
    is_plain = draw.type == "IteratorGetNext" and all(x.dtype != tf.variant for x in draw.outputs)
    return list(draw.outputs) if is_plain else []


def _digest(element: list[Any]) -> np.int64:
    # Strings come as object arrays, whose raw bytes are memory addresses.
    parts = [x.tolist() if x.dtype == object else x for x in map(np.asarray, element)]
    return np.int64(int(digest(*parts)[:15], 16))


def _has_ended(iterator: _Iterator, session: v1.Session) -> bool:
    try:
        session.run(iterator.element[0].op)
    except tf.errors.OutOfRangeError:
        return True
    return False
