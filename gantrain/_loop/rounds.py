"""The training loop, which every way of training in gantrain goes through."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import (
    Failures,
    in_this_thread,
    per_graph,
    raw_session,
    restoring_collections,
    v1,
)
from gantrain._graph.network import Networks
from gantrain._graph.workers import Workers
from gantrain._keras.assignments import Structure
from gantrain._keras.mirrors import sync
from gantrain._loop.iterators import IteratorPositions
from gantrain._loop.run import Run
from gantrain._loop.session import Session, Starter, explaining_failures
from gantrain._store.checkpoints import Checkpoints

# A scaffold caches its ops in these collections, where they would miss a later run's variables.
_SCAFFOLD = "init_op", "local_init_op", "ready_op", "ready_for_local_init_op", "summary_op"


def train(starter: Starter, increment: Any, hooks: Sequence[Any]) -> int:
    """Runs `increment` each round; the hooks run the sub-steps. Returns the last global step."""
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
        stack.enter_context(restoring_collections(*_SCAFFOLD, v1.GraphKeys.SAVERS))
        if starter.folder and run.is_chief:
            stack.enter_context(starter.folder.locked())
        signals = stack.enter_context(_deferred_signals())
        stack.callback(run.close)

        calls = [call for network in per_graph(Networks) for call in network.calls]
        structure = Structure(layer for call in calls for layer, _, _ in call.layers)
        iterators = IteratorPositions()
        session = Session(starter, [*hooks, iterators])
        for context in (session, _synced(session), explaining_failures(starter, session)):
            stack.enter_context(context)
        checkpoints = starter.checkpoints if any(starter.saving[:2]) else None
        first = run.step(raw_session(session))
        while not _run_rounds(session, increment, checkpoints, signals, structure):
            if not iterators.at_end_of_data(has_trained=run.step(raw_session(session)) > first):
                break
        if checkpoints:
            checkpoints.save(raw_session(session), run.hooks, last=True)
        last = run.step(raw_session(session))
        if change := structure.change():
            raise ValueError(
                f"A hook has {change}. That is fixed in the graph, so the run has stopped after "
                f"step {last}. To go on with the change, build a new graph and resume."
            )
        return last


def _run_rounds(
    session: v1.train.MonitoredSession,
    increment: Any,
    checkpoints: Checkpoints | None,
    signals: list[int],
    structure: Structure,
) -> bool:
    """Returns True when the run is stopped, and False when its data ends."""
    workers, run = per_graph(Workers), per_graph(Run)
    counted = increment if tf.is_tensor(increment) else [increment, run.step_read]
    reached = run.step(raw_session(session))
    with contextlib.suppress(tf.errors.OutOfRangeError, StopIteration):
        while True:
            due = bool(checkpoints and run.is_chief and checkpoints.due(reached))
            stop = session.should_stop() or bool(structure.change())
            run.interrupted, stop, due = workers.any(session, bool(signals), stop, due)
            if run.interrupted or stop:
                return True
            if checkpoints and due:
                checkpoints.save(raw_session(session), run.hooks, last=False)
            else:
                reached = tf.nest.flatten(session.run(counted, options=in_this_thread()))[-1]
    return False


@contextlib.contextmanager
def _synced(session: v1.train.MonitoredSession) -> Iterator[None]:
    try:
        yield
    except BaseException:
        # After losing a server, `sync` fails too. The original error is the one to raise.
        with contextlib.suppress(tf.errors.OpError, ConnectionError):
            sync(session)
        raise
    sync(session)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Defers Ctrl-C and SIGTERM until the block ends. After either, a Ctrl-C acts at once.

    A second SIGTERM is ignored, since a job scheduler and the job's script may both send one.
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
