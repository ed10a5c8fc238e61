"""Which of a generator's values are black and white, for `sample` and `project`."""

from argparse import Namespace
from typing import Any

import numpy as np

from gantrain.cli._console import say
from gantrain.recipes._recipe import Recipe
from gantrain.recipes._sampling import RANGE, fitting


def value_range(args: Namespace, settings: Recipe | None, generator: Any) -> tuple[float, float]:
    """The flag's, a recipe's, the one that the run recorded, or the one that its samples span."""
    from gantrain._loop.value_range import range_of_samples, stored_range  # Imports TensorFlow.

    if args.value_range:
        black, white = args.value_range
        return black, white
    if known := RANGE if settings else stored_range(args.logdir):
        return known
    count = fitting(generator.outputs[0].shape[1:], 256)
    latents = np.random.RandomState(0).randn(count, *generator.inputs[0].shape[1:])
    samples = np.asarray(generator(latents.astype(np.float32), training=False), np.float32)
    if (found := range_of_samples(samples)) is None:
        raise ValueError(
            f"{args.logdir} did not record the range of its images, and its samples run from "
            f"{samples.min():.3g} to {samples.max():.3g}; give the values of black and white, as "
            "in --value-range -1,1"
        )
    say("the run did not record its range; its samples span --value-range {},{}".format(*found))
    return found
