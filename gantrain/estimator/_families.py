"""How each model family takes the estimator's `(generator_inputs, real_data)`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gantrain
from gantrain._graph.network import Network
from gantrain._steps.cyclegan import cyclegan_loss, cyclegan_model
from gantrain._steps.heads import acgan_model, infogan_model
from gantrain._steps.loss import gan_loss
from gantrain._steps.model import gan_model
from gantrain._steps.stargan import as_translator, stargan_loss, stargan_model
from gantrain._tuples import directions


def _generate(generator: Any, inputs: Any) -> Any:
    return Network(generator, "Generator")(inputs)


def _summarize(model: Any, summaries: list[str]) -> None:
    for summary in summaries:
        for side in directions(model):
            getattr(gantrain.eval, summary)(side)


def _summarize_stargan(model: Any, summaries: list[str]) -> None:
    """Either kind of picture is an input beside its translation and its reconstruction."""
    if any("image" in summary for summary in summaries):
        gantrain.eval.add_stargan_image_summaries(model)
    _summarize(model, [summary for summary in summaries if "image" not in summary])


class Family(NamedTuple):
    model: Callable[[Any, Any, Any, Any], Any]  # Of both networks, the inputs and the real data.
    loss: Callable[..., Any] = gan_loss
    generate: Callable[[Any, Any], Any] = _generate  # Of the generator and `predict`'s inputs.
    summarize: Callable[[Any, list[str]], None] = _summarize  # Of the model, and names in `eval`.


FAMILIES: dict[Any, Family] = {
    gan_model: Family(lambda g, d, inputs, real: gan_model(g, d, real, inputs)),
    acgan_model: Family(lambda g, d, inputs, real: acgan_model(g, d, real, inputs, inputs[-1])),
    infogan_model: Family(
        lambda g, d, inputs, real: infogan_model(g, d, real, *inputs),
        generate=lambda g, inputs: _generate(g, [*inputs[0], *inputs[1]]),
    ),
    cyclegan_model: Family(
        cyclegan_model,
        cyclegan_loss,
        lambda g, x: Network(g[0] if isinstance(g, tuple) else g, "ModelX2Y/Generator")(x),
    ),
    stargan_model: Family(
        lambda g, d, domains, real: stargan_model(g, d, real, domains),
        stargan_loss,
        lambda g, inputs: Network(as_translator(g), "Generator")(*inputs),
        _summarize_stargan,
    ),
}
