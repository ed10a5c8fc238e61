"""Draws colour pictures that are nothing like flowers: lit balls and boxes on a plain.

    python benchmarks/scenes.py scenes.npy

They check that a recipe for photographs is not fitted to the set that it was tuned on.
"""

import colorsys
import sys

import numpy as np
from PIL import Image

COUNT, SIDE = 3000, 128  # They are drawn at twice their final size, which smooths the edges.
Y, X = np.mgrid[:SIDE, :SIDE][..., None].astype(np.float32) / SIDE
random = np.random.RandomState(0)


def colour(saturation):
    return np.float32(colorsys.hsv_to_rgb(random.rand(), saturation, random.uniform(0.7, 1)))


def scene():
    horizon, light = random.uniform(0.25, 0.45), random.uniform(-0.7, 0.7)
    picture = np.where(horizon > Y, colour(0.3) * (0.7 + 0.6 * Y), colour(0.4) * (0.4 + 0.5 * Y))
    for depth in np.sort(random.uniform(0.5, 0.8, random.randint(1, 4))):  # The farthest first.
        radius = 0.25 * depth * random.uniform(0.7, 1.1)
        x, y = (X - random.uniform(0.2, 0.8)) / radius, (Y - depth + radius / 2) / radius
        picture *= 1 - 0.6 * np.exp(-(((x + light / 2) ** 2 + 9 * (y - 0.9) ** 2) ** 2))
        if random.rand() < 0.5:
            inside, bulge = x**2 + y**2 < 1, np.sqrt(np.maximum(1 - x**2 - y**2, 0))
            lit = np.clip((light * x - 0.5 * y + bulge) / np.sqrt(1.25 + light**2), 0, 1)
            body = colour(0.9) * (0.25 + 0.75 * lit) + 0.6 * lit**40
        else:
            inside, lid = (abs(x) < 0.9) & (abs(y + 0.1) + abs(x) / 3 < 1.1), y + abs(x) / 3 < -0.6
            body = colour(0.9) * np.where(lid, 1, 0.6 + 0.35 * light * np.sign(x))
        picture = np.where(inside, body, picture)
    return Image.fromarray(np.uint8(255 * picture.clip(0, 1))).reduce(2)


np.save(sys.argv[1], np.stack([scene() for _ in range(COUNT)]))
