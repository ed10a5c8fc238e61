"""Step four: `gan_train` checks its arguments, adds the default hooks, and starts the loop."""

import os
from collections.abc import Sequence
from typing import Any

from gantrain._base.checks import check_count, check_range
from gantrain._base.devices import gpu_count
from gantrain._base.graphs import as_op, per_graph, v1
from gantrain._graph import speedups
from gantrain._graph.workers import Workers
from gantrain._loop import rounds
from gantrain._loop.fetches import WithoutDraws
from gantrain._loop.hook import RoundHook
from gantrain._loop.run import Run
from gantrain._loop.schedule import HooksFn, RunTrainOpsHook, get_sequential_train_hooks
from gantrain._loop.session import Starter, default_scaffold
from gantrain._steps.model import refuse_arrays
from gantrain._steps.players import check_trained, players_of
from gantrain._store.checkpoints import Saving
from gantrain._store.folder import RunFolder
from gantrain._tuples import GANTrainOps
from gantrain.debug._summaries import Summaries
from gantrain.hooks._average import OptimizerAverage
from gantrain.hooks._callbacks import AssignedRates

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
    rewrite_convolutions: bool | None = None,
) -> int:
    """Trains until a hook stops it or the data ends, and returns the last global step.

    It resumes from the newest checkpoint in `logdir`. However it ends, the Keras objects then
    hold the trained values. Ctrl-C and SIGTERM take effect once the round is finished and saved.

    Args:
        train_ops: The result of `gan_train_ops`, or any ops in a `GANTrainOps`.
        logdir: The run folder, or its `s3://` or `gs://` URL. None needs the `save_*` arguments
            to be None too.
        get_hooks_fn: The schedule: a function from `train_ops` to the hooks that run them.
        master: The TensorFlow server to connect to.
        is_chief: Whether this worker initializes, restores and writes.
        scaffold: A `tf.compat.v1.train.Scaffold`.
        hooks: `tf.compat.v1.train.SessionRunHook`s, run once a round.
        chief_only_hooks: Hooks that run on the chief alone.
        save_checkpoint_secs: Seconds between checkpoints. The first and last steps get one too.
        save_summaries_steps: Rounds between TensorBoard summaries.
        max_wait_secs: How long other workers wait for the chief.
        config: A `tf.compat.v1.ConfigProto`, whose fields override what `tf.config` has set.
        save_checkpoint_steps: Rounds between checkpoints, as well as those by time.
        keep_checkpoints: How many of the newest checkpoints to keep, or None for all. Checkpoints
            that an earlier call saved with a larger `keep_checkpoints` are kept too.
        warm_start_from: A run folder whose networks' weights start this run, if `logdir` has no
            checkpoint yet. The step and the optimizers start fresh.
        rewrite_convolutions: Whether a CPU computes its slowest transposed convolutions, and
            gradients of convolutions, as plain convolutions. That changes only the rounding. None
            means True.
    """
    check_range("save_checkpoint_secs", save_checkpoint_secs or 0, 0)
    saves = bool(save_checkpoint_secs or save_checkpoint_steps)
    if not logdir and (saves or save_summaries_steps):
        raise ValueError(
            f"`logdir` is {logdir!r}, so there is nowhere to save. Give a folder, or pass "
            "`save_checkpoint_secs=None, save_summaries_steps=None`."
        )
    check_count("save_checkpoint_steps", save_checkpoint_steps or 0, minimum=0)
    check_count("save_summaries_steps", save_summaries_steps or 0, minimum=0)
    check_count("keep_checkpoints", 1 if keep_checkpoints is None else keep_checkpoints)
    folder = RunFolder(logdir) if logdir else None
    warm_start = RunFolder(warm_start_from) if warm_start_from else None
    saving = Saving(save_checkpoint_secs, save_checkpoint_steps, keep_checkpoints)
    wait_seconds = None if is_chief else max_wait_secs

    with as_op(train_ops.global_step_inc_op).graph.as_default():
        is_chief = is_chief and per_graph(Workers).is_chief
        run = Run(folder.path if folder else None, is_chief, players_of(train_ops))
        scaffold = scaffold or default_scaffold(waits=wait_seconds is not None)
        check_trained(run.players.values())
        refuse_arrays([player.train_ops for player in run.players.values()])
        watchers: list[Any] = [run.shared(AssignedRates)]
        for hook in [*(hooks or ()), *((is_chief and chief_only_hooks) or ())]:
            if isinstance(hook, type) or not hasattr(hook, "before_run"):
                raise TypeError(
                    f"{hook!r} is not a hook. Make one from its class, or wrap a function in "
                    "`hooks.every`."
                )
            is_own = isinstance(hook, RoundHook | RunTrainOpsHook)
            watchers.append(hook if is_own else WithoutDraws(hook))
        watchers.append(OptimizerAverage())
        if folder and is_chief and save_summaries_steps:
            watchers.append(Summaries(save_summaries_steps, scaffold))
        # The schedule's hooks run the sub-steps, so they follow all hooks that request tensors.
        watchers += get_hooks_fn(train_ops)
        starter = Starter(run, folder, warm_start, scaffold, saving, master, config, wait_seconds)
        on_this_cpu = not (master or gpu_count())
        rewrites = on_this_cpu and rewrite_convolutions is not False
        updates = [player.train_ops for player in run.players.values()]
        with speedups.plain_convolutions(updates if rewrites else []):
            return rounds.train(starter, train_ops.global_step_inc_op, watchers)
