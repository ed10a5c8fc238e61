"""The networks for gantrain and for Keras."""

import keras
from common import LATENT, MLP, SHAPE
from keras import layers


def _normalized():
    return [layers.BatchNormalization(), layers.ReLU()]


def networks():
    if MLP:
        generator, discriminator = (
            [layers.Dense(128, "relu"), layers.Dense(128, "relu"), layers.Dense(outputs)]
            for outputs in (2, 1)
        )
    else:
        generator = [
            *(layers.Dense(7 * 7 * 128), *_normalized(), layers.Reshape([7, 7, 128])),
            *(layers.Conv2DTranspose(64, 4, 2, "same"), *_normalized()),
            layers.Conv2DTranspose(1, 4, 2, "same", activation="tanh"),
        ]
        discriminator = [
            *(layers.Conv2D(n, 4, 2, "same", activation="leaky_relu") for n in (64, 128)),
            *(layers.Flatten(), layers.Dense(1)),
        ]
    return (
        keras.Sequential([keras.Input([LATENT]), *generator]),
        keras.Sequential([keras.Input(SHAPE), *discriminator]),
    )
