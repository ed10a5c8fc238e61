"""A recipe for any CSV file of numbers and categories, with a header.

    gantrain train --recipe examples/table.py:Table --data FILE.csv --logdir runs/table

Each cell is a category, drawn with a Gumbel softmax as in CTGAN (Xu et al. 2019). A number's
category is its bin, one of 20 with equal shares, within which it follows the training values.
"""

import contextlib
import csv
import io
import itertools
from pathlib import Path

import gantrain
from gantrain import losses, recipes

import keras
import numpy as np
from keras import ops
from keras.layers import Dense


def categories(column, count):
    """Each cell's category, among those of the first `count` cells: the training data."""
    with contextlib.suppress(ValueError):
        numbers = np.where(column == "", "nan", column).astype(float)
        edges = np.nanquantile(numbers[:count], np.arange(1, 20) / 20, method="lower")
        column = np.searchsorted(np.append(edges, np.inf), numbers)  # Empty cells come last.
    if len(known := np.unique(column[:count])) > 200:
        raise ValueError(f"the column of '{known[-1]}' needs plain numbers, or at most 200 texts")
    return np.searchsorted(known, column).clip(max=len(known) - 1)


def distance(codes, other, width):
    """The total variation distance, from 0 to 1, averaged over the sets of `width` columns."""
    shares = np.repeat([1 / len(codes), -1 / len(other)], [len(codes), len(other)])
    sets = itertools.combinations(np.concatenate([codes, other]).T, width)
    cells = (np.ravel_multi_index(columns, [200] * width) for columns in sets)
    return np.mean([np.abs(np.bincount(cell, shares)).sum() / 2 for cell in cells])


def one_hot_draw(logits, noise):
    """It is one-hot, or the discriminator would know it at once, with the softmax's gradient."""
    uniform = ops.clip(0.5 + ops.erf(noise / 2**0.5) / 2, 1e-7, 1 - 1e-7)
    soft = ops.softmax(logits - ops.log(-ops.log(uniform)))
    return soft + ops.stop_gradient(ops.one_hot(ops.argmax(soft, 1), soft.shape[1]) - soft)


def draw_codes(generator, data, count, random):
    rows = generator(random.randn(count, generator.input_shape[1])).numpy()
    return np.stack([x.argmax(1) for x in np.split(rows, np.cumsum(data["sizes"])[:-1], 1)], 1)


class Table(recipes.BaseRecipe):
    name = "table-1"
    loss, batch_size, default_steps = "modified", 256, 8000
    width: int = recipes.option(256, int, "the hidden layers' units", low=1)
    learning_rate: float = recipes.option(2e-3, float, "the initial learning rate")
    penalty: float = recipes.option(0.2, float, "the weight of the R1 penalty")

    def load(self):
        text = Path(self.data).read_text("utf-8-sig").strip()
        rows = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text[:500].count))
        header, *rows = list(filter(any, ([cell.strip() for cell in row] for row in rows))) or [[]]
        if len(rows) < 20 or not any(header[1:]) or {len(row) for row in rows} != {len(header)}:
            raise ValueError(f"{self.data} needs a header first, 2 columns, and 20 rows as wide")
        rows, count = np.random.RandomState(0).permutation(rows), len(rows) * 9 // 10
        codes = np.stack([categories(column, count) for column in rows.T], 1)
        parts = {"train": codes[:count], "held_out": codes[count:], "sizes": codes.max(0) + 1}
        return {"header": header, "rows": rows, **parts}

    def network(self, player, data):
        sizes, is_critic = data["sizes"].tolist(), player == "discriminator"
        start = keras.Input([sum(sizes) + (0 if is_critic else 64)])
        cuts = np.cumsum([64, *sizes[:-1]]).tolist()  # The latent, then each column's own noise.
        x, *noises = [start] if is_critic else ops.split(start, cuts, 1)
        for _ in range(2):
            x = Dense(self.width, "leaky_relu")(x)
        cells = [one_hot_draw(Dense(noise.shape[1])(x), noise) for noise in noises]
        return keras.Model(start, Dense(1)(x) if is_critic else ops.concatenate(cells, 1))

    def inputs(self, data):
        codes = gantrain.data.batches(data["train"], self.batch_size, seed=self.seed)
        real = ops.hstack([ops.one_hot(codes[:, i], n) for i, n in enumerate(data["sizes"])])
        return gantrain.data.noise([self.batch_size, 64 + real.shape[1]], seed=self.seed), real

    def gan_loss(self, model):
        loss, r1 = super().gan_loss(model), self.penalty / 2 * losses.r1_penalty(model)
        return loss._replace(discriminator_loss=loss.discriminator_loss + r1)

    def optimizer(self, player):
        rate = self.learning_rate / (4 if player == "generator" else 1)
        return keras.optimizers.Adam(self.decaying(rate, 1000), 0.5, 0.9)

    def score(self, generator, data):
        def distances(codes):
            widths = {"columns": 1, "pairs": 2}
            return {name: distance(codes, data["held_out"], n) for name, n in widths.items()}

        made = draw_codes(generator, data, len(data["train"]), np.random.RandomState(0))
        return gantrain.eval.Scores(distances(made), held_out=distances(data["train"]))

    def sample(self, generator, data, count, seed):
        codes = draw_codes(generator, data, count, random := np.random.RandomState(seed))
        columns = [
            [cells[random.choice(np.flatnonzero(known == code))] for code in column]
            for column, known, cells in zip(codes.T, data["train"].T, data["rows"].T, strict=True)
        ]
        csv.writer(file := io.StringIO()).writerows([data["header"], *zip(*columns, strict=True)])
        return file.getvalue()
