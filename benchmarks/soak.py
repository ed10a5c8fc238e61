"""Trains tiny networks for 100,000 steps, and reports memory, disk use and speed.

In its last tenth the run takes short turns with a new one in another process, so that a busy spell
of the machine does not pass for a slowdown.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import contenders
import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import hooks, losses

TURN = 250  # In steps.


def discriminator_loss(model):
    return losses.modified_discriminator_loss(model) + losses.lazy(losses.r1_penalty, 4)(model)


def train(steps, after_turn):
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
    began = time.perf_counter()

    def turn(step):
        nonlocal began
        after_turn(step, time.perf_counter() - began, Path(logdir))
        began = time.perf_counter()

    with tempfile.TemporaryDirectory() as logdir, tf.Graph().as_default():
        real = gantrain.data.batches(points, 16, seed=0)
        model = gantrain.gan_model(generator, critic, real, gantrain.data.noise([16, 4], seed=0))
        loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
        gantrain.gan_train(
            gantrain.gan_train_ops(model, loss, keras.optimizers.Adam(), keras.optimizers.Adam()),
            logdir,
            gantrain.get_joint_train_hooks(),
            hooks=[
                hooks.StopAtStepHook(last_step=steps),
                hooks.AverageWeights(generator, keras.models.clone_model(generator)),
                hooks.every(TURN, turn),
            ],
            save_checkpoint_steps=2 * TURN,
        )


def new_run(steps, pipe):
    def after_turn(step, seconds, logdir):
        pipe.send(seconds)
        if step < steps:
            pipe.recv()

    pipe.recv()
    train(steps, after_turn)


def report(step, logdir):
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    checkpoints, events = (
        sum(path.stat().st_size for path in logdir.glob(pattern))
        for pattern in ("model.ckpt-*", "events.*")
    )
    sizes = f"{resident / 1e6:.0f}", f"{checkpoints / 1e3:.0f}", f"{events / 1e6:.1f}"
    contenders.print_row(f"{step:,}", *sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    tenth = max(parser.parse_args().steps // 10 // TURN, 2) * TURN
    pipe, other_end = multiprocessing.Pipe()
    context, turns = multiprocessing.get_context("spawn"), []
    other = context.Process(target=new_run, args=(tenth, other_end), daemon=True)
    other.start()
    other_end.close()

    def after_turn(step, seconds, logdir):
        if step % tenth == 0:
            report(step, logdir)
        if step > 9 * tenth:
            pipe.send(None)
            turns.append((seconds, pipe.recv()))

    contenders.print_row("Step", "Memory, MB", "Checkpoints, kB", "Events, MB")
    train(10 * tenth, after_turn)
    other.join()
    old, new = np.transpose(turns[1:])  # The new run's first turn holds its start-up.
    low, median, high = np.percentile(old / new, [25, 50, 75])
    print(f"{1000 * np.median(old) / TURN:.2f} ms a step in the last tenth, which is {median:.2f}")
    print(f"times that of a new run (quartiles {low:.2f} and {high:.2f}, over {len(old)} turns).")


if __name__ == "__main__":
    main()
