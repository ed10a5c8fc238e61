"""CycleGAN: turns solid digits into outlines and back, and never sees one digit in both forms.

Zhu et al. 2017, "Unpaired Image-to-Image Translation using Cycle-Consistent Adversarial Networks".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(__doc__, logdir="runs/cyclegan", steps=3500)


def generator():
    image = keras.Input([28, 28, 1])
    return keras.Model(image, common.translate(image))


def discriminator():
    image = keras.Input([28, 28, 1])
    return keras.Model(image, layers.Dense(1)(common.encode(image, 64)))


learners = generator(), generator()
to_outline, to_solid = averages = generator(), generator()
solids, _ = common.digits()
outlines = common.outline(solids)


def rows(indices):
    """Solid digits, translated and translated back; then the same for outlines."""
    x, y = solids[indices], outlines[indices + len(indices)]
    x2y, y2x = to_outline(x), to_solid(y)
    return np.concatenate([x, x2y, to_solid(x2y), y, y2x, to_outline(y2x)])


with tf.Graph().as_default():
    x = gantrain.data.batches(solids[:4500], 8, seed=args.seed)
    y = gantrain.data.batches(outlines[4500:9000], 8, seed=args.seed)

    model = gantrain.cyclegan_model(learners, (discriminator(), discriminator()), x, y)
    loss = gantrain.cyclegan_loss(
        model,
        losses.modified_generator_loss,
        lambda m: common.discriminator_loss(m, gamma=1.0),
        cycle_consistency_loss_weight=2.0,
    )
    ops = gantrain.gan_train_ops(model, loss, common.adam(2e-3), common.adam(2e-3))
    pictures = hooks.SampleGrid(rows, np.arange(9000, 9020), columns=20)
    common.train(ops, args.logdir, args.steps, *map(common.average, learners, averages), pictures)

# These domains have a true mapping, so the held-out digits can be marked against it.
x, y = solids[9000:], outlines[9000:]
print("Mean pixel error, where 1 is black against white")
print(f"Untranslated: {np.abs(x - y).mean() / 2:.3f}")
print(f"Solid to outline: {np.abs(to_outline(x) - y).mean() / 2:.3f}")
print(f"Outline to solid: {np.abs(to_solid(y) - x).mean() / 2:.3f}")
print(f"The picture is {args.logdir}/samples/latest.png")
