"""SNGAN with classes on CIFAR-10, written out in the four steps, and scored as papers score it.

It downloads the images (170 MB) and Inception (96 MB), and wants a GPU. `--data` takes any other
labelled images, which are scaled to 32 pixels.
"""

import common
import gantrain
from gantrain import hooks, losses, networks

import keras
import numpy as np
import tensorflow as tf

args = common.options(
    __doc__,
    logdir="runs/cifar",
    steps=50_000,
    samples=50_000,
    data=("cifar10", "a name or a path"),
    width=(64, "of the networks"),
    extractor=("inception", "that scores the samples"),
)

images, labels, names, *_ = gantrain.data.load(args.data, size=32, progress=True)
sizes = {"image_shape": images.shape[1:], "classes": len(names), "width": args.width}
generator, averaged = networks.residual_generator(**sizes), networks.residual_generator(**sizes)
critic = networks.residual_discriminator(**sizes)


def discriminator(data, inputs):
    return critic([data, inputs[1]])


with tf.Graph().as_default():
    real, classes = gantrain.data.batches((images, np.int32(labels)), common.BATCH, seed=args.seed)
    inputs = [gantrain.data.noise([common.BATCH, 128], seed=args.seed), classes]

    model = gantrain.gan_model(
        generator, discriminator, tf.cast(real, tf.float32) / 127.5 - 1, inputs
    )
    loss = gantrain.gan_loss(
        model, losses.wasserstein_hinge_generator_loss, losses.wasserstein_hinge_discriminator_loss
    )
    optimizers = (keras.optimizers.Adam(rate, 0.0, 0.9) for rate in (2e-4, 8e-4))
    ops = gantrain.gan_train_ops(model, loss, *optimizers)
    # A row for each class.
    shown = [common.normal(10 * len(names), 128), np.arange(len(names)).repeat(10)]
    pictures = hooks.SampleGrid(averaged, shown, columns=10)
    common.train(ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

scores = gantrain.eval.score(
    averaged,
    inputs=[
        common.normal(args.samples, 128),
        np.random.RandomState(0).choice(labels, args.samples),
    ],
    real=images,
    extractor=args.extractor,
    pixel_range=(-1, 1),
    metrics=["frechet", "kernel"],
)
print(scores)
print(f"The picture is {args.logdir}/samples/latest.png")
