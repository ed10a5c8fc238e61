"""Rows of a table of made-up homes, with three numeric columns and two categorical ones.

The data are a dict of columns. Categories are drawn with a Gumbel softmax, as in Xu et al. 2019,
"Modeling Tabular Data using Conditional GAN".
"""

import itertools

import common
import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image, ImageDraw

import gantrain
from gantrain import losses

args = common.options(__doc__, logdir="runs/table", steps=8000)

NUMERIC = ["area", "rent", "age"]
CATEGORICAL = {"district": ["centre", "suburb", "village"], "kind": ["studio", "flat", "house"]}
BATCH = 128


def homes(count, seed):
    """The district sets the kind and the age, the kind the area, and both the rent."""
    random = np.random.RandomState(seed)
    district = random.choice(3, count, p=[0.5, 0.35, 0.15])
    kind = random.binomial(2, np.take([0.3, 0.6, 0.9], district))
    area = np.take([28, 65, 140], kind) * random.lognormal(0, 0.2, count)
    rent = np.take([24, 13, 7], district) * area * random.lognormal(0, 0.1, count)
    is_old = random.rand(count) < np.take([0.7, 0.1, 0.4], district)
    age = np.where(is_old, 100, 20) * random.lognormal(0, 0.25, count)
    table = {"area": area, "rent": rent, "age": age}
    for (name, values), codes in zip(CATEGORICAL.items(), [district, kind], strict=True):
        table[name] = np.take(values, codes)
    return table


train, held_out = homes(5000, seed=0), homes(5000, seed=1)
scales = {name: (np.log(train[name]).mean(), np.log(train[name]).std()) for name in NUMERIC}


def encode(table):
    """Standardized logarithms `[n, 1]`, and one-hot categories."""
    columns = {name: (np.log(table[name][:, None]) - m) / s for name, (m, s) in scales.items()}
    columns |= {name: table[name][:, None] == values for name, values in CATEGORICAL.items()}
    return {name: np.float32(column) for name, column in columns.items()}


def decode(columns):
    table = {name: np.exp(np.ravel(columns[name]) * s + m) for name, (m, s) in scales.items()}
    return table | {
        name: np.take(v, np.argmax(columns[name], 1)) for name, v in CATEGORICAL.items()
    }


def hidden(x):
    for _ in range(2):
        x = layers.Dense(128, activation="leaky_relu")(x)
    return x


widths = {name: column.shape[1] for name, column in encode(train).items()}
noise, row = keras.Input([16]), keras.Input([sum(widths.values())])
x = hidden(noise)
heads = keras.Model(noise, {name: layers.Dense(width)(x) for name, width in widths.items()})
averaged = keras.models.clone_model(heads)
critic = keras.Model(row, layers.Dense(1)(hidden(row)))


def generator(noise, network=heads):
    columns = network(noise)
    for name in CATEGORICAL:
        uniform = tf.random.stateless_uniform(tf.shape(columns[name]), gantrain.data.seed(), 1e-9)
        soft = tf.nn.softmax(columns[name] - tf.math.log(-tf.math.log(uniform)))
        # One-hot, or the discriminator would know it at once, but with the softmax's gradient.
        hard = tf.one_hot(tf.argmax(soft, 1), widths[name])
        columns[name] = soft + tf.stop_gradient(hard - soft)
    return columns


def discriminator(columns, _):
    return critic(tf.concat([columns[name] for name in widths], axis=1))


def discriminator_loss(model):
    # The penalty that suits digits would blur away the scatter in the rents.
    return common.discriminator_loss(model, gamma=0.05)


def distance(table, other, width):
    """The mean total variation distance over all sets of `width` columns, from 0 to 1.

    A numeric column is cut at the quintiles of `other`.
    """
    codes = []
    for name in other:
        both = np.concatenate([table[name], other[name]])
        if name in NUMERIC:
            both = np.digitize(both, np.quantile(other[name], [0.2, 0.4, 0.6, 0.8]))
        codes.append(np.unique(both, return_inverse=True)[1])
    counts = len(table["area"]), len(other["area"])
    shares = np.repeat([1 / counts[0], -1 / counts[1]], counts)
    cells = (np.ravel_multi_index(c, [5] * width) for c in itertools.combinations(codes, width))
    return np.mean([np.abs(np.bincount(cell, shares)).sum() / 2 for cell in cells])


def plot(table, title):
    """Rent against area, with a colour for each district."""
    panel, columns = Image.new("RGB", (240, 240), "white"), encode(table)
    draw = ImageDraw.Draw(panel)
    points = 120 + 32 * np.hstack([columns["area"], -columns["rent"]])
    colours = ["navy", "orangered", "seagreen"]
    for point, district in zip(points.tolist(), columns["district"].argmax(1), strict=True):
        draw.point(point, colours[district])
    draw.text((120, 4), title, "black", anchor="mt")
    return panel


with tf.Graph().as_default():
    real = gantrain.data.batches(encode(train), BATCH, seed=args.seed)
    noise = gantrain.data.noise([BATCH, 16], seed=args.seed)

    model = gantrain.gan_model(generator, discriminator, real, noise)
    loss = gantrain.gan_loss(model, losses.modified_generator_loss, discriminator_loss)
    ops = gantrain.gan_train_ops(model, loss, common.adam(2e-4), common.adam(3e-3))
    common.train(ops, args.logdir, args.steps, common.average(heads, averaged))

generated = decode(generator(common.normal(5000, 16), averaged))
# Shuffling each column on its own keeps its values, and loses how the columns go together.
shuffled = {name: np.random.permutation(column) for name, column in train.items()}
picture = Image.new("RGB", (720, 240))
tables = {"Training": train, "Generated": generated, "Shuffled": shuffled}
for index, (name, table) in enumerate(tables.items()):
    one, two, three = (distance(table, held_out, width) for width in (1, 2, 3))
    print(f"{name} against held-out rows: columns {one:.3f}, pairs {two:.3f}, triples {three:.3f}")
    picture.paste(plot(table, name), (index * 240, 0))
picture.save(f"{args.logdir}/samples.png")
print(f"The picture is {args.logdir}/samples.png")
