"""Trains a GAN on the 10,000 MNIST digits that ship with gantrain. Run it again to resume."""

import common
from gantrain import recipes

args = common.options(__doc__, logdir="runs/mnist", steps=5500)
recipe = recipes.DCGAN2(data="mnist", held_out=0, steps=args.steps, seed=args.seed)
generator = recipes.train(recipe, args.logdir)

print(f"The picture is {args.logdir}/samples/latest.png")
