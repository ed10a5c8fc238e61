"""Whether a recipe copies a small data set: the memorization check, along one run on a few digits.

The run trains on `--count` digits, drawn at random from MNIST's training split. Every `--every`
steps, 1,000 samples are compared with 2,000 other digits of that split, in the features of the
shipped classifier and in raw pixels. Blur and a lack of variety also raise the z-score, so the
control is the same score with as many unseen digits in the place of the training set. The folder
gets a picture for each score, whose rows are in pairs: samples, and their nearest training images.
"""

import argparse
import json
import tempfile
from pathlib import Path

import gantrain
from gantrain import hooks, recipes

import numpy as np
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the pictures")
parser.add_argument("--data", required=True, help="Keras's mnist.npz")
parser.add_argument("--count", type=int, default=100, help="training images")
parser.add_argument("--seed", type=int, default=0, help="for the choice of images, and the run")
parser.add_argument("--every", type=int, default=500, help="steps between scores")
parser.add_argument("--recipe", default="dcgan-2")
parser.add_argument("--settings", type=json.loads, default={}, help="the recipe's fields, as JSON")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)

digits = np.random.RandomState(args.seed).permutation(np.load(args.data)["x_train"])[..., None]
train, control, held_out = digits[: args.count], digits[args.count : 2 * args.count], digits[-2000:]
classifier = gantrain.eval.Extractor.mnist()


def features(images):
    return {
        "classifier": classifier.extract(images, progress=False)[0],
        "pixels": images.reshape(len(images), -1) / np.float32(255),
    }


TRAIN, CONTROL, HELD_OUT = map(features, (train, control, held_out))


def score(generator, step):
    noise = np.random.RandomState(0).randn(1000, *generator.input_shape[1:]).astype(np.float32)
    samples = np.uint8(np.rint((generator(noise, training=False).numpy() + 1) * 127.5))
    drawn, cells = features(samples), [f"step {step}"]
    for space in drawn:
        found, unseen = (
            gantrain.eval.memorization(
                train=real[space], held_out=HELD_OUT[space], generated=drawn[space]
            )
            for real in (TRAIN, CONTROL)
        )
        cells.append(
            f"{space}: z {found.z_score:.1f}, control {unseen.z_score:.1f}, "
            f"near copies {found.near_copies:.3f}"
        )
    distance = gantrain.eval.frechet_classifier_distance_from_activations(
        HELD_OUT["classifier"], drawn["classifier"]
    )
    print(*cells, f"distance to the held-out digits {float(distance):.1f}", sep=" | ", flush=True)

    nearest = gantrain.eval.nearest_neighbors(drawn["pixels"][:60], TRAIN["pixels"])[1][:, 0]
    pairs = np.concatenate([samples[:60], train[nearest]], 1)
    rows = [np.hstack(row) for row in np.split(pairs[..., 0], 3)]
    Image.fromarray(np.vstack(rows)).save(args.folder / f"{step}.png")


class Watched(recipes.get(args.recipe)):
    """Keeps the generators that it makes. The second is the averaged one."""

    made = []  # noqa: RUF012

    def generator(self, shape, classes):
        self.made.append(super().generator(shape, classes))
        return self.made[-1]


recipe = Watched(data=train, seed=args.seed, held_out=0, **args.settings)
with tempfile.TemporaryDirectory() as logdir:
    scoring = hooks.every(args.every, lambda step: score(Watched.made[1], step))
    recipes.train(recipe, logdir, hooks=[scoring])
