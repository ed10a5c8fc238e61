"""What a slow source costs a round of `dcgan-1` on the digits, beside the same data as an array.

The source waits before it gives each example, as a network drive would. The two runs take turns,
each in a process of its own, so that a busy spell of the machine falls on both. The first turn
holds the start-up and is not counted. The source reads a few batches ahead while it waits for its
turn, so turns must be much longer than that.
"""

import argparse
import functools
import statistics
import tempfile
import time

import gantrain
from turns import take_turns

import keras
import tensorflow as tf


class Slow:
    def __init__(self, images, seconds):
        self._images, self._seconds = images, seconds

    def __len__(self):
        return len(self._images)

    def __getitem__(self, index):
        time.sleep(self._seconds)
        return self._images[index]


def milliseconds(slow, args, turns):
    """Returns the time of a round in each turn."""
    keras.utils.set_random_seed(0)
    images = gantrain.data.load("mnist").images
    shape = images.shape[1:]
    recipe = gantrain.recipes.DCGAN1().fitted(shape, len(images))
    generator, discriminator = recipe.generator(shape, 0), recipe.discriminator(shape, 0)
    source = Slow(images, args.wait / 1000) if slow else images
    with tempfile.TemporaryDirectory() as logdir, tf.Graph().as_default():
        real = gantrain.data.batches(source, recipe.batch_size, seed=0)
        noise = gantrain.data.noise([recipe.batch_size, *generator.inputs[0].shape[1:]], seed=0)
        real = tf.cast(real, tf.float32) / 127.5 - 1
        model = gantrain.gan_model(generator, discriminator, real, noise)
        optimizers = map(recipe.optimizer, ["generator", "discriminator"])
        ops = gantrain.gan_train_ops(model, recipe.gan_loss(model), *optimizers)
        stop = gantrain.hooks.StopAtStepHook(last_step=(args.turns + 1) * args.rounds)
        with turns:
            gantrain.gan_train(
                ops, logdir, recipe.schedule(), hooks=[stop, turns], save_summaries_steps=None
            )
    return [1000 * seconds / args.rounds for seconds in turns.seconds[1 : args.turns + 1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wait", type=float, default=5, help="milliseconds for each example")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=200, help="in a turn")
    args = parser.parse_args()

    runs = [functools.partial(milliseconds, slow, args) for slow in (False, True)]
    costs = []
    for array, source in zip(*take_turns(*runs, args.rounds), strict=True):
        costs.append(source / array - 1)
        print(f"Array {array:.1f} ms, source {source:.1f} ms: {costs[-1]:+.1%}")
    print(f"Median {statistics.median(costs):+.1%}, from {min(costs):+.1%} to {max(costs):+.1%}")


if __name__ == "__main__":
    main()
