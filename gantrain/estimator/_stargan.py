"""TF-GAN's estimator for StarGAN."""

from collections.abc import Callable
from typing import Any

import gantrain
from gantrain._base.checks import check_function
from gantrain.estimator._estimator import GANEstimator, _given


class StarGANEstimator(GANEstimator):
    """A `GANEstimator` for `stargan_model`, whose `input_fn` gives `(data, one-hot domains)`.

    For `predict`, those are the domains to translate into.

    Args:
        model_dir: The run folder.
        generator_fn: Called as `generator_fn(data, one_hot_targets)`.
        discriminator_fn: It returns `(source_logits, domain_logits)`.
        loss_fn: A function from the `StarGANModel` to a `GANLoss`, by default `stargan_loss`.
        generator_optimizer: An optimizer of either kind, or a function that returns one.
        discriminator_optimizer: Another, for the discriminator.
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
        check_function("loss_fn", loss_fn)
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
    """Returns `fn`. TF-GAN's `predict` needs a wrapper around it, and this one does not."""
    return fn
