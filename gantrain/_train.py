"""Step four: `gan_train` checks its arguments, and hands the loop its default watchers."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from gantrain._base.checks import check_count, check_range
from gantrain._base.devices import gpu_count
from gantrain._base.graphs import as_op, per_graph, v1
from gantrain._graph import convolutions
from gantrain._graph.workers import Workers
from gantrain._loop import rounds
from gantrain._loop.fetches import WithoutDraws
from gantrain._loop.hook import RoundHook
from gantrain._loop.run import Run
from gantrain._loop.schedule import HooksFn, RunTrainOpsHook, get_sequential_train_hooks
from gantrain._loop.session import Starter
from gantrain._steps.model import refuse_arrays
from gantrain._steps.ownership import check_trained
from gantrain._steps.players import players_of
from gantrain._store.checkpoints import Saving
from gantrain._store.folder import RunFolder
from gantrain._tuples import GANTrainOps
from gantrain.debug._summaries import Summaries
from gantrain.hooks._callbacks import AssignedRates
from gantrain.hooks._optimizer_average import OptimizerAverage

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
        chief_only_hooks: The same, on the chief alone.
        save_checkpoint_secs: Seconds between checkpoints. The first and last steps get one too.
        save_summaries_steps: Rounds between TensorBoard summaries.
        max_wait_secs: How long other workers wait for the chief.
        config: A `tf.compat.v1.ConfigProto`, whose fields override what `tf.config` has set.
        save_checkpoint_steps: Rounds between checkpoints, as well as those by time.
        keep_checkpoints: How many of the newest stay, or None for all. Checkpoints that an
            earlier call saved under a larger number stay too.
        warm_start_from: A run folder whose networks' weights start this run, if `logdir` has no
            checkpoint yet. The step and the optimizers start fresh.
        rewrite_convolutions: Whether a CPU computes its slowest transposed convolutions, and
            gradients of convolutions, as plain ones. That changes only the rounding. None means
            that it does.
    """
    check_range("save_checkpoint_secs", save_checkpoint_secs or 0, 0)
    check_range("max_wait_secs", max_wait_secs, 0)
    _check_type("logdir", logdir, str | os.PathLike, "a path")
    _check_type("warm_start_from", warm_start_from, str | os.PathLike, "a path")
    _check_type("rewrite_convolutions", rewrite_convolutions, bool, "True, False or None")
    _check_type("master", master, str | bytes, "a str")
    _check_type("scaffold", scaffold, v1.train.Scaffold, "a Scaffold")
    _check_type("config", config, v1.ConfigProto, "a ConfigProto")
    hooks, chief_only_hooks = _hooks("hooks", hooks), _hooks("chief_only_hooks", chief_only_hooks)
    saves = bool(save_checkpoint_secs or save_checkpoint_steps)
    if not logdir and (saves or save_summaries_steps):
        raise ValueError(
            f"`logdir` is {logdir!r}, so there is nowhere to save. Give a folder, or pass "
            "`save_checkpoint_secs=None, save_summaries_steps=None`."
        )
    check_count("save_checkpoint_steps", save_checkpoint_steps or 0, minimum=0)
    check_count("save_summaries_steps", save_summaries_steps or 0, minimum=0)
    check_count("keep_checkpoints", 1 if keep_checkpoints is None else keep_checkpoints)
    if not hasattr(train_ops, "global_step_inc_op"):
        raise TypeError(f"`train_ops` must be a GANTrainOps, not {type(train_ops).__name__}.")
    folder = RunFolder(logdir) if logdir else None
    warm_start = RunFolder(warm_start_from) if warm_start_from else None
    saving = Saving(save_checkpoint_secs, save_checkpoint_steps, keep_checkpoints)
    wait_seconds = None if is_chief else max_wait_secs

    with as_op(train_ops.global_step_inc_op).graph.as_default():
        is_chief = is_chief and per_graph(Workers).is_chief
        run = Run(folder.path if folder else None, is_chief, players_of(train_ops))
        scaffold = scaffold or v1.train.Scaffold()
        check_trained(run.players.values())
        refuse_arrays([player.train_ops for player in run.players.values()])
        watchers: list[Any] = [run.shared(AssignedRates)]
        for hook in [*hooks, *(chief_only_hooks if is_chief else ())]:
            is_own = isinstance(hook, RoundHook | RunTrainOpsHook)
            watchers.append(hook if is_own else WithoutDraws(hook))
        watchers.append(OptimizerAverage())
        if folder and is_chief and save_summaries_steps:
            watchers.append(Summaries(save_summaries_steps, scaffold))
        # The schedule runs the sub-steps, so it comes after all that ask for their tensors.
        watchers += _schedule(get_hooks_fn, train_ops)
        starter = Starter(run, folder, warm_start, scaffold, saving, master, config, wait_seconds)
        on_this_cpu = not (master or gpu_count())
        rewrites = on_this_cpu and rewrite_convolutions is not False
        updates = [player.train_ops for player in run.players.values()]
        with convolutions.rewritten(updates if rewrites else []):
            return rounds.train(starter, train_ops.global_step_inc_op, watchers)


def _check_type(name: str, value: Any, kind: Any, wanted: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"`{name}` must be {wanted}, not {value!r}.")


def _schedule(get_hooks_fn: HooksFn, train_ops: GANTrainOps) -> list[Any]:
    if not callable(get_hooks_fn):
        raise TypeError(
            f"`get_hooks_fn` must be a schedule such as `get_joint_train_hooks()`, not "
            f"{get_hooks_fn!r}. Your own hooks go in `hooks=`."
        )
    if getattr(get_hooks_fn, "__name__", "").endswith("_train_hooks") and getattr(
        get_hooks_fn, "__module__", ""
    ).startswith("gantrain."):
        raise TypeError(f"`get_hooks_fn` needs the result of `{get_hooks_fn.__name__}()`: call it.")
    return _hooks("get_hooks_fn(train_ops)", get_hooks_fn(train_ops))


def _hooks(name: str, hooks: Any) -> list[Any]:
    if hooks is not None and not isinstance(hooks, Iterable):
        raise TypeError(f"`{name}` must be a list of hooks, not {hooks!r}.")
    listed = list(hooks or ())
    for hook in listed:
        if isinstance(hook, type) or not hasattr(hook, "before_run"):
            raise TypeError(
                f"`{name}` holds {hook!r}, which is not a hook. Make one from its class, or wrap "
                "a function in `hooks.every`."
            )
    return listed
