"""Step four: run the rounds."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from gantrain._checkpoints import Checkpoints, Saving
from gantrain._checks import check_count
from gantrain._folder import RunFolder
from gantrain._graph import as_op, global_step, in_this_thread, per_graph, raw_session, v1
from gantrain._keras.mirrors import sync
from gantrain._run import Run
from gantrain._schedule import HooksFn, get_sequential_train_hooks
from gantrain._session import Starter
from gantrain._summaries import Summaries
from gantrain._train_op import brief_when_not_finite
from gantrain._tuples import GANTrainOps
from gantrain._workers import Workers

_SEQUENTIAL = get_sequential_train_hooks()


def gan_train(
    train_ops: GANTrainOps,
    logdir: str | os.PathLike[str] | None,
    get_hooks_fn: HooksFn = _SEQUENTIAL,
    master: str = "",
    is_chief: bool = True,
    scaffold: v1.train.Scaffold | None = None,
    hooks: Sequence[Any] | None = None,
    chief_only_hooks: Sequence[Any] | None = None,
    save_checkpoint_secs: float | None = 600,
    save_summaries_steps: int | None = 100,
    max_wait_secs: float = 7200,
    config: v1.ConfigProto | None = None,
    *,
    save_checkpoint_steps: int | None = None,
    keep_checkpoints: int | None = 5,
    warm_start_from: str | os.PathLike[str] | None = None,
) -> int:
    """Trains until a hook stops it or the data ends, and returns the last global step.

    It resumes from the newest checkpoint in `logdir`. However it ends, the Keras objects then
    hold the trained values. Ctrl-C and SIGTERM take effect once the round is finished and saved.

    Args:
        train_ops: The result of `gan_train_ops`, or any ops in a `GANTrainOps`.
        logdir: The run folder. None needs the `save_*` arguments to be None too.
        get_hooks_fn: The schedule: a function from `train_ops` to the hooks that run them.
        master: The TensorFlow server to connect to.
        is_chief: Whether this worker initializes, restores and writes.
        scaffold: A `tf.compat.v1.train.Scaffold`.
        hooks: `tf.compat.v1.train.SessionRunHook`s, run once a round.
        chief_only_hooks: The same, on the chief alone.
        save_checkpoint_secs: Seconds between checkpoints. The first and last steps get one too.
        save_summaries_steps: Rounds between TensorBoard summaries.
        max_wait_secs: How long other workers wait for the chief.
        config: The session's `tf.compat.v1.ConfigProto`.
        save_checkpoint_steps: Rounds between checkpoints, as well as those by time.
        keep_checkpoints: How many of the newest stay, or None for all.
        warm_start_from: A run folder whose networks' weights start this run, if `logdir` has no
            checkpoint yet. The step and the optimizers start fresh.
    """
    saves = bool(save_checkpoint_secs or save_checkpoint_steps)
    if logdir is None and (saves or save_summaries_steps):
        raise ValueError(
            "`logdir` is None, so there is nowhere to save. Give a folder, or pass "
            "`save_checkpoint_secs=None, save_summaries_steps=None`."
        )
    check_count("save_checkpoint_steps", save_checkpoint_steps or 0, minimum=0)
    check_count("save_summaries_steps", save_summaries_steps or 0, minimum=0)
    check_count("keep_checkpoints", 1 if keep_checkpoints is None else keep_checkpoints)
    if not hasattr(train_ops, "global_step_inc_op"):
        raise TypeError(f"`train_ops` must be a GANTrainOps, not {type(train_ops).__name__}.")
    folder = RunFolder(logdir) if logdir else None
    warm_start = RunFolder(warm_start_from) if warm_start_from else None
    graph = as_op(train_ops.global_step_inc_op).graph

    with contextlib.ExitStack() as stack:
        stack.enter_context(graph.as_default())
        stack.enter_context(_forgetting_scaffold(graph))
        workers = per_graph(Workers)
        run = Run(folder.path if folder else None, is_chief and workers.is_chief)
        graph.get_collection_ref(Run)[:] = [run]
        if folder and run.is_chief:
            stack.enter_context(folder.locked())
        signals = stack.enter_context(_deferred_signals())
        stack.callback(run.close)

        scaffold = scaffold or v1.train.Scaffold()
        all_hooks = [*(hooks or ()), *((run.is_chief and chief_only_hooks) or ())]
        if folder and run.is_chief and save_summaries_steps:
            all_hooks.append(Summaries(save_summaries_steps, scaffold))
        all_hooks += _schedule(get_hooks_fn, train_ops)
        saving = Saving(save_checkpoint_secs, save_checkpoint_steps, keep_checkpoints)
        wait_seconds = None if is_chief else max_wait_secs
        starter = Starter(folder, warm_start, scaffold, saving, master, config, wait_seconds)
        step = global_step().read_value()

        # A SyncReplicasOptimizer's thread never ends, and by default is awaited for two minutes.
        session = v1.train.MonitoredSession(starter, all_hooks, stop_grace_period_secs=2)
        for context in (session, _synced(session), brief_when_not_finite()):
            stack.enter_context(context)
        checkpoints = starter.checkpoints if saves else None
        _run_rounds(session, train_ops.global_step_inc_op, step, checkpoints, signals)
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
    with contextlib.suppress(tf.errors.OutOfRangeError):  # The data has ended.
        while True:
            due = bool(checkpoints and run.is_chief and checkpoints.due(reached))
            signalled, stop, due = workers.any(session, bool(signals), session.should_stop(), due)
            if signalled or stop:
                break
            if checkpoints and due:
                checkpoints.save(raw_session(session), last=False)
            else:
                reached = tf.nest.flatten(session.run(counted, options=in_this_thread()))[-1]
    if checkpoints:
        if signalled:
            run.before_checkpoint.clear()  # There may be no time for an evaluation.
        checkpoints.save(raw_session(session), last=True)


def _schedule(get_hooks_fn: HooksFn, train_ops: GANTrainOps) -> list[Any]:
    if getattr(get_hooks_fn, "__name__", "").endswith("_train_hooks") and getattr(
        get_hooks_fn, "__module__", ""
    ).startswith("gantrain."):
        raise TypeError(f"`get_hooks_fn` needs the result of `{get_hooks_fn.__name__}()`: call it.")
    return list(get_hooks_fn(train_ops))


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
def _forgetting_scaffold(graph: tf.Graph) -> Iterator[None]:
    """A scaffold caches its ops in the graph, where they would miss a later run's variables."""
    keys = "init_op", "local_init_op", "ready_op", "ready_for_local_init_op", "summary_op", "savers"
    before = {key: graph.get_collection(key) for key in keys}
    try:
        yield
    finally:
        for key, items in before.items():
            graph.get_collection_ref(key)[:] = items


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Holds back the first Ctrl-C or SIGTERM until the block ends. A second one acts at once."""
    received: list[int] = []
    previous: dict[int, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(number: int, _: Any) -> None:
        received.append(number)
        restore()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, defer)
    try:
        yield received
    finally:
        restore()
    for first in received:
        if previous[first] is signal.SIG_DFL:
            raise SystemExit(128 + first)  # Unlike the default action, this runs `finally` blocks.
        signal.raise_signal(first)
