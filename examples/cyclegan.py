"""CycleGAN: turns solid digits into outlines and back, and never sees one digit in both forms.

Zhu et al. 2017, "Unpaired Image-to-Image Translation using Cycle-Consistent Adversarial Networks".
"""

import common
import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gantrain
from gantrain import features, hooks

args = common.options(__doc__, logdir="runs/cyclegan", steps=2000)


def generator():
    image = keras.Input([28, 28, 1])
    return keras.Model(image, common.translate(image))


def discriminator():
    """Gives a verdict on each of 7 by 7 overlapping patches."""
    stack = [common.down(16), common.down(32), layers.Conv2D(1, 3, padding="same")]
    return keras.Sequential([keras.Input([28, 28, 1]), *map(features.SpectralNorm, stack)])


to_outline, to_solid = generator(), generator()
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

    model = gantrain.cyclegan_model(
        (to_outline, to_solid), (discriminator(), discriminator()), x, y
    )
    # The pool has the discriminators judge older translations too, which damps oscillation.
    loss = gantrain.cyclegan_loss(
        model, cycle_consistency_loss_weight=1.0, tensor_pool_fn=features.tensor_pool
    )
    rate = keras.optimizers.schedules.CosineDecay(2e-3, args.steps)
    ops = gantrain.gan_train_ops(model, loss, common.adam(rate), common.adam(rate))
    pictures = hooks.SampleGrid(rows, np.arange(9000, 9020), columns=20)
    common.train(ops, args.logdir, args.steps, pictures)

# These domains have a true mapping, so the held-out digits can be marked against it.
x, y = solids[9000:], outlines[9000:]
print("Mean pixel error, where 1 is black against white")
print(f"Untranslated: {np.abs(x - y).mean() / 2:.3f}")
print(f"Solid to outline: {np.abs(to_outline(x) - y).mean() / 2:.3f}")
print(f"Outline to solid: {np.abs(to_solid(y) - x).mean() / 2:.3f}")
print(f"The picture is {args.logdir}/samples/latest.png")
