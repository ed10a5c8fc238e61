"""`GANEstimator`, built on `gan_model`, `gan_loss`, `gan_train_ops` and `gan_train`."""

import contextlib
import functools
import inspect
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import gantrain
from gantrain._base.checks import check_count, warn
from gantrain._base.graphs import per_graph, v1
from gantrain._graph.network import Networks
from gantrain._graph.workers import Replicas
from gantrain._steps.model import as_tensors, gan_model
from gantrain._store.events import EventWriter, scalar_summary
from gantrain._store.folder import RunFolder
from gantrain.estimator._config import (
    FAMILIES,
    EvalSpec,
    ModeKeys,
    RunConfig,
    SummaryType,
    TrainSpec,
)
from gantrain.estimator._inference import (
    EvaluateAtCheckpoints,
    Inference,
    can_end,
    is_endless,
    loss_metrics,
    new_folder,
    saved_values,
    scalars_of,
    write_saved_model,
)

PathLike = str | os.PathLike[str]
Hooks = Sequence[Any] | None
_GAN_LOSS_OPTIONS = inspect.signature(gantrain.gan_loss).parameters
_SUMMARIES = {
    SummaryType.VARIABLES: "add_gan_model_summaries",
    SummaryType.IMAGES: "add_gan_model_image_summaries",
    SummaryType.IMAGE_COMPARISON: "add_image_comparison_summaries",
}


class GANEstimator:
    """Trains, evaluates and samples a GAN that lives in a run folder.

    An `input_fn` is a `tf.data.Dataset` of `(generator_inputs, real_data)`, or a function that
    returns such a data set or such tensors. It may take `mode`, `params` and `config`. Evaluation,
    prediction and export use the generator's exponential moving average (EMA) if
    `hooks.AverageWeights` kept one, and run Keras layers with `training=False`.

    Args:
        model_dir: The run folder.
        generator_fn: As in `gan_model`. A function with a `mode` argument gets one of the
            `ModeKeys`.
        discriminator_fn: As in `gan_model`, and it too may take `mode`.
        generator_loss_fn: As in `gan_loss`. By default, the family's own.
        discriminator_loss_fn: As in `gan_loss`. By default, the family's own.
        generator_optimizer: An optimizer, or a function that makes one.
        discriminator_optimizer: A separate optimizer, or a function that makes one.
        get_hooks_fn: The schedule, as in `gan_train`.
        get_eval_metric_ops_fn: A function from the model to a dict of `(value, update_op)` metrics.
        add_summaries: A `SummaryType`, or a list of them.
        use_loss_summaries: `gan_loss`'s `add_summaries`.
        config: A `RunConfig`.
        params: Further keyword arguments for `gan_loss`, or the family's loss function. An
            `input_fn` with a `params` argument gets them too, and may have keys of its own.
        warm_start_from: As in `gan_train`.
        is_chief: As in `gan_train`.
        family: The function that builds the model, such as `gantrain.acgan_model`.
    """

    def __init__(
        self,
        model_dir: PathLike | None = None,
        generator_fn: Any = None,
        discriminator_fn: Any = None,
        generator_loss_fn: Any = None,
        discriminator_loss_fn: Any = None,
        generator_optimizer: Any = None,
        discriminator_optimizer: Any = None,
        get_hooks_fn: Any = None,
        get_eval_metric_ops_fn: Callable[[Any], dict[str, Any]] | None = None,
        add_summaries: SummaryType | Sequence[SummaryType] | None = None,
        use_loss_summaries: bool = True,
        config: RunConfig | None = None,
        params: dict[str, Any] | None = None,
        warm_start_from: PathLike | None = None,
        is_chief: bool = True,
        *,
        family: Callable[..., Any] = gan_model,
    ) -> None:
        if family not in FAMILIES:
            raise ValueError(
                f"`family` must be one of {[f.__name__ for f in FAMILIES]}, not {family!r}."
            )
        if generator_fn is None or discriminator_fn is None:
            raise ValueError("Give both `generator_fn` and `discriminator_fn`.")
        config, self.params = config or RunConfig(), dict(params or {})
        self._family = FAMILIES[family]
        losses = {
            "generator_loss_fn": generator_loss_fn,
            "discriminator_loss_fn": discriminator_loss_fn,
        }
        self._loss_options = {name: fn for name, fn in losses.items() if fn is not None}
        self._loss_options["add_summaries"] = use_loss_summaries
        known = {*inspect.signature(self._family.loss).parameters, *_GAN_LOSS_OPTIONS}
        self._loss_options |= {name: x for name, x in self.params.items() if name in known}
        self._summaries = _summaries(add_summaries)
        self._networks = generator_fn, discriminator_fn
        self._optimizers = generator_optimizer, discriminator_optimizer
        self._schedule = get_hooks_fn or gantrain.get_sequential_train_hooks()
        self._metrics_fn = get_eval_metric_ops_fn
        self._warm_start_from, self._is_chief = warm_start_from, is_chief
        if not (model_dir := model_dir or config.model_dir):
            model_dir = tempfile.mkdtemp(prefix="gantrain-")
            warn(f"There is no `model_dir`, so the run goes to {model_dir}.")
        self.model_dir = os.fspath(model_dir)
        self.config = config.replace(model_dir=self.model_dir)

    def train(
        self,
        input_fn: Any,
        hooks: Hooks = None,
        steps: int | None = None,
        max_steps: int | None = None,
    ) -> "GANEstimator":
        """Trains from the newest checkpoint, and returns this estimator.

        Args:
            input_fn: Gives batches of `(generator_inputs, real_data)`. Training stops if they end.
            hooks: `SessionRunHook`s, as in `gan_train`.
            steps: How many more rounds to train.
            max_steps: The last global step, in place of `steps`.
        """
        if steps is not None and max_steps is not None:
            raise ValueError("Give `steps` or `max_steps`, not both.")
        hooks, config = list(hooks or ()), self.config
        if steps is not None or max_steps is not None:
            check_count(*(("steps", steps) if max_steps is None else ("max_steps", max_steps)))
            hooks.append(gantrain.hooks.StopAtStepHook(steps, max_steps))
        with self._graph(ModeKeys.TRAIN):
            build = functools.partial(self._build, input_fn, ModeKeys.TRAIN)
            gantrain.gan_train(
                self._train_ops(build),
                self.model_dir,
                self._schedule,
                is_chief=self._is_chief,
                hooks=hooks,
                # Whatever the intervals, the last step is saved.
                save_checkpoint_secs=config.save_checkpoints_secs or float("inf"),
                save_checkpoint_steps=config.save_checkpoints_steps,
                save_summaries_steps=config.save_summary_steps,
                keep_checkpoints=config.keep_checkpoint_max or None,
                config=config.session_config,
                warm_start_from=self._warm_start_from,
            )
        return self

    def _train_ops(self, build: Callable[[], Any]) -> Any:
        optimizers = [each() if callable(each) else each for each in self._optimizers]
        if strategy := self.config.train_distribute:
            seconds = self.config.timeout_seconds
            return gantrain.distributed_train_ops(
                strategy, build, *optimizers, timeout_seconds=seconds
            )
        return gantrain.gan_train_ops(*build(), *optimizers)

    def evaluate(
        self,
        input_fn: Any,
        steps: int | None = None,
        hooks: Hooks = None,
        checkpoint_path: PathLike | None = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """Returns a dict of both mean losses, `global_step` and your metrics.

        `loss` is the discriminator's loss. Scalars also go to TensorBoard, in `eval_dir(name)`.

        Args:
            input_fn: Gives batches of `(generator_inputs, real_data)`.
            steps: The most batches to evaluate. With None, all of them.
            hooks: `SessionRunHook`s, which run once for each batch.
            checkpoint_path: Such as `run/model.ckpt-100`. By default, the newest checkpoint.
            name: Keeps this evaluation apart from others.
        """
        spec = EvalSpec(input_fn, steps, name, hooks)
        return self._evaluate(spec, saved_values(self.model_dir, checkpoint_path))

    def _evaluate(self, spec: EvalSpec, saved: dict[str, Any]) -> dict[str, Any]:
        config, folder = self.config, RunFolder(self.model_dir)
        with self._graph(ModeKeys.EVAL):
            replicas = config.eval_distribute and Replicas(
                config.eval_distribute, config.timeout_seconds
            )
            build = functools.partial(self._build, spec.input_fn, ModeKeys.EVAL, spec.steps is None)
            model, players, metrics = loss_metrics(build, replicas)
            metrics |= self._metrics_fn(model) if self._metrics_fn else {}
            values, updates = zip(*metrics.values(), strict=True)
            if spec.steps is None and not can_end(updates):
                raise ValueError(_ENDLESS)
            inference = Inference(folder, saved, config.session_config, players)
            with inference.rounds(tf.nest.flatten(updates), spec.hooks) as (session, batches):
                if not sum(1 for _ in itertools.islice(batches, spec.steps)):
                    raise ValueError("`input_fn` gave no batch to evaluate.")
                results = dict(zip(metrics, session.run(values), strict=True))
            results["global_step"] = int(saved["global_step"])
            if inference.run.is_chief:
                with contextlib.closing(EventWriter(Path(self.eval_dir(spec.name)))) as writer:
                    writer.add_summary(scalar_summary(scalars_of(results)), results["global_step"])
                if folder.remote:
                    folder.remote.send_results()
        return results

    def predict(
        self,
        input_fn: Any,
        predict_keys: Sequence[str] | None = None,
        hooks: Hooks = None,
        checkpoint_path: PathLike | None = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Any]:
        """Yields the generator's outputs, as NumPy arrays.

        Args:
            input_fn: Gives batches of generator inputs alone.
            predict_keys: Picks among the outputs of a generator that returns a dict.
            hooks: `SessionRunHook`s, which run once for each batch.
            checkpoint_path: Such as `run/model.ckpt-100`. By default, the newest checkpoint.
            yield_single_examples: Whether to yield one example at a time, or else one batch.
        """
        with self._graph(ModeKeys.PREDICT):
            outputs, inference = self._generate(
                self._inputs(input_fn, ModeKeys.PREDICT), checkpoint_path
            )
        if predict_keys is not None:
            if not isinstance(outputs, Mapping) or not set(predict_keys) <= set(outputs):
                raise ValueError(
                    f"`predict_keys` must list keys of the generator's output, {outputs!r}, but is "
                    f"{predict_keys!r}."
                )
            outputs = {key: outputs[key] for key in predict_keys}

        def examples() -> Iterator[Any]:
            with inference.rounds(tf.nest.flatten(outputs), hooks) as (_, batches):
                for batch in batches:
                    for example in zip(*batch, strict=True) if yield_single_examples else [batch]:
                        yield tf.nest.pack_sequence_as(outputs, example)

        return examples()

    def export_saved_model(
        self, path: PathLike, input_signature: Any, *, checkpoint_path: PathLike | None = None
    ) -> None:
        """Writes any kind of generator as a SavedModel, into a new folder.

        The signature `serving_default` takes `input_0`, `input_1`, ... and returns `output_0`, ....

        Args:
            path: The folder, which must not exist yet.
            input_signature: A `tf.TensorSpec` for each generator input.
            checkpoint_path: Such as `run/model.ckpt-100`. By default, the newest checkpoint.
        """
        folder = new_folder(path)
        with self._graph(ModeKeys.PREDICT):
            inputs = tf.nest.map_structure(
                lambda s: v1.placeholder(s.dtype, s.shape), input_signature
            )
            outputs, inference = self._generate(inputs, checkpoint_path)
            with inference.create_session() as session:
                write_saved_model(folder, session, inputs, outputs)

    def get_variable_names(self) -> list[str]:
        """Returns the names in the newest checkpoint, sorted."""
        return sorted(saved_values(self.model_dir))

    def get_variable_value(self, name: str) -> Any:
        """Returns a variable's value in the newest checkpoint, as NumPy."""
        saved = saved_values(self.model_dir)
        if (key := name.removesuffix(":0")) not in saved:
            message = f"{self.model_dir} has no variable {name!r}. See `get_variable_names()`."
            raise tf.errors.NotFoundError(None, None, message)
        return saved[key]

    def latest_checkpoint(self) -> str | None:
        """Returns the path of the newest undamaged checkpoint, or None if there is none yet."""
        folder = RunFolder(self.model_dir)
        newest = folder.newest()
        return folder.prefix(newest[0]) if newest else None

    def eval_dir(self, name: str | None = None) -> str:
        """Returns the local folder of an evaluation's TensorBoard run."""
        return str(RunFolder(self.model_dir).path / (f"eval_{name}" if name else "eval"))

    @contextlib.contextmanager
    def _graph(self, mode: str) -> Iterator[tf.Graph]:
        with tf.Graph().as_default() as graph:
            graph.seed = self.config.tf_random_seed
            per_graph(Networks).training = mode == ModeKeys.TRAIN
            yield graph

    def _inputs(self, input_fn: Any, mode: str, must_end: bool = False) -> Any:
        offered = {"mode": mode, "params": self.params, "config": self.config}
        # Do not override a `config` that has a default, or that a `partial` has bound.
        own = inspect.signature(input_fn).parameters.get("config") if callable(input_fn) else None
        if own and own.default is not own.empty:
            del offered["config"]
        inputs = _given(input_fn, **offered)() if callable(input_fn) else input_fn
        if not isinstance(inputs, tf.data.Dataset):
            return inputs
        if must_end and is_endless(inputs):
            raise ValueError(_ENDLESS)
        return gantrain.data.from_dataset(inputs)

    def _build(self, input_fn: Any, mode: str, must_end: bool = False) -> tuple[Any, Any]:
        read = callable(input_fn) and "params" in inspect.signature(input_fn).parameters
        if (
            mode == ModeKeys.TRAIN
            and not read
            and (unused := self.params.keys() - self._loss_options)
        ):
            raise TypeError(
                f"The loss takes no {sorted(unused)}, and `input_fn` takes no `params`."
            )
        inputs = self._inputs(input_fn, mode, must_end)
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise ValueError(f"`input_fn` must give (generator_inputs, real_data), not {inputs!r}.")
        generator, discriminator = (_given(fn, mode=mode) for fn in self._networks)
        model = self._family.model(generator, discriminator, *inputs)
        if mode == ModeKeys.TRAIN:
            self._family.summarize(model, self._summaries)
        return model, self._family.loss(model, **self._loss_options)

    def _generate(self, inputs: Any, checkpoint_path: PathLike | None) -> tuple[Any, Inference]:
        folder, saved = RunFolder(self.model_dir), saved_values(self.model_dir, checkpoint_path)
        generator = _given(self._networks[0], mode=ModeKeys.PREDICT)
        outputs = self._family.generate(generator, as_tensors("input_fn", inputs))
        return outputs, Inference(folder, saved, self.config.session_config)


_ENDLESS = "`input_fn` never ends, so evaluation would not either. Give `steps`."


def _given(fn: Any, **arguments: Any) -> Any:
    """Binds those `arguments` that `fn` names in its signature. `fn` may be CycleGAN's pair."""
    if isinstance(fn, tuple | list):
        return tuple(_given(part, **arguments) for part in fn)
    wanted = () if isinstance(fn, keras.Layer) else inspect.signature(fn).parameters
    arguments = {name: value for name, value in arguments.items() if name in wanted}
    return functools.partial(fn, **arguments) if arguments else fn


def _summaries(kinds: Any) -> list[str]:
    listed = list(kinds) if isinstance(kinds, Iterable) else [kinds or SummaryType.NONE]
    if not all(kind in list(SummaryType) for kind in listed):
        raise ValueError(f"`add_summaries` must be one or more `SummaryType`s, not {kinds!r}.")
    return [_SUMMARIES[kind] for kind in listed if kind]


def train_and_evaluate(
    estimator: GANEstimator, train_spec: TrainSpec, eval_spec: EvalSpec
) -> dict[str, Any]:
    """Trains, evaluating at checkpoints and at the last step, and returns the last evaluation.

    A checkpoint within `eval_spec.throttle_secs` of the previous evaluation is skipped. The
    metrics reach `hooks.KeepBest` and `hooks.EarlyStopping` among the training hooks.

    Args:
        estimator: A `GANEstimator`.
        train_spec: A `TrainSpec`, with the training data and the last step.
        eval_spec: An `EvalSpec`, with the data to evaluate on.
    """
    # `_replace` skips a spec's checks, and the first evaluation may be hours away.
    eval_spec = EvalSpec(*eval_spec)
    hook = EvaluateAtCheckpoints(
        functools.partial(estimator._evaluate, eval_spec), eval_spec.throttle_secs
    )
    estimator.train(
        train_spec.input_fn, [hook, *(train_spec.hooks or ())], max_steps=train_spec.max_steps
    )
    return hook.latest
