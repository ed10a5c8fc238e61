"""Trains the classifier behind `gantrain.eval.Extractor.mnist` and writes its weights.

    python benchmarks/train_mnist_classifier.py --out gantrain/eval/mnist_classifier.npz

Every score is on the scale of the weights that gave it, so replacing the shipped ones ends all
comparison with earlier scores. MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

import argparse
from pathlib import Path

import keras
import numpy as np

EPOCHS = 8
BATCH_SIZE = 100


def load_digits(path):
    """Training and test `(images, labels)`, with pixels in [-1, 1]."""
    if path is None:
        splits = keras.datasets.mnist.load_data()
    else:
        with np.load(path) as npz:
            splits = [(npz[f"x_{split}"], npz[f"y_{split}"]) for split in ("train", "test")]
    return [(np.float32(images[..., np.newaxis]) / 127.5 - 1, labels) for images, labels in splits]


def classifier():
    """The network that `Extractor.mnist` applies; it finds the layers by these names."""
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(24, 5, activation="relu", name="conv1"),
            keras.layers.MaxPool2D(),
            keras.layers.Conv2D(48, 5, activation="relu", name="conv2"),
            keras.layers.MaxPool2D(),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(128, activation="relu", name="features"),
            keras.layers.Dense(10, name="logits"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="mnist.npz in Keras's layout; else downloaded")
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    options = parser.parse_args()

    keras.utils.set_random_seed(0)
    (images, labels), test = load_digits(options.data)
    model = classifier()
    rate = keras.optimizers.schedules.CosineDecay(1e-3, EPOCHS * len(images) // BATCH_SIZE)
    model.compile(
        keras.optimizers.Adam(rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(images, labels, BATCH_SIZE, EPOCHS, verbose=2)
    print(f"Test accuracy: {model.evaluate(*test, BATCH_SIZE, verbose=0)[1]:.2%}")
    weights = {
        f"{layer.name}.{weight.name}": weight.numpy()
        for layer in model.layers
        for weight in layer.weights
    }
    np.savez_compressed(options.out, **weights)


if __name__ == "__main__":
    main()
