"""BiGAN: an encoder learns to invert the generator, with no reconstruction loss.

The discriminator tells (real digit, its encoding) from (generated digit, its noise), and the
generator and the encoder play against it together. Donahue et al. 2017, "Adversarial Feature
Learning"; Dumoulin et al. 2017, "Adversarially Learned Inference".
"""

import common
import gantrain
from gantrain import hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers

args = common.options(__doc__, logdir="runs/bigan", steps=5000)

image, code = keras.Input([28, 28, 1], name="image"), keras.Input([16], name="code")
decoder = keras.Model(code, common.decode(code))
encoder = keras.Model(image, layers.Dense(16)(layers.BatchNormalization()(common.encode(image))))

# The product lets the discriminator see at once whether a digit and a code belong together.
features = [common.encode(image), layers.Dense(256, activation="leaky_relu")(code)]
joint = layers.Concatenate()([*features, layers.Multiply()(features)])
logit = layers.Dense(1)(layers.Dense(256, activation="leaky_relu")(joint))
discriminator = keras.Model({"image": image, "code": code}, logit)


def generator(noise):
    return {"image": decoder(noise), "code": noise}


def rows(batch):
    return np.concatenate([batch, decoder(encoder(batch))])


images, labels = common.digits()
train, test = slice(9000), slice(9000, None)

with tf.Graph().as_default():
    real = gantrain.data.batches(images[train], common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 16], seed=args.seed)
    encode = gantrain.network(encoder, "Encoder")

    encoded = {"image": real, "code": encode(real)}
    model = gantrain.gan_model(generator, discriminator, encoded, noise)
    # The generator's train op now trains the encoder too, and moves its batch statistics.
    model = model._replace(generator_variables=model.generator_variables + encode.variables)
    # A relativistic generator loss depends on the real side, which gives the encoder its gradient.
    loss = gantrain.gan_loss(
        model,
        losses.paired_relativistic_generator_loss,
        lambda m: losses.paired_relativistic_discriminator_loss(m) + common.penalty(m, gamma=0.1),
    )
    rate = keras.optimizers.schedules.CosineDecay(1e-3, args.steps)
    ops = gantrain.gan_train_ops(model, loss, common.adam(rate), common.adam(rate))
    pictures = hooks.SampleGrid(rows, images[test][:20], columns=20)
    common.train(ops, args.logdir, args.steps, pictures)

codes = encoder.predict(images, 500, verbose=0)
same = common.classify(decoder(codes[test])) == labels[test]
nearest = [np.square(codes[train] - code).sum(1).argmin() for code in codes[test]]
alike = labels[nearest] == labels[test]
print(f"Reconstructions that are the same digit: {same.mean():.1%}")
print(f"Codes whose nearest neighbour is the same digit: {alike.mean():.1%}")
print(f"The picture is {args.logdir}/samples/latest.png")
