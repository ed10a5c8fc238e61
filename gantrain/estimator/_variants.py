"""TF-GAN's estimators for StarGAN, and for the latents of a fixed generator."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import gantrain
from gantrain._base.graphs import global_step, per_graph, v1
from gantrain._graph.loss_calls import run_loss
from gantrain._graph.network import Networks
from gantrain.estimator._config import ModeKeys, RunConfig
from gantrain.estimator._estimator import GANEstimator, _given

_LATENTS = "new_var_z_input"
_NEEDED = "batch_size", "z_shape", "learning_rate"


class StarGANEstimator(GANEstimator):
    """A `GANEstimator` for `stargan_model`, whose `input_fn` gives `(data, one-hot domains)`.

    For `predict`, those are the domains to translate into.

    Args:
        model_dir: The run folder.
        generator_fn: Called as `generator_fn(data, one_hot_targets)`.
        discriminator_fn: It returns `(source_logits, domain_logits)`.
        loss_fn: A function from the `StarGANModel` to a `GANLoss`, by default `stargan_loss`.
        generator_optimizer: A Keras or `tf.compat.v1` optimizer, or a function that returns one.
        discriminator_optimizer: A separate optimizer, or a function that returns one.
        get_hooks_fn: The schedule, as in `gan_train`.
        get_eval_metric_ops_fn: A function from the model to a dict of streaming metrics.
        add_summaries: A `SummaryType`, or a list of them.
        use_loss_summaries: Whether to add a summary for each term of the losses.
        config: A `RunConfig`.
        params: Further arguments for the loss, and any for an `input_fn(params)`.
    """

    def __init__(
        self,
        model_dir: Any = None,
        generator_fn: Any = None,
        discriminator_fn: Any = None,
        loss_fn: Callable[..., Any] | None = None,
        generator_optimizer: Any = None,
        discriminator_optimizer: Any = None,
        get_hooks_fn: Any = None,
        get_eval_metric_ops_fn: Any = None,
        add_summaries: Any = None,
        use_loss_summaries: bool = True,
        config: Any = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            *(model_dir, generator_fn, discriminator_fn, None, None),
            *(generator_optimizer, discriminator_optimizer, get_hooks_fn, get_eval_metric_ops_fn),
            *(add_summaries, use_loss_summaries, config, params),
            family=gantrain.stargan_model,
        )
        self._family = self._family._replace(
            model=gantrain.stargan_model,
            loss=lambda model, **options: _given(loss_fn or gantrain.stargan_loss, **options)(
                model
            ),
        )


def stargan_prediction_input_fn_wrapper(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `fn` unchanged. TF-GAN's `predict` needs this wrapper, but gantrain's does not."""
    return fn


def get_latent_gan_estimator(
    generator_fn: Any,
    discriminator_fn: Any,
    loss_fn: Callable[..., Any],
    optimizer: Callable[..., Any],
    params: dict[str, Any],
    config: RunConfig,
    ckpt_dir: str | os.PathLike[str],
    warmstart_options: bool | None = True,
) -> GANEstimator:
    """Returns an estimator whose `train` optimizes a batch of latents, with both networks frozen.

    Its `input_fn` gives `(features, labels)`, and the labels are the model's real data. Read the
    result with `get_variable_value("new_var_z_input")`. For a Keras generator and plain pictures,
    `networks.project` does this in one call.

    Args:
        generator_fn: As for `GANEstimator`. Keras layers run in inference mode.
        discriminator_fn: As for `GANEstimator`.
        loss_fn: From `(model, features, labels, add_summaries)` to the scalar to minimize.
        optimizer: Called with `learning_rate=` and the `opt_kwargs`, it returns an optimizer.
        params: `batch_size`, `z_shape` (of one latent) and `learning_rate`. Optionally
            `input_clip` (a bound on each value), `add_summaries` and `opt_kwargs`.
        config: Its `model_dir` is a new folder, for this run.
        ckpt_dir: The run folder of the trained GAN.
        warmstart_options: Whether the networks start from `ckpt_dir`.
    """
    if missing := [name for name in _NEEDED if name not in (params or ())]:
        raise ValueError(f"`params` must have {', '.join(_NEEDED)}, but lacks {missing}.")
    if warmstart_options and not ckpt_dir:
        raise ValueError("Give `ckpt_dir`, the trained GAN's folder, or `warmstart_options=False`.")
    estimator = _LatentEstimator(
        generator_fn=generator_fn,
        discriminator_fn=discriminator_fn,
        get_hooks_fn=lambda ops: [gantrain.RunTrainOpsHook(ops.generator_train_op, 1)],
        config=config,
        params=params,
        warm_start_from=ckpt_dir if warmstart_options else None,
    )
    if ckpt_dir and os.path.realpath(ckpt_dir) == os.path.realpath(estimator.model_dir):
        raise ValueError(f"{ckpt_dir} is the GAN's folder. Give `config` a new `model_dir`.")
    estimator.loss_fn, estimator.optimizer = loss_fn, optimizer
    return estimator


class _LatentEstimator(GANEstimator):
    loss_fn: Callable[..., Any]
    optimizer: Callable[..., Any]

    @contextlib.contextmanager
    def _graph(self, mode: str) -> Iterator[tf.Graph]:
        with super()._graph(mode) as graph:
            per_graph(Networks).training = False
            yield graph

    def _latents(self) -> tf.Variable:
        shape, bound = (
            [self.params["batch_size"], *self.params["z_shape"]],
            self.params.get("input_clip"),
        )
        return v1.get_variable(
            _LATENTS,
            initializer=tf.random.stateless_truncated_normal(
                shape, [self.config.tf_random_seed or 0, 0]
            ),
            constraint=(lambda z: tf.clip_by_value(z, -bound, bound)) if bound else None,
            use_resource=True,
        )

    def _build(self, input_fn: Any, mode: str, must_end: bool = False) -> tuple[Any, Any]:
        features, labels = self._inputs(input_fn, mode, must_end)
        latents = self._latents()
        generator, critic = (_given(fn, mode=mode) for fn in self._networks)
        model = gantrain.gan_model(
            generator, critic, labels, latents.read_value(), check_shapes=False
        )
        summaries = bool(self.params.get("add_summaries")) and mode == ModeKeys.TRAIN
        loss = run_loss(self.loss_fn, model, features, labels, summaries)
        return model._replace(generator_variables=[latents]), gantrain.GANLoss(loss, loss)

    def _train_ops(self, build: Callable[[], Any]) -> Any:
        make = functools.partial(self.optimizer, **self.params.get("opt_kwargs") or {})
        optimizer = make(learning_rate=self.params["learning_rate"])
        model, loss = build()
        step = gantrain.generator_train_op(model, loss, optimizer, update_ops=[])
        return gantrain.GANTrainOps(step, tf.no_op(), global_step().assign_add(1))

    def _generate(self, inputs: Any, checkpoint_path: Any) -> tuple[Any, Any]:
        """Generates from the latents. The inputs only set how many batches `predict` yields."""
        with tf.control_dependencies([x for x in tf.nest.flatten(inputs) if tf.is_tensor(x)]):
            paced = tf.identity(tf.zeros([]))
        return super()._generate(self._latents() + paced, checkpoint_path)
