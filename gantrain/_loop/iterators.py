"""Brings the `tf.data` iterators of a resumed run to where the run had left them.

An iterator's own state would put its shuffle buffer, and so training examples, in the checkpoint.
So the train ops count the elements that they take, and a resumed run reads past as many.
"""

import contextlib
from typing import Any, NamedTuple

import tensorflow as tf

from gantrain._base.graphs import at_root, per_graph, v1
from gantrain._graph.counters import Counters
from gantrain._store.folder import log


class _Iterator(NamedTuple):
    taken: tf.Variable
    take: tf.Operation
    initializers: list[tf.Operation]  # A one-shot iterator has none.


class IteratorPositions(v1.train.SessionRunHook):
    """It comes last among the hooks, since another may initialize an iterator."""

    def begin(self) -> None:
        self._iterators = []
        for draw, taken in per_graph(Counters).iterators():
            (handle,) = draw.inputs
            spec = {name: draw.get_attr(name) for name in ("output_types", "output_shapes")}
            with at_root("skip"), tf.device(draw.device):
                take = tf.raw_ops.IteratorGetNext(iterator=handle, **spec)[0].op
            initializers = [op for op in handle.consumers() if op.type == "MakeIterator"]
            self._iterators.append(_Iterator(taken, take, initializers))

    def after_create_session(self, session: v1.Session, coord: Any) -> None:
        self._has_skipped = False
        for iterator in self._iterators:
            if count := session.run(iterator.taken):
                log.warning("Reading past the %d batches of tf.data that the run has had.", count)
                self._has_skipped, take = True, session.make_callable(iterator.take)
                with contextlib.suppress(tf.errors.OutOfRangeError):
                    for _ in range(count):
                        take()

    def at_end_of_data(self, session: v1.Session, has_trained: bool) -> bool:
        """Has the next run start a new pass. Returns whether this one goes on with it instead.

        It does if the earlier runs had left no whole round of the data.
        """
        ended = [iterator for iterator in self._iterators if _has_ended(iterator, session)]
        session.run([iterator.taken.initializer for iterator in ended])
        if has_trained or not (ended and self._has_skipped):
            return False
        if any(len(iterator.initializers) != 1 for iterator in ended):
            raise ValueError(
                "The run resumes at the end of its data, and this iterator cannot start again. "
                "Use `dataset.repeat()`, or take the batches from `gantrain.data.from_dataset`."
            )
        session.run([iterator.initializers for iterator in ended])
        self._has_skipped = False
        return True


def _has_ended(iterator: _Iterator, session: v1.Session) -> bool:
    try:
        session.run(iterator.take)
    except tf.errors.OutOfRangeError:
        return True
    return False
