"""The elastic distortion that keeps a generator from copying a small data set."""

import numpy as np
import pytest
import tensorflow as tf

import gantrain
from gantrain import recipes
from gantrain.recipes._dataset import prepare
from gantrain.recipes._distortion import distorted
from tests import zoo


def test_each_axis_moves_by_the_given_share_of_its_side():
    """In an image of its own coordinates, a pixel's change is how far away it was read."""
    sides = np.array([33, 21])
    ramps = np.float32(np.moveaxis(np.indices(sides), 0, -1) / sides)
    moved = distorted(tf.constant(np.tile(ramps, [1000, 1, 1, 1])), 0.05, seed=0).numpy() - ramps
    centre = moved[:, 16, 10]
    np.testing.assert_allclose(centre.std(0), 0.05, rtol=0.06)
    np.testing.assert_allclose(centre.mean(0), 0, atol=0.005)
    assert np.corrcoef(centre[:, 0], moved[:, 17, 10, 0])[0, 1] > 0.95  # The field is smooth,
    assert abs(np.corrcoef(centre[:, 0], moved[:, 5, 10, 0])[0, 1]) < 0.1  # and is no mere shift.


@pytest.mark.parametrize("name", ["dcgan-1", "dcgan-2"])
@pytest.mark.parametrize(
    ("count", "strength"), [(1, 0.08), (100, 0.07), (4000, 0.039), (5000, 0), (60_000, 0)]
)
def test_only_small_sets_are_distorted(name, count, strength):
    assert recipes.get(name)().fitted((28, 28, 1), count).distortion == strength


def test_larger_images_bend_by_as_many_pixels():
    assert recipes.DCGAN2().fitted((112, 112, 3), 100).distortion == pytest.approx(
        0.07 / 4, abs=1e-3
    )


@pytest.mark.parametrize(("distortion", "copies"), [(None, False), (0, True)])
def test_the_real_batches_of_100_digits_are_no_near_copies_by_default(distortion, copies):
    digits = gantrain.data.load("mnist").images
    dataset, recipe = prepare(
        recipes.DCGAN2(data=digits[:100], batch_size=500, distortion=distortion)
    )
    recipe.network("generator", dataset)
    with tf.Graph().as_default():
        _, images = recipe.inputs(dataset)
        with zoo.session() as session:
            batch = session.run(images)
    train, held_out = (x.reshape(-1, 784) / 127.5 - 1 for x in (digits[:100], digits[-1000:]))
    found = gantrain.eval.memorization(
        train=train, held_out=held_out, generated=batch.reshape(-1, 784)
    )
    assert np.abs(batch).max() <= 1
    assert (found.z_score > 3, found.near_copies > 0.05) == (copies, copies)
