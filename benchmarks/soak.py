"""Trains tiny networks for 100,000 steps, and reports memory, disk use and speed.

In its last tenth the run takes short turns with a new one in another process, so that a busy spell
of the machine does not pass for a slowdown.
"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

import contenders
import gantrain
from gantrain import hooks, losses
from turns import take_turns

import keras
import numpy as np
import tensorflow as tf
from keras import layers

TURN = 250  # In steps.


def discriminator_loss(model):
    return losses.modified_discriminator_loss(model) + losses.lazy(losses.r1_penalty, 4)(model)


def train(steps, turns, report_steps=None):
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

    with tempfile.TemporaryDirectory() as logdir, tf.Graph().as_default():
        real = gantrain.data.batches(points, 16, seed=0)
        model = gantrain.gan_model(generator, critic, real, gantrain.data.noise([16, 4], seed=0))
        loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
        optimizers = keras.optimizers.Adam(), keras.optimizers.Adam()
        ops = gantrain.gan_train_ops(model, loss, *optimizers)
        all_hooks = [
            hooks.StopAtStepHook(last_step=steps),
            hooks.AverageWeights(generator, keras.models.clone_model(generator)),
            turns,
        ]
        if report_steps:
            all_hooks.append(hooks.every(report_steps, lambda step: report(step, Path(logdir))))
        with turns:
            schedule = gantrain.get_joint_train_hooks()
            gantrain.gan_train(ops, logdir, schedule, hooks=all_hooks, save_checkpoint_steps=500)
    return turns.seconds[1:-1]  # Without the start-up and the closing.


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
    long_run = functools.partial(train, 10 * tenth, report_steps=tenth)
    contenders.print_row("Step", "Memory, MB", "Checkpoints, kB", "Events, MB")
    old, new = np.array(take_turns(long_run, functools.partial(train, tenth), TURN, 9 * tenth))
    low, median, high = np.percentile(old / new, [25, 50, 75])
    print(f"{1000 * np.median(old) / TURN:.2f} ms a step in the last tenth, which is {median:.2f}")
    print(f"times that of a new run (quartiles {low:.2f} and {high:.2f}, over {len(old)} turns).")


if __name__ == "__main__":
    main()
