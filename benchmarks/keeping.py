"""Keeps samples of a recipe's run as it trains, so that scoring takes no time from it."""

import time

import gantrain
from gantrain._base import onednn

import numpy as np
from PIL import Image, ImageDraw

onednn.choose(only_batches=True)  # As `gantrain train` does.


class KeepSamples(gantrain.hooks.Hook):
    """Stops the clock at each of these minutes, and the run after the last or once `enough`."""

    def __init__(self, folder, minutes, count, networks, enough):
        super().__init__()
        self._folder, self._count, self._networks = folder, count, networks
        self._due, self._zero, self._enough = sorted(minutes), None, enough
        self.spent_on_fit = 0

    def on_round(self, step):
        now = time.monotonic()
        self._zero = self._zero or now - self.spent_on_fit  # The first round holds the start-up.
        if now - self._zero >= 60 * self._due[0]:
            self.sync()
            averaged = self._networks[-1]
            latents = np.random.RandomState(0).randn(self._count, *averaged.inputs[0].shape[1:])
            samples = averaged.predict(latents, 100, verbose=0)
            pixels = np.uint8(np.clip(127.5 * samples + 128, 0, 255))
            np.save(self._folder / f"{self._due.pop(0)}_{step}.npy", pixels)
            if not self._due or self._enough(pixels):
                self.stop()
            self._zero += time.monotonic() - now


def train(name, folder, minutes, count, enough=lambda samples: False, **settings):
    """Runs a recipe in `folder`/NAME_SEED, and keeps `count` samples at each of the minutes."""
    networks = []

    class Watched(gantrain.recipes.get(name)):
        def generator(self, shape, classes):
            networks.append(super().generator(shape, classes))
            return networks[-1]

        def adapt(self, generator, images):
            began = time.monotonic()
            super().adapt(generator, images)
            keep.spent_on_fit = time.monotonic() - began

    Watched.name = gantrain.recipes.get(name).name
    recipe = Watched(steps=10**9, **settings)
    run = folder / f"{recipe.name}_{recipe.seed}"
    (run / "kept").mkdir(parents=True)
    keep = KeepSamples(run / "kept", minutes, count, networks, enough)
    gantrain.recipes.train(recipe, run, hooks=[keep])


def kept_by(run):
    """Each file of samples, with its minutes and its step, the earliest first."""
    marks = [(*file.stem.split("_"), file) for file in run.glob("kept/*.npy")]
    return sorted((float(minutes), int(step), file) for minutes, step, file in marks)


def captioned(strips, columns=14):
    """A picture of each array of colour images in rows, under its caption."""
    parts = []
    for caption, images in strips.items():
        grid = np.hstack(np.hstack(images.reshape(-1, columns, *images.shape[1:])))
        head = Image.new("RGB", (grid.shape[1], 26), "white")
        ImageDraw.Draw(head).text((2, 6), caption, "black", font_size=14)
        parts += [head, grid]
    return Image.fromarray(np.vstack(parts))
