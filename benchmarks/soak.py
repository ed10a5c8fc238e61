"""Trains tiny networks for 100,000 steps, and reports memory and disk use along the way."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import hooks, losses

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100_000)
steps = parser.parse_args().steps

generator = keras.Sequential(
    [
        keras.Input([4]),
        layers.Dense(16),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dense(2),
    ]
)
critic = keras.Sequential([layers.Dense(16, "relu"), layers.Dropout(0.1), layers.Dense(1)])
points = np.random.RandomState(0).randn(1000, 2).astype("float32")
times = [time.perf_counter()]


def discriminator_loss(model):
    return losses.modified_discriminator_loss(model) + losses.lazy(losses.r1_penalty, 4)(model)


def report(step):
    times.append(time.perf_counter())
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    checkpoints, events = (
        sum(path.stat().st_size for path in Path(logdir).glob(pattern))
        for pattern in ("model.ckpt-*", "events.*")
    )
    each = (times[-1] - times[-2]) * 1000 / (steps // 10)
    sizes = f"{resident / 1e6:.0f} | {checkpoints / 1e3:.0f} | {events / 1e6:.1f}"
    print(f"| {step:,} | {sizes} | {each:.2f} |")


print("| Step | Memory, MB | Checkpoints, kB | Events, MB | ms a step |")
with tempfile.TemporaryDirectory() as logdir, tf.Graph().as_default():
    real, noise = gantrain.data.batches(points, 16, seed=0), gantrain.data.noise([16, 4], seed=0)
    model = gantrain.gan_model(generator, critic, real, noise)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
    gantrain.gan_train(
        gantrain.gan_train_ops(model, loss, keras.optimizers.Adam(), keras.optimizers.Adam()),
        logdir,
        gantrain.get_joint_train_hooks(),
        hooks=[
            hooks.StopAtStepHook(last_step=steps),
            hooks.AverageWeights(generator, keras.models.clone_model(generator)),
            hooks.every(steps // 10, report),
        ],
        save_checkpoint_steps=500,
    )
