"""One step of each published preset at its full size, with a batch of two."""

import math
import tempfile
import time

import gantrain
from gantrain import recipes

import numpy as np

PRESETS = [
    (recipes.StyleGAN2ADA1, 32, 10),
    (recipes.StyleGAN2ADA1, 256, 0),
    (recipes.StyleGAN2ADA1, 512, 0),
    (recipes.StyleGAN2ADA1, 1024, 0),
    (recipes.R3GAN1, 32, 10),
    (recipes.R3GAN1, 64, 0),
    (recipes.R3GAN1, 256, 0),
    (recipes.SNGAN1, 32, 10),
    (recipes.SNGAN1, 64, 1000),
    (recipes.SNGAN1, 128, 1000),
    (recipes.BigGAN1, 32, 10),
    (recipes.BigGAN1, 128, 1000),
]

for kind, side, classes in PRESETS:
    images = np.random.RandomState(0).randint(0, 256, [2, side, side, 3], np.uint8)
    data = gantrain.data.ImageSet(images, np.arange(2), tuple(map(str, range(classes))), (), None)
    recipe, start = (
        kind(data=data, conditional=bool(classes), batch_size=2, steps=1),
        time.monotonic(),
    )
    with tempfile.TemporaryDirectory() as logdir:
        generator = recipes.train(recipe, logdir)
    weights = sum(math.prod(weight.shape) for weight in generator.trainable_weights)
    seconds = time.monotonic() - start
    print(f"{kind.name} at {side} pixels: a generator of {weights:,} weights, {seconds:.0f} s")
