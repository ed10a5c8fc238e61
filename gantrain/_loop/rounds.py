"""The one training loop."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import in_this_thread, keeping, per_graph, raw_session, v1
from gantrain._graph.failures import Failures
from gantrain._graph.workers import Workers
from gantrain._keras.assignments import noticing_assignments
from gantrain._keras.mirrors import Mirrors, sync
from gantrain._keras.parking import slots_on_host
from gantrain._loop.hook import step_read
from gantrain._loop.post_mortem import explained
from gantrain._loop.run import Run
from gantrain._loop.session import Session, Starter
from gantrain._store.checkpoints import Checkpoints

# A scaffold caches its ops in these collections, where they would miss a later run's variables.
_SCAFFOLD = "init_op", "local_init_op", "ready_op", "ready_for_local_init_op", "summary_op"


def train(starter: Starter, increment: Any, hooks: Sequence[Any]) -> int:
    """Runs `increment` under the hooks, which hold the sub-steps. Returns the last global step."""
    failures = per_graph(Failures)
    failures.clear()
    try:
        return _train(starter, increment, hooks)
    except (RuntimeError, tf.errors.OpError):
        if not failures:
            raise
    raise failures.pop()


def _train(starter: Starter, increment: Any, hooks: Sequence[Any]) -> int:
    graph, run = v1.get_default_graph(), starter.run
    graph.get_collection_ref(Run)[:] = [run]
    with contextlib.ExitStack() as stack:
        stack.enter_context(keeping(*_SCAFFOLD, v1.GraphKeys.SAVERS))
        if starter.folder and run.is_chief:
            stack.enter_context(starter.folder.locked())
        signals = stack.enter_context(_deferred_signals())
        stack.callback(run.close)
        step = run.shared(step_read)

        stack.enter_context(slots_on_host())
        stack.enter_context(noticing_assignments(per_graph(Mirrors)))
        session = Session(starter, hooks)
        for context in (session, _synced(session), explained(starter, session)):
            stack.enter_context(context)
        checkpoints = starter.checkpoints if any(starter.saving[:2]) else None
        _run_rounds(session, increment, step, checkpoints, signals)
        return int(raw_session(session).run(step))


def _run_rounds(
    session: v1.train.MonitoredSession,
    increment: Any,
    step: tf.Tensor,
    checkpoints: Checkpoints | None,
    signals: list[int],
) -> None:
    workers, run = per_graph(Workers), per_graph(Run)
    counted = increment if tf.is_tensor(increment) else [increment, step]
    reached, signalled = raw_session(session).run(step), False
    with contextlib.suppress(tf.errors.OutOfRangeError, StopIteration):  # The data has ended.
        while True:
            due = bool(checkpoints and run.is_chief and checkpoints.due(reached))
            signalled, stop, due = workers.any(session, bool(signals), session.should_stop(), due)
            if signalled or stop:
                break
            if checkpoints and due:
                checkpoints.save(
                    raw_session(session), run.before_checkpoint + run.savers, last=False
                )
            else:
                reached = tf.nest.flatten(session.run(counted, options=in_this_thread()))[-1]
    if checkpoints:
        if signalled:
            run.before_checkpoint.clear()  # There may be no time for an evaluation.
        checkpoints.save(raw_session(session), run.before_checkpoint + run.savers, last=True)


@contextlib.contextmanager
def _synced(session: v1.train.MonitoredSession) -> Iterator[None]:
    try:
        yield
    except BaseException:
        # A session that lost its server has no values to give, and the first error says why.
        with contextlib.suppress(tf.errors.OpError, ConnectionError):
            sync(session)
        raise
    sync(session)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Holds back Ctrl-C and SIGTERM until the block ends. After either, Ctrl-C acts at once.

    A further SIGTERM changes nothing, since a scheduler and a job's script may both send one.
    """
    received: list[int] = []
    previous: dict[int, Any] = {}

    def defer(number: int, _: Any) -> None:
        if not received:
            received.append(number)
        if signal.SIGINT in previous:
            signal.signal(signal.SIGINT, previous[signal.SIGINT])

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, defer)
    try:
        yield received
    finally:
        for caught, handler in previous.items():
            signal.signal(caught, handler)
    for first in received:
        if previous[first] is signal.SIG_DFL:
            raise SystemExit(128 + first)  # Unlike the default action, this runs `finally` blocks.
        signal.raise_signal(first)
