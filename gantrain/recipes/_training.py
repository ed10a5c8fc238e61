"""Runs a recipe's methods through the four steps."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

import gantrain
from gantrain import hooks
from gantrain._base import devices
from gantrain._base.graphs import per_graph
from gantrain._keras.mirrors import Mirrors, is_trained
from gantrain._loop.hook import RoundHook
from gantrain._store.remote import local
from gantrain.recipes import _machine, _settings
from gantrain.recipes._loss_pairs import LossPair, name_of
from gantrain.recipes._recipe import BaseRecipe, options_of


def train(
    recipe: BaseRecipe, logdir: str | os.PathLike[str], *, hooks: Sequence[Any] = ()
) -> keras.Model:
    """Trains or resumes as `gantrain train` does, and returns the EMA (averaged) generator.

    Args:
        recipe: The settings and the parts. Fields that are None take the run's own values.
        logdir: The run folder, or its `s3://` or `gs://` URL.
        hooks: Further hooks for `gan_train`.
    """
    data, recipe = _settings.plan(recipe, local(logdir))
    return fit(recipe, data, logdir, hooks)[1]


def fit(
    recipe: BaseRecipe, data: Any, logdir: Any, more_hooks: Sequence[Any] = ()
) -> tuple[int, keras.Model]:
    """Trains the recipe and data that `plan` returned. Returns the last step and EMA generator."""
    save_settings, recipe = _SaveSettings(recipe, data), _machine.for_each_device(recipe)
    keras.utils.set_random_seed(recipe.seed)
    with devices.on_host():  # Training uses the graph's mirrors, so only they need GPU memory.
        generator = recipe.network("generator", data)
    averaged = recipe.network("generator", data)
    with devices.on_host():
        discriminator = recipe.network("discriminator", data)
    term = recipe.generator_term(generator)

    def build() -> tuple[Any, Any]:
        inputs, real = recipe.inputs(data)
        with tf.xla.experimental.jit_scope() if recipe.xla else contextlib.nullcontext():
            model = recipe.gan_model(generator, discriminator, inputs, real)
            loss = recipe.gan_loss(model)
            if term is not None:
                loss = loss._replace(generator_loss=loss.generator_loss + term(model))
            return model, loss

    # Added even without a time limit, so that `seconds` on a resume counts the earlier time.
    clock = hooks.StopAfterSeconds(math.inf if recipe.seconds is None else recipe.seconds)
    all_hooks = [
        hooks.AverageWeights(generator, averaged, recipe.average_decay),
        *recipe.hooks(averaged, data),
        hooks.every(recipe.score_steps, lambda _: recipe.quick_score(averaged, data), at_end=True),
        hooks.ProgressBar(),
        *([] if recipe.steps is None else [hooks.StopAtStepHook(last_step=recipe.steps)]),
        clock,
        *more_hooks,
    ]
    with (
        _machine.deterministic(recipe.deterministic),
        _machine.explaining_out_of_memory(recipe.batch_size),
        tf.Graph().as_default() as graph,
    ):
        graph.seed = recipe.seed
        ops = recipe.train_ops(build)
        _refuse_an_unused_loss(recipe)
        if not (local(logdir) / "checkpoint").exists():
            _refuse_leftovers()
            clock._spent_before = recipe._start(generator, discriminator, data)
        step = gantrain.gan_train(
            ops,
            logdir,
            recipe.schedule(),
            hooks=all_hooks,
            chief_only_hooks=[save_settings],
            save_checkpoint_secs=60,
            save_checkpoint_steps=recipe.checkpoint_steps,
            keep_checkpoints=recipe.keep_checkpoints or None,
        )
    return step, averaged


def _refuse_an_unused_loss(recipe: BaseRecipe) -> None:
    """Raises if `loss` was set but never used, unless a subclass redefines the option's type."""
    is_given = (
        options_of(type(recipe))["loss"].kind is LossPair and recipe.loss != type(recipe).loss
    )
    if is_given and "adversarial_losses" not in vars(recipe):
        raise ValueError(
            f"`loss` {name_of(recipe.loss)} would have no effect, since {type(recipe).__name__}'s "
            "gan_loss does not use self.adversarial_losses or call super().gan_loss"
        )


def _refuse_leftovers() -> None:
    """Raises if an earlier run trained a variable, as when it is made outside the recipe."""
    if names := [mirror.source.path for mirror in per_graph(Mirrors) if is_trained(mirror.source)]:
        raise ValueError(
            f"This run would start with the value that an earlier one left in {names[0]!r}. Make "
            "each network inside the recipe's methods, and what a loss owns in a "
            "`functools.cached_property` of the recipe. To use an earlier run's network on "
            "purpose, give `warm_start`, or read it with `gantrain.load_generator`."
        )


class _SaveSettings(RoundHook):
    """Writes the settings once the run folder is locked and its checkpoint has been accepted."""

    def __init__(self, recipe: BaseRecipe, data: Any) -> None:
        self._recipe, self._data = recipe, data

    def on_start(self) -> None:
        self._recipe._record(folder := self.run.folder(None, ""), self._data)
        _settings.write(self._recipe, folder, self.step)
