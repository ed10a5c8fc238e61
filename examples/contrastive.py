"""A contrastive head with a learned temperature, which the discriminator's loss owns.

The discriminator sees no labels. The head places its features near those of the same digit's
label, and the generator draws digits that the head places there too. After Kang and Park 2020,
"ContraGAN"; the learned temperature is that of Radford et al. 2021, CLIP.
"""

import common
import gantrain
from gantrain import features, hooks, losses

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

args = common.options(__doc__, logdir="runs/contrastive", steps=3000, samples=10_000)

noise, image, label = keras.Input([64]), keras.Input([28, 28, 1]), keras.Input([10])
drawn = common.decode(noise, normalize=lambda x: features.ConditionalBatchNorm()([x, label]))
generator = keras.Model([noise, label], drawn)
averaged = keras.models.clone_model(generator)
trunk = keras.Model(image, common.encode(image))
discriminator = keras.Sequential([image, trunk, layers.Dense(1)])

# These are part of neither network.
embed_image = keras.Sequential([keras.Input([256]), layers.Dense(32), layers.UnitNormalization()])
embed_label = keras.Sequential([label, layers.Dense(32), layers.UnitNormalization()])
log_temperature = keras.Variable(np.log(0.3), dtype="float32", name="log_temperature")


def similarities(images, classes):
    """The cosine between each image and each label."""
    return embed_image(trunk(images)) @ ops.transpose(embed_label(classes))


def contrast(images, classes):
    """Each image should pick, among the labels of its batch, those that equal its own."""
    logits = similarities(images, classes) / ops.exp(log_temperature)
    matches = classes @ ops.transpose(classes)
    return -ops.mean(ops.log(ops.sum(matches * ops.softmax(logits), axis=1)))


def generator_loss(model):
    # This loss does not own the head, so the generator's step leaves it as it is.
    misplaced = contrast(model.generated_data, model.generator_inputs[1])
    return losses.modified_generator_loss(model) + losses.term("generated_contrast", misplaced)


def discriminator_loss(model):
    losses.term("temperature", ops.exp(log_temperature))
    misplaced = contrast(model.real_data, model.generator_inputs[1])
    return common.discriminator_loss(model) + losses.term("real_contrast", misplaced)


images, labels = common.digits()
train, test = slice(9000), slice(9000, None)
one_hot = np.eye(10, dtype=np.float32)
# A row for each digit, a column for each noise vector.
grid = [np.tile(common.normal(10, 64), [10, 1]), one_hot.repeat(10, axis=0)]

with tf.Graph().as_default():
    examples = images[train], one_hot[labels[train]]
    real, classes = gantrain.data.batches(examples, common.BATCH, seed=args.seed)
    noise = gantrain.data.noise([common.BATCH, 64], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, [noise, classes])
    with_head = losses.owning(discriminator_loss, embed_image, embed_label, log_temperature)
    loss = gantrain.gan_loss(model, generator_loss, with_head)
    train_ops = gantrain.gan_train_ops(model, loss, common.adam(), common.adam())
    pictures = hooks.SampleGrid(averaged, grid)
    common.train(train_ops, args.logdir, args.steps, common.average(generator, averaged), pictures)

nearest = np.argmax(similarities(images[test], one_hot), axis=1)
asked = np.resize(labels, args.samples)
samples = averaged.predict([common.normal(len(asked), 64), one_hot[asked]], 500, verbose=0)
print(f"Temperature: {np.exp(log_temperature.numpy()):.3f}")
print(f"Held-out digits nearest to their own label: {np.mean(nearest == labels[test]):.1%}")
print(f"Samples that are the digit asked for: {np.mean(common.classify(samples) == asked):.1%}")
print(f"Fréchet distance: {common.frechet_distance(samples, images[: args.samples]):.2f}")
print(f"The picture is {args.logdir}/samples/latest.png")
