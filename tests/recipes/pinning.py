"""Short runs from the first step, whose samples pin what each recipe trains.

For a new recipe: make pin RECIPE=NAME
Where an older TensorFlow or a CPU with AVX-512 needs its own file, run that there, with
tensorflow-2.21, avx512 or both after NAME, in quotes.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy._core._multiarray_umath import __cpu_features__

import gantrain
from gantrain.cli import main

STORED = Path(__file__).parents[1] / "stored" / "recipes"
# Nine steps include a second lazy penalty.
FLAGS = {
    "dcgan-1": [
        "--steps 9 --width 2 --batch-size 8 --no-augment",
        "--steps 3 --width 2 --batch-size 8 --conditional --loss wasserstein",
    ],
    "dcgan-2": ["--steps 9 --width 2 --batch-size 8 --no-augment --clusters 3 --mirror"],
    "projected-1": ["--steps 3 --width 2 --batch-size 4 --conditional --mirror"],
    "stylegan2-ada-1": ["--steps 5 --width 8 --batch-size 4 --preset 256 --conditional"],
    "r3gan-1": ["--steps 3 --width 8 --batch-size 4 --ramp 8"],
    "sngan-1": ["--steps 3 --width 1 --batch-size 4"],
    "biggan-1": ["--steps 3 --width 1 --batch-size 4 --conditional"],
}


def flags_of(name):
    return FLAGS.get(name, ["--steps 9 --batch-size 4"])


def stored(name):
    """A TensorFlow or a CPU may round otherwise. Adam magnifies that, so it has its own file."""
    version = f"_tensorflow-{tf.__version__.rpartition('.')[0]}"
    cpu = "_avx512" if __cpu_features__.get("AVX512F") else ""
    paths = [STORED / f"{name}{suffix}.npz" for suffix in (version + cpu, version, cpu)]
    return next(filter(Path.exists, paths), STORED / f"{name}.npz")


def run(folder, flags):
    """The settings that the command chose, and four samples of its generator."""
    digits, labels = (part[:40] for part in gantrain.data.mnist())
    colours = np.concatenate([digits, digits[::-1], 255 - digits], 3)[:, 4:24, 6:22]
    np.savez(folder / "data.npz", images=colours, labels=labels % 2)
    places = ["--data", str(folder / "data.npz"), "--logdir", str(folder / "run")]
    assert main(["train", *places, "--checkpoint-steps", "2", *flags.split()]) == 0
    generator = gantrain.load_generator(folder / "run")
    latents = np.random.RandomState(0).randn(4, *generator.inputs[0].shape[1:]).astype("float32")
    samples = generator([latents, np.arange(4) % 2] if "--conditional" in flags else latents)
    settings = json.loads((folder / "run" / "settings.json").read_bytes())
    about_the_data = {"data", "fingerprint", "format", "recipe"}
    settings["checkpoint_steps"] = None  # It changes no weight.
    # Options that came later, and are off.
    later = [("mirror", False), ("warm_start", None), ("deterministic", False)]
    chosen = {k: x for k, x in settings.items() if k not in about_the_data and (k, x) not in later}
    return chosen, samples.numpy()


if __name__ == "__main__":
    arrays = {}
    for number, flags in enumerate(flags_of(sys.argv[1])):
        with tempfile.TemporaryDirectory() as folder:
            settings, arrays[f"samples_{number}"] = run(
                Path(folder), f"--recipe {sys.argv[1]} {flags}"
            )
        arrays[f"settings_{number}"] = json.dumps(settings)
    with (STORED / f"{'_'.join(sys.argv[1:])}.npz").open("xb") as file:
        np.savez_compressed(file, **arrays)
