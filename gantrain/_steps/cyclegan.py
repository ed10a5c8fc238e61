"""CycleGAN: translation between two domains, without paired examples. Zhu et al. 2017."""

from typing import Any

import keras
import tensorflow as tf

from gantrain import losses
from gantrain._base.graphs import start_eager_model, v1
from gantrain._graph.loss_calls import check_weight
from gantrain._graph.network import Network, as_discriminator
from gantrain._steps.loss import LossFn, call_loss, gan_loss
from gantrain._steps.model import apply_networks, as_tensors, check_separate
from gantrain._tuples import CycleGANLoss, CycleGANModel


def cyclegan_model(
    generator_fn: Any,
    discriminator_fn: Any,
    data_x: tf.Tensor,
    data_y: tf.Tensor,
    generator_scope: str = "Generator",
    discriminator_scope: str = "Discriminator",
    model_x2y_scope: str = "ModelX2Y",
    model_y2x_scope: str = "ModelY2X",
    check_shapes: bool = True,
) -> CycleGANModel:
    """Builds a `GANModel` for each direction, and both round trips. Zhu et al. 2017, CycleGAN.

    Args:
        generator_fn: An `(x2y, y2x)` pair of networks, or one `get_variable` function, which gets
            separate variables in each direction.
        discriminator_fn: A pair or a function, as above. The x2y discriminator judges domain y.
        data_x: A batch of domain x.
        data_y: A batch of domain y, which need not be paired with it.
        generator_scope: The name of each generator's scope, within its direction's.
        discriminator_scope: The name of each discriminator's scope, within its direction's.
        model_x2y_scope: The name of the scope of the direction from x to y.
        model_y2x_scope: The name of the scope of the direction from y to x.
        check_shapes: Whether a translation must have the shape of its domain's data.
    """
    start_eager_model()
    data_x, data_y = as_tensors("data_x", data_x), as_tensors("data_y", data_y)
    scopes = model_x2y_scope, model_y2x_scope
    generators = _pair("generator_fn", generator_fn, scopes, generator_scope)
    discriminators = _pair("discriminator_fn", discriminator_fn, scopes, discriminator_scope)
    x2y = apply_networks(generators[0], discriminators[0], data_y, data_x, check_shapes)
    y2x = apply_networks(generators[1], discriminators[1], data_x, data_y, check_shapes)
    check_separate(*generators)
    check_separate(*discriminators)
    return CycleGANModel(
        x2y, y2x, generators[1](x2y.generated_data), generators[0](y2x.generated_data)
    )


def _pair(argument: str, fns: Any, directions: tuple[str, str], scope: str) -> list[Network]:
    if not isinstance(fns, tuple | list):
        fns = fns, fns
    if len(fns) != 2 or (fns[0] is fns[1] and isinstance(fns[0], keras.Layer)):
        raise ValueError(
            f"`{argument}` must be an (x2y, y2x) pair of separate Keras models. One model would "
            "share its weights between the directions."
        )
    networks = []
    for fn, direction in zip(fns, directions, strict=True):
        with v1.variable_scope(direction):
            networks.append(
                Network(fn if argument == "generator_fn" else as_discriminator(fn), scope)
            )
    return networks


def cyclegan_loss(
    model: CycleGANModel,
    generator_loss_fn: LossFn = losses.least_squares_generator_loss,
    discriminator_loss_fn: LossFn = losses.least_squares_discriminator_loss,
    cycle_consistency_loss_fn: LossFn = losses.cycle_consistency_loss,
    cycle_consistency_loss_weight: Any = 10.0,
    **kwargs: Any,
) -> CycleGANLoss:
    """Returns `gan_loss` for each direction, with the cycle loss added for both generators.

    Args:
        model: A `CycleGANModel`.
        generator_loss_fn: A function of one direction's `GANModel` that returns the generator's
            scalar.
        discriminator_loss_fn: A function of that `GANModel` for the discriminator's scalar.
        cycle_consistency_loss_fn: A function of the whole `CycleGANModel` that returns a scalar.
        cycle_consistency_loss_weight: A number, a scalar tensor or a schedule of the global step.
        **kwargs: Further arguments of `gan_loss`.
    """
    if not isinstance(model, CycleGANModel):
        raise ValueError(f"`model` must be a CycleGANModel, not {type(model).__name__}.")
    weight = check_weight("cycle_consistency_loss_weight", cycle_consistency_loss_weight)
    add_summaries = kwargs.get("add_summaries", True)
    cycle = call_loss(
        "cycle_consistency_loss_fn", cycle_consistency_loss_fn, model, add_summaries=add_summaries
    )
    cycle *= tf.cast(0 if weight is None else weight, cycle.dtype)
    directions = []
    for name, direction in [("x2y", model.model_x2y), ("y2x", model.model_y2x)]:
        with v1.name_scope(name):
            loss = gan_loss(direction, generator_loss_fn, discriminator_loss_fn, **kwargs)
        directions.append(loss._replace(generator_loss=loss.generator_loss + cycle))
    return CycleGANLoss(*directions)
